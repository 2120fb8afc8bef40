"""Pi. Its files and extensions can name any provider, so an extension of bili's routes each request as it is made."""

import json
from functools import cached_property

from launchers import arguments
from launchers.agent import FETCH_HOOK, Agent, Command, Route
from launchers.files import Table, read_json, table

HOUSEKEEPING = {"auth", "config", "install", "list", "mcp", "remove", "uninstall", "update"}
HOUSEKEEPING_OPTIONS = ("-h", "--help", "-v", "--version", "--list-models", "--export")


class Pi(Agent):
    name = "pi"
    title = "Pi"
    install = "npm install -g @earendil-works/pi-coding-agent"
    tested = "1.11.0"
    may_bypass = "it uses Radius or Google's Interactions API, which bili cannot fold"
    screen = "hooks"
    headless = ("-p",)
    headless_again = ("--continue", "-p")

    def needs_proxy(self) -> bool:
        subcommand = next(iter(arguments.take(self.args, "--agent-dir")[1]), "")
        return subcommand not in HOUSEKEEPING and not arguments.find(self.args, *HOUSEKEEPING_OPTIONS)

    @cached_property
    def effective_env(self) -> dict[str, str]:
        proxy = str(self._settings.get("httpProxy") or "").strip()
        return (dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), proxy) if proxy else {}) | self.env

    def resume_args(self, session: str) -> list[str]:
        if arguments.find(self.args, "--no-session"):
            return []
        return ["--session", session] if session else ["--continue"]

    def compacts(self) -> bool:
        return table(self._settings, "compaction").get("enabled") is not False

    def command(self, route: Route) -> Command:
        # The proxy is still needed to decline ChatGPT's WebSocket, whose requests hold only new items.
        variables = self.proxy_variables(route) | {"BILI_PREFIX": route.prefix}
        variables |= {"BILI_STATUS": json.dumps(route.status_command)} if route.status_command else {}
        variables |= self.bash_hook(route, variables, marker="PI_CODING_AGENT")
        return Command(["--extension", str(FETCH_HOOK), *self.args], variables)

    @cached_property
    def _settings(self) -> Table:
        folder = arguments.last(self.args, "--agent-dir") or self.env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
        return read_json(self.path(folder) / "settings.json", comments=True)
