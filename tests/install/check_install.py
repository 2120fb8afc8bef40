"""bili as a user installs it. This needs a package registry, so only `scripts/check-install` runs it."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

from bili_mitm import __version__
from bili_mitm.simulator import Reply, Simulator
from tests.agents.harness import Agent

ROOT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent
UV = [TOOLS / "uv", "--no-python-downloads"]
PACKAGES = ("bili_mitm", "certs", "launchers")


def run(*words, **options):
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources():
    """The files of the working tree that git keeps, or would."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    return {name for name in listed.split("\0") if (ROOT / name).is_file()}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist, as a release's is."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(tmp_path_factory, sources):
    folder = tmp_path_factory.mktemp("repository")
    for name in sources:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=bili", "-c", "user.email=bili@example.com")
    for words in (["init"], ["add", "."], ["commit", "--message=Check"]):
        run(*git, *words, cwd=folder, env={"PATH": os.environ["PATH"]})
    return f"git+{folder.as_uri()}"


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel, sources):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
        metadata = message_from_bytes(archive.read(f"bili_mitm-{__version__}.dist-info/METADATA"))

    assert held == {name for name in sources if name.split("/")[0] in PACKAGES}
    assert (metadata["License-Expression"], metadata["License-File"]) == ("MIT", "LICENSE")
    assert metadata["Summary"] and metadata.get_payload().startswith("# bili")


def test_the_sdist_holds_only_sources(dist, sources):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as archive:
        held = {member.name.partition("/")[2] for member in archive if not member.isdir()}

    assert held - sources == {"PKG-INFO"}


def with_uv(source, folder):
    env = os.environ | {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    run(
        *UV, "tool", "install", "--reinstall-package=bili-mitm", "--python", sys.executable, source, cwd=folder, env=env
    )


def with_pipx(source, folder):
    """Through uv, as pipx does wherever it finds one."""
    places = {f"PIPX_{name}": str(folder / name.lower()) for name in ("HOME", "MAN_DIR", "COMPLETION_DIR")}
    env = os.environ | places | {"PIPX_BIN_DIR": str(folder / "bin"), "PATH": f"{TOOLS}:{os.environ['PATH']}"}
    run(TOOLS / "pipx", "install", "--force", "--python", sys.executable, source, cwd=folder, env=env)


def with_pip(source, folder):
    """The second source finds the dependencies there already."""
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(*pip, "uninstall", "--yes", "bili-mitm")
    run(*pip, "install", "--no-compile", source, cwd=folder)


class InstalledClaude(Agent):
    def __init__(self, bili, root, simulator):
        super().__init__("claude", root, simulator)
        self._bili = bili

    def command(self, *arguments):
        return [str(self._bili), self.name, *arguments]


@pytest.mark.parametrize("install", [with_uv, with_pipx, with_pip])
def test_the_demo_and_a_launcher_run_from_a_wheel_and_from_git(install, wheel, git_url, tmp_path):
    """In folders with spaces, as on macOS, and from a project that has packages of the same names as bili's."""
    folder = tmp_path / "Application Support"
    folder.mkdir()
    for number, source in enumerate((wheel, git_url)):
        install(source, folder)
        bili = folder / "bin/bili"
        (origin,) = folder.glob("**/site-packages/bili_mitm-*.dist-info/direct_url.json")
        assert ("vcs_info" in origin.read_text()) == (source == git_url)
        with (
            Simulator(lambda _: Reply("Done.")) as simulator,
            InstalledClaude(bili, tmp_path / f"user {number}", simulator) as claude,
        ):
            for package in PACKAGES:
                (claude.project / f"{package}.py").write_text("raise SystemExit('the project was imported')")

            assert "The bill with bili is" in run(bili, "demo", cwd=claude.project, env=claude.env)
            done = claude.ask("Hello.")

        assert done.stdout.strip() == "Done." and " on 1 request" in done.stderr
        assert "mcp__bili__search_context" in simulator.prompts[-1].tools
