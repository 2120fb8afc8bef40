"""Runs a real agent headless, directly or through its launcher, where it can reach nothing but the simulator."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests import postgres

INSTALLED = Path(__file__).parent / "npm" / "node_modules" / ".bin"
MORE = Path(__file__).parent / "more"
MORE_PROGRAMS = {
    "opencode": MORE / "node_modules" / ".bin" / "opencode",
    "pi": MORE / "node_modules" / ".bin" / "pi",  # beside a Node that is new enough for it
    "aider": MORE / ".venv" / "bin" / "aider",
}
BILI = Path(sys.executable).with_name("bili")
WINDOW = 50_000
YEAR_2100 = 4_102_444_800


@dataclass(frozen=True)
class Profile:
    """What an agent needs to run with no questions asked. Files are named relative to HOME."""

    flags: tuple[str, ...]  # before the prompt
    resume: tuple[str, ...]  # in their place, to continue the latest conversation
    settings: dict[str, str]
    key: dict[str, str]  # the environment of a user with an API key
    login: dict[str, str]  # the files of a user with a subscription


def _unsigned_jwt(claims):
    parts = (json.dumps({"alg": "none"}), json.dumps(claims), "unsigned")
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def _gemini_settings(auth):
    return json.dumps(
        {
            "security": {"auth": {"selectedType": auth}, "folderTrust": {"enabled": False}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "model": {"name": "gemini-3.8-flash"},
        }
    )


_CLAUDE_LOGIN = {
    "accessToken": "sk-ant-oat01-dummy",
    "refreshToken": "sk-ant-ort01-dummy",
    "expiresAt": YEAR_2100 * 1000,
    "scopes": ["user:inference", "user:profile"],
    "subscriptionType": "max",
}
_CHATGPT_TOKEN = _unsigned_jwt(
    {
        "email": "someone@example.com",
        "exp": YEAR_2100,
        "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "dummy"},
    }
)
_CODEX_LOGIN = {
    "auth_mode": "chatgpt",
    "tokens": {"id_token": _CHATGPT_TOKEN, "access_token": _CHATGPT_TOKEN, "refresh_token": "x", "account_id": "dummy"},
    "last_refresh": datetime.now(UTC).isoformat(),
}
_GEMINI_LOGIN = {"access_token": "dummy", "refresh_token": "x", "token_type": "Bearer", "expiry_date": YEAR_2100 * 1000}
_OPENCODE_SETTINGS = {
    "$schema": "https://opencode.ai/config.json",  # or OpenCode writes this into the file
    "autoupdate": False,
    "permission": "allow",
    "model": "anthropic/claude-opus-5-5",
}
_PI_SETTINGS = {"defaultProvider": "anthropic", "defaultModel": "claude-opus-5-5"}
_CHATGPT_LOGIN = {
    "type": "oauth",
    "access": _CHATGPT_TOKEN,
    "refresh": "x",
    "expires": YEAR_2100 * 1000,
    "accountId": "dummy",
}
_AIDER_SETTINGS = """\
model: openai/gpt-4.1
yes-always: true
check-update: false
analytics: false
show-release-notes: false
show-model-warnings: false
gitignore: false
pretty: false
"""
_PROVIDERS = ("ANTHROPIC", "OPENAI", "GEMINI", "GOOGLE_GENERATIVE_AI", "OPENROUTER", "DEEPSEEK", "GROQ", "XAI")
_KEYS = {f"{provider}_API_KEY": "dummy" for provider in (*_PROVIDERS, "MISTRAL", "OPENCODE")}

PROFILES = {
    "claude": Profile(
        flags=("-p",),
        resume=("--continue", "-p"),
        settings={".claude/settings.json": json.dumps({"permissions": {"allow": ["Bash", "Read", "Agent"]}})},
        key={"ANTHROPIC_API_KEY": "sk-ant-api03-dummy"},
        login={".claude/.credentials.json": json.dumps({"claudeAiOauth": _CLAUDE_LOGIN})},
    ),
    "codex": Profile(
        flags=("exec", "--skip-git-repo-check"),
        resume=("exec", "--skip-git-repo-check", "resume", "--last"),
        # Its own sandbox needs kernel features that containers often lack.
        settings={".codex/config.toml": 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'},
        key={"CODEX_API_KEY": "sk-dummy"},
        login={".codex/auth.json": json.dumps(_CODEX_LOGIN)},
    ),
    "gemini": Profile(
        flags=("--yolo", "-p"),
        resume=("--yolo", "--resume", "latest", "-p"),
        settings={".gemini/settings.json": _gemini_settings("gemini-api-key")},
        key={"GEMINI_API_KEY": "dummy"},
        login={
            ".gemini/settings.json": _gemini_settings("oauth-personal"),
            ".gemini/oauth_creds.json": json.dumps(_GEMINI_LOGIN),
        },
    ),
    "opencode": Profile(
        flags=("run",),
        resume=("run", "--continue"),
        settings={".config/opencode/opencode.json": json.dumps(_OPENCODE_SETTINGS)},
        key=_KEYS,
        login={".local/share/opencode/auth.json": json.dumps({"openai": _CHATGPT_LOGIN})},
    ),
    "pi": Profile(
        flags=("-p",),
        resume=("--continue", "-p"),
        settings={".pi/agent/settings.json": json.dumps(_PI_SETTINGS)},
        key=_KEYS,
        login={".pi/agent/auth.json": json.dumps({"openai-codex": _CHATGPT_LOGIN})},
    ),
    "aider": Profile(
        flags=("--message",),
        resume=("--restore-chat-history", "--message"),
        settings={".aider.conf.yml": _AIDER_SETTINGS},
        key=_KEYS | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
        login={},
    ),
}


class Agent:
    """One agent with a scratch home and project under `root`. Use it in a `with`, which stops bili's proxy at the end.

    The simulator poses as the user's corporate proxy and CA. Change `env` or any file before a run.
    """

    def __init__(self, name, root, simulator, *, login=False, direct=False, window=WINDOW):
        self.program = MORE_PROGRAMS.get(name, INSTALLED / name)
        if name in MORE_PROGRAMS and not self.program.exists():
            pytest.skip(f"{name} is not installed: run scripts/setup-more-agents")
        if not self.program.exists():
            refuse = pytest.fail if os.environ.get("CI") else pytest.skip
            refuse(f"{name} is not installed: run `npm install` in tests/agents/npm")
        self.name = name
        self.direct = direct
        self.profile = PROFILES[name]
        self.home, self.project, self.data = root / "home", root / "project", root / "bili"
        self.config_file = root / "bili.json"
        for folder in (self.home, self.project, root / "tmp"):
            folder.mkdir(parents=True)
        self.config_file.write_text(json.dumps({"port": 0, "compress": {"modelContextLimit": window}}))
        self.settings = self.profile.settings | (self.profile.login if login else {})
        for path, text in self.settings.items():
            (self.home / path).parent.mkdir(parents=True, exist_ok=True)
            (self.home / path).write_text(text)
        node = Path(shutil.which("node") or "/usr/bin/node").parent
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "PATH": os.pathsep.join([str(self.program.parent), str(node), os.defpath]),
            "LANG": "C.UTF-8",
            "HTTPS_PROXY": simulator.proxy_url,
            "HTTP_PROXY": simulator.proxy_url,
            "SSL_CERT_FILE": str(simulator.ca_file),
            "NODE_EXTRA_CA_CERTS": str(simulator.ca_file),
            "BILI_DATA_DIR": str(self.data),
            "BILI_CONFIG_FILE": str(self.config_file),
            "BILI_OFFLINE": "1",
            **postgres.environment_of(self.data),
        } | ({} if login else self.profile.key)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.data.exists():
            self.bili("stop")

    def command(self, *arguments):
        return [str(self.program), *arguments] if self.direct else [str(BILI), self.name, *arguments]

    def run(self, *arguments):
        """Run the agent with these arguments. Returns the finished process, whatever its status."""
        return self._execute(self.command(*arguments))

    def bili(self, *arguments):
        return self._execute([str(BILI), *arguments])

    def ask(self, prompt, *options, resume=False):
        """Give the agent one prompt, and require that it succeeds."""
        done = self.run(*options, *(self.profile.resume if resume else self.profile.flags), prompt)
        assert done.returncode == 0, f"{self.name} exited with {done.returncode}:\n{done.stdout}\n{done.stderr[-4000:]}"
        return done

    def conversations(self):
        with postgres.archive_at(self.data) as archive:
            return archive.ledger.conversations(100)

    def changed_settings(self):
        """The settings and login files that no longer hold the bytes they were given."""
        return [path for path, text in self.settings.items() if (self.home / path).read_bytes() != text.encode()]

    def _execute(self, command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.project, env=self.env, text=True, process_group=0, **pipes) as process:
            try:
                stdout, stderr = process.communicate(timeout=150)
            except BaseException:
                with suppress(ProcessLookupError):  # the agents fork, so a hung one is ended as a group
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
