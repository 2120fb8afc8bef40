"""A real agent's terminal UI, in a tmux server of its own."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time

import pytest

PATIENCE_SECONDS = 60
on_request = pytest.mark.skipif(not os.environ.get("BILI_TEST_ALL_UIS"), reason="slow: BILI_TEST_ALL_UIS=1 runs it")


def skip_first_run(agent):
    """Answer in the agent's files what it would ask at its first start."""
    if agent.name == "claude":
        state = {"hasCompletedOnboarding": True, "projects": {str(agent.project): {"hasTrustDialogAccepted": True}}}
        state["customApiKeyResponses"] = {"approved": [agent.env.get("ANTHROPIC_API_KEY", "")[-20:]]}
        (agent.home / ".claude.json").write_text(json.dumps(state))
    if agent.name == "codex":
        with (agent.home / ".codex/config.toml").open("a") as config:
            config.write("check_for_update_on_startup = false\n")
            config.write(f'[projects."{agent.project}"]\ntrust_level = "trusted"\n')


class Terminal:
    """Use it in a `with`. What the command has printed stays on the screen after it ends."""

    def __init__(self, agent, *arguments, with_status_bar=False):
        if not shutil.which("tmux"):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("tmux is not on PATH")
        self.agent, self.command = agent, shlex.join(agent.command(*arguments))
        self.with_status_bar = with_status_bar

    def __enter__(self):
        self.folder = tempfile.TemporaryDirectory()  # a socket's path must be short
        self._tmux("new-session", "-d", "-x", "160", "-y", "70", f"{self.command}; echo '[ended]'; read line")
        if self.with_status_bar:  # only a client has one, so a second session shows the first as a user sees it
            self._tmux("new-session", "-d", "-x", "160", "-y", "70", 'S=${TMUX%%,*}; TMUX= tmux -u -S "$S" attach -t 0')
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")
        self.folder.cleanup()

    def _tmux(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self.folder.name}/socket", *arguments]
        env = self.agent.env | {"SHELL": "/bin/sh"}
        return subprocess.run(command, cwd=self.agent.project, env=env, capture_output=True, text=True).stdout

    def screen(self):
        return self._tmux("capture-pane", "-p", "-J", "-S", "-1000", "-t", f"%{int(self.with_status_bar)}")

    def wait_for(self, pattern):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := re.search(pattern, self.screen())):
            assert time.monotonic() < deadline, f"{pattern!r} has not appeared:\n{self.screen()}"
            time.sleep(0.2)
        return found

    def enter(self, text):
        self._tmux("send-keys", "-t", "%0", "-l", text)
        self.wait_for(re.escape(text))
        time.sleep(0.3)  # or the agent takes Enter for a part of a paste
        self._tmux("send-keys", "-t", "%0", "Enter")
