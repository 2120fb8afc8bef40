from contextlib import ExitStack

import pytest

from bili_mitm.archive import Archive
from bili_mitm.engine.pipeline import Engine
from bili_mitm.models import counting
from tests.engine.rig import Rig


@pytest.fixture
def new_engine(tmp_path):
    """Each has its own connection to one archive, as a proxy has."""
    with ExitStack() as stack:
        yield lambda: Engine(stack.enter_context(Archive(tmp_path)), counting.Counter())


@pytest.fixture
def rig(new_engine, wire):
    """With default settings, so that bili's idea of the window is far too large."""
    return Rig(new_engine(), wire)
