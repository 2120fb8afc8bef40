import pytest

from bili_mitm.config import Config
from tests.conversations.rig import Rig


@pytest.fixture
def rig(tmp_path):
    (tmp_path / "data").mkdir()
    rig = Rig(tmp_path / "data", Config(memory="project"))
    yield rig
    rig.archive.close()


@pytest.fixture
def repository(tmp_path):
    """A repository's main worktree, and another, as git lays them out."""
    main, other = tmp_path / "app", tmp_path / "app-fix"
    own = main / ".git" / "worktrees" / "app-fix"
    for folder in (own, other / "src"):
        folder.mkdir(parents=True)
    (own / "commondir").write_text("../..\n")
    (other / ".git").write_text(f"gitdir: {own}\n")
    return main, other
