import pytest

from tests.conversations.rig import Agent, Rig


@pytest.fixture
def rig(tmp_path):
    yield (rig := Rig(tmp_path))
    rig.archive.close()


@pytest.fixture
def agent(rig, wire):
    return Agent(rig, wire)
