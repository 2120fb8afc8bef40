"""Runs the README's commands, in order, as someone who has used an agent before."""

import re
import shutil
import subprocess

import pytest

from bili_mitm.capsule import compress_context
from tests.daemon.machine import BILI, Machine
from tests.manual.pages import README, REPOSITORY, lines, tokens
from tests.replay.logs import Claude

NOT_RUN = {
    r"^(git clone|cd|pipx?|uvx?|python3? -m pip|npm) ": "it installs, as tests/install/check_install.py does",
    r"^(scripts/(test|setup)|\.ci/run)": "it would run this test",
    r"bili (ca (install|uninstall|rotate)|service (install|remove))": "it reaches beyond the home folder",
    r"bili canary (?!#)\S": "it needs a provider",
}
SERVES = re.compile(r"bili( start\b[^#]*)?\s*(#|$)")
ASKS = re.compile(r"(bili (?:plugin (?:install|remove) \w+|forget|prune))")
PROGRAMS = ("sh", "cat", "cksum", "dirname", "readlink", "head", "grep")  # no real agent may be on the PATH


def commands():
    blocks = [token for token in tokens(README) if token.info in ("sh", "bash", "shell") or token.type == "code_block"]
    typed = [" ".join(line.split()) for block in blocks for line in lines(block)]
    return [line for line in typed if line and line[0] != "#" and not any(re.search(no, line) for no in NOT_RUN)]


def furnish(machine):
    """The archive holds the README itself, so that any search in it finds something."""
    root = machine.root
    for name, program in {"bili": BILI, **{name: shutil.which(name) for name in PROGRAMS}}.items():
        (root / "bin" / name).symlink_to(program)
    (root / "scripts").mkdir()
    (root / "scripts/bili").symlink_to(REPOSITORY / "scripts/bili")
    (logs := root / ".claude/projects/a").mkdir(parents=True)
    Claude().turn().save(logs)
    (root / "it.json").write_text(compress_context([{"role": "user", "content": README.read_text()}]).to_json())
    machine.start("import", "it.json").finish()


@pytest.mark.slow
def test_the_readmes_commands_work(tmp_path, subtests):
    assert any("bili demo" in line for line in commands())
    with Machine(tmp_path) as machine:
        furnish(machine)
        options = {"cwd": tmp_path, "env": machine.env | {"PIP_NO_INDEX": "1"}, "text": True, "shell": True}
        options |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        for line in commands():
            with subtests.test(line):
                if SERVES.search(line.partition("#")[0]):
                    with subprocess.Popen(f"exec {line}", **options) as proxy:
                        ready = any("is ready" in said for said in proxy.stdout)
                        proxy.terminate()
                    assert ready
                else:
                    done = subprocess.run(ASKS.sub(r"\1 --yes", line), **options)
                    assert done.returncode == 0 and "Traceback" not in done.stdout, done.stdout
