"""Claude Code. The `env` of its settings overrides its environment, and only `--settings` overrides that."""

import glob
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from launchers import arguments, clouds, hooks
from launchers.agent import MCP_NAME, Agent, Command, Route, SessionFiles
from launchers.claude_settings import Settings
from launchers.clouds import Cloud
from launchers.files import Table, read_json, table, write_private

HOUSEKEEPING = {
    *("accept-program", "auth", "auto-mode", "doctor", "gateway", "import", "install", "kill", "logs", "mcp"),
    *("plugin", "plugins", "purge", "rm", "setup-token", "stop", "update", "upgrade"),
}
# These commands hand their sessions to a shared daemon, or to another machine.
ELSEWHERE_COMMANDS = {"agents", "attach", "respawn", "ultrareview"}
ELSEWHERE_OPTIONS = ("--bg", "--background", "--cloud", "--desktop", "--environment")
REMOTE_CONTROL = {"remote-control", "rc"}
SETTINGS = "settings.json"  # in the launch's folder
BASE_URL = "ANTHROPIC_BASE_URL"
HELPER_SWITCH = "CLAUDE_CODE_ENABLE_PROXY_AUTH_HELPER"


def switches(*, gateway: bool) -> dict[str, str]:
    """A message thread sends only the newest messages. At a gateway, side requests look like turns without hints."""
    return {"CLAUDE_CODE_TETHER_LIVE": "0"} | ({"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"} if gateway else {})


class Claude(Agent):
    name = "claude"
    title = "Claude Code"
    install = "npm install -g @anthropic-ai/claude-code"
    hosts = ("api.anthropic.com",)
    tested = "2.1.358"
    may_bypass = "a base URL, or a cloud such as Bedrock, appeared in its settings after the start"
    session_variable = "CLAUDE_CODE_SESSION_ID"
    screen = "hooks"
    headless = ("-p",)
    headless_again = ("--continue", "-p")

    def __init__(self, args: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        super().__init__(args, env, cwd)
        self.settings = Settings(self.args, cwd, self.home, env.get("CLAUDE_CONFIG_DIR"))

    def needs_proxy(self) -> bool:
        subcommand = next(iter(self.args), "")
        if subcommand in HOUSEKEEPING or arguments.find(self.args, "-h", "--help", "-v", "--version"):
            return False
        elsewhere = subcommand if subcommand in ELSEWHERE_COMMANDS else arguments.find(self.args, *ELSEWHERE_OPTIONS)
        if elsewhere:
            self.warn_outside(f"`claude {elsewhere}`")
        # Claude Code stops at a `--settings` that it cannot read, and should be the one to say so.
        return not elsewhere and self.settings.given is not None

    @cached_property
    def effective_env(self) -> dict[str, str]:
        return self.env | self.settings.env()

    @property
    def is_interactive(self) -> bool:
        return not arguments.find(self.args, "-p", "--print")

    def resume_args(self, session: str) -> list[str]:
        if arguments.find(self.args, "--no-session-persistence"):
            return []
        return ["--resume", session] if session else ["--continue"]

    def compacts(self) -> bool:
        return not (
            self._is_on("DISABLE_AUTO_COMPACT") or self._is_on("DISABLE_COMPACT") or self.settings.forbid_compaction()
        )

    def window(self) -> int:
        return 200_000 if self._is_on("CLAUDE_CODE_DISABLE_1M_CONTEXT") else 0

    @cached_property
    def clouds(self) -> list[Cloud]:
        return clouds.switched_on(self.effective_env)

    def aws_export_command(self) -> str:
        return self.settings.command("awsCredentialExport")

    def _is_on(self, switch: str) -> bool:
        return clouds.is_on(self.effective_env, switch)

    def command(self, route: Route) -> Command:
        variables = self.proxy_variables(route) | self.routed_variables(route, BASE_URL)
        if overruled := sorted(variables.keys() & self.settings.managed_env.keys()):
            self.warnings.append(f"managed settings fix {', '.join(overruled)}, so requests may bypass bili")
        if any(name.upper().endswith(("_PROXY", BASE_URL, "_CA_CERTS")) for name in self.settings.untrusted_env()):
            self.warnings.append(
                "this folder is not trusted yet, so bili ignores the network settings in its .claude folder. "
                "Once you have trusted it, start again"
            )
        if not route.passthrough:
            variables |= switches(gateway=BASE_URL in variables or bool(self.clouds))
        variables = self._over_plugin() | variables
        variables |= self.shell_hook(route, "CLAUDE_ENV_FILE", variables)
        # It refuses options before its name, and with `--settings` its sessions lose their automatic compaction.
        if next(iter(self.args), "") in REMOTE_CONTROL:
            return Command(self.args, variables)

        # `--mcp-config` takes several values and would swallow a prompt, unless it is written with `=`.
        settings = self._settings(variables) | self._shown_inside(route)
        ours = [f"--settings={write_private(route.folder / SETTINGS, json.dumps(settings))}"]
        if self.settings.may_add_servers() and not route.passthrough:
            program, *args = route.mcp_command
            servers = {"mcpServers": {MCP_NAME: {"command": program, "args": args, "alwaysLoad": True}}}
            ours.append(f"--mcp-config={write_private(route.folder / 'mcp.json', json.dumps(servers))}")
        return Command([*ours, *arguments.take(self.args, "--settings")[1]], variables)

    def session_files(self) -> SessionFiles:
        home = glob.escape(str(self.cwd / self.settings.user_file.parent))
        return SessionFiles(f"{home}/daemon/roster.json", f"{home}/jobs/*/state.json")

    def run_before_prompts(self, folder: Path, command: str) -> None:
        if not (settings := read_json(folder / SETTINGS)):
            return
        events, group = table(settings, "hooks"), {"hooks": [{"type": "command", "command": command}]}
        events |= {event: [*events.get(event, []), group] for event in ("SessionStart", "UserPromptSubmit")}
        write_private(draft := folder / f"{SETTINGS}.draft", json.dumps(settings | {"hooks": events}))
        draft.replace(folder / SETTINGS)  # the session may be reading it

    def _shown_inside(self, route: Route) -> Table:
        if not (route.status_command and self.is_interactive):
            return {}
        given = table(self.settings.given, "hooks")
        stop = [*(given.get("Stop") or ()), hooks.group([*route.status_command, "problems"])]
        settings = {"hooks": given | {"Stop": stop}}
        if route.shows_status and (own := self.settings.status_line()) is not None:
            settings["statusLine"] = hooks.status_line(own, route.status_command)
        return settings

    def _over_plugin(self) -> dict[str, str]:
        """Settings cannot unset a variable, but to these an empty value is none."""
        return {name: self.effective_env.get(name, "") for name in self.settings.plugin_env}

    def _settings(self, variables: dict[str, str]) -> Table:
        """A second `--settings` replaces the first, so one file holds both the user's and bili's."""
        given = table(self.settings.given)
        permissions = table(given, "permissions")
        allowed = permissions.get("allow")
        allowed = [*(allowed if isinstance(allowed, list) else []), f"mcp__{MCP_NAME}"]
        return given | {"env": table(given, "env") | variables, "permissions": permissions | {"allow": allowed}}
