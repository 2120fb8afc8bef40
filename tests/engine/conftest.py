import shutil
from contextlib import ExitStack

import pytest

from bili_mitm.archive import Archive
from bili_mitm.archive.sqlite import database, reserve
from bili_mitm.engine.pipeline import Engine
from bili_mitm.models import counting
from tests.engine.rig import Rig
from tests.postgres import archive_at


@pytest.fixture(scope="session")
def empty_archive(tmp_path_factory):
    """Its folder. Copying one is quicker than making one."""
    with Archive(folder := tmp_path_factory.mktemp("empty")):
        return folder


@pytest.fixture
def new_engine(tmp_path, empty_archive):
    """Each has its own connection to one archive, as a proxy has."""
    shutil.copy(empty_archive / database.FILE, tmp_path)
    (tmp_path / reserve.FILE).hardlink_to(empty_archive / reserve.FILE)
    with ExitStack() as stack:
        yield lambda: Engine(stack.enter_context(archive_at(tmp_path)), counting.Counter())


@pytest.fixture
def rig(new_engine, wire):
    """With default settings, so that bili's idea of the window is far too large."""
    return Rig(new_engine(), wire)
