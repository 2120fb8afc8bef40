"""Makes tokens in this process, which is far quicker than a command for each."""

import os
from contextlib import contextmanager
from unittest import mock

from bili_mitm import access_tokens
from tests.proxy.transport.running import scratch_environment


@contextmanager
def as_operator(folder, **env):
    """With the environment of a test's proxy in this folder."""
    with mock.patch.dict(os.environ, scratch_environment(folder, BILI_DATA_DIR=str(folder / "data"), **env)):
        yield


def new_tokens(folder, *names, **env):
    with as_operator(folder, **env):
        return [access_tokens.add(name) for name in names]
