"""Codex. Its `.env` overrides its environment, and `-c` overrides its config files."""

import json
import subprocess
from functools import cached_property
from pathlib import Path

from launchers import arguments, environment, hooks
from launchers.agent import MCP_NAME, Agent, Command, Route
from launchers.files import Table, nested, read_dotenv, read_toml, table
from launchers.notes import dotenv_without_plugin

HOUSEKEEPING = {
    *("archive", "completion", "debug", "delete", "doctor", "exec-server", "features", "help", "login", "logout"),
    *("mcp", "migrate-nfs-db", "migrate-rollouts", "plugin", "sandbox", "unarchive", "update"),
}
ELSEWHERE_COMMANDS = {"agents", "queue", "remote-control"}  # these work through the shared daemon
ELSEWHERE_OPTIONS = ("--cloud", "--remote")
HEADLESS = {"exec", "e", "review"}
WITHOUT_DAEMON = {*HEADLESS, "app-server"}
VALUED = (
    *("-c", "--config", "--enable", "--disable", "-m", "--model", "--local-provider", "-p", "--profile"),
    *("-s", "--sandbox", "-C", "--cd", "--add-dir", "-a", "--ask-for-approval", "-i", "--image"),
)
FLAGS_FILE = "/<session-flags>/config.toml"  # what Codex calls the layer that `-c` makes
SYSTEM_CONFIG = Path("/etc/codex/config.toml")
EXTRA_ROOTS, ROOTS = "CODEX_CA_CERTIFICATE", "SSL_CERT_FILE"  # with the first, Codex ignores the second
API_URL = "https://api.openai.com/v1"
LOGIN_URL = "https://chatgpt.com/backend-api/codex"
# The proxy declines the WebSocket, whose requests hold only new items. Headless runs would print that as an error.
QUIET_WEBSOCKET = "error,codex_api::endpoint::responses_websocket=off"


class Codex(Agent):
    name = "codex"
    title = "Codex"
    install = "npm install -g @openai/codex"
    hosts = ("api.openai.com", "chatgpt.com")
    ca_variables = (EXTRA_ROOTS, ROOTS)
    tested = "0.177.4"
    may_bypass = "it uses a local model or Bedrock, or a provider that only managed configuration names"
    session_variable = "CODEX_THREAD_ID"
    screen = "hooks"
    headless = ("exec", "--skip-git-repo-check")
    headless_again = (*headless, "resume", "--last")

    def needs_proxy(self) -> bool:
        subcommand, *rest = self._words
        if subcommand in HOUSEKEEPING or arguments.find(self.args, "-h", "--help", "-V", "--version"):
            return False
        if subcommand == "app-server" and "daemon" in rest:
            return False
        elsewhere = subcommand if subcommand in ELSEWHERE_COMMANDS else arguments.find(self.args, *ELSEWHERE_OPTIONS)
        if elsewhere:
            self.warn_outside(f"`codex {elsewhere}`")
        return not elsewhere

    @cached_property
    def effective_env(self) -> dict[str, str]:
        values = dict(self._dotenv)
        if values.pop(ROOTS, None):  # the plugin's line hides the user's own
            own = dotenv_without_plugin(self.folder / ".env", interpolate=True)
            values |= {ROOTS: own[ROOTS]} if ROOTS in own else {}
        return self.env | values

    @property
    def project(self) -> Path:
        return self.path(arguments.last(self.args, "-C", "--cd") or ".").resolve()

    @property
    def is_interactive(self) -> bool:
        return self._words[0] not in HEADLESS

    def resume_args(self, session: str) -> list[str]:
        return [] if arguments.find(self.args, "--ephemeral") else ["resume", session or "--last"]

    def window(self) -> int:
        given = self._setting("model_context_window") or ""
        return int(given) if given.isdecimal() else 0

    def command(self, route: Route) -> Command:
        variables = self.proxy_variables(route)
        if self._words[0] in HEADLESS and "RUST_LOG" not in self.effective_env:
            variables["RUST_LOG"] = QUIET_WEBSOCKET
        program, *args = route.mcp_command
        server = {"command": program, "args": args, "required": True, "default_tools_approval_mode": "approve"}
        overrides = {f"mcp_servers.{MCP_NAME}.{key}": value for key, value in server.items() if not route.passthrough}
        overrides |= self._base_url(route, self.effective_env | variables | self._dotenv)
        overrides |= self._shell_variables(variables) | self._hooks(route)
        # JSON with `=` for `:` is valid TOML. The last `-c` for a key wins, so the user's go first.
        ours = [f"{k}={json.dumps(v, ensure_ascii=False, separators=(',', '='))}" for k, v in overrides.items()]
        theirs, rest = arguments.take(self.args, "-c", "--config")
        flags = [f"--config={override}" for override in theirs + ours]
        if self._words[0] not in WITHOUT_DAEMON and not arguments.find(self.args, "--no-daemon"):
            flags.append("--no-daemon")  # the shared daemon would go on using the first launch's proxy
        return Command([*flags, *rest], variables)

    def _hooks(self, route: Route) -> Table:
        """For notices. They add to the hooks of the user's files, but would replace those of the user's own `-c`."""
        theirs = arguments.take(self.args, "-c", "--config")[0]
        if not (route.status_command and self.is_interactive) or any("hooks" in _parse_override(o) for o in theirs):
            return {}
        group = hooks.codex_group(route.status_command)
        trust = dict(hooks.codex_trust(FLAGS_FILE, event, 0, group) for event in hooks.CODEX_EVENTS)
        return {f"hooks.{event}": [group] for event in hooks.CODEX_EVENTS} | {"hooks.state": trust}

    def _base_url(self, route: Route, seen: dict[str, str]) -> Table:
        """Send the provider's requests to the proxy's own address, if they would not reach it as a proxy."""
        provider = self._setting("model_provider") or "openai"
        path = ("openai_base_url",) if provider == "openai" else ("model_providers", provider, "base_url")
        key, written = ".".join(path), self._setting(*path) or ""
        configured = environment.unprefixed(written)
        if configured != written and provider == "openai" and configured in (API_URL, LOGIN_URL):
            configured = ""  # the plugin's. Without it Codex chooses by the login
        url = self.custom_url(configured)
        if not url and (seen["HTTPS_PROXY"] != route.proxy_url or any(_exempt(seen, host) for host in self.hosts)):
            url = configured or (self._default_url() if provider == "openai" else None)
            if not url:
                self.warnings.append(
                    f"requests bypass bili: {self.folder / '.env'} overrides its proxy, and no login or base URL "
                    "says where else to send them. If you log in now, start again afterwards"
                )
        if not url:
            return _override(path, configured) if configured != written else {}
        if "@" in url and url not in " ".join(self.args):
            self.warnings.append(f"requests bypass bili, which will not put the password in {key} on a command line")
        elif proxies_loopback(seen):
            self.warnings.append(f"requests bypass bili: add 127.0.0.1 to NO_PROXY in {self.folder / '.env'}")
        else:
            return _override(path, route.prefix + url)
        return {}

    def _default_url(self) -> str | None:
        """It depends on the kind of login, which may sit in the system's keyring: only Codex can tell."""
        if self._words[0] in HEADLESS and self.env.get("CODEX_API_KEY"):  # the terminal UI ignores this variable
            return API_URL
        status = subprocess.run(
            [self.name, "login", "status"], env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if status.returncode:
            return None
        return API_URL if "API key" in status.stdout + status.stderr else LOGIN_URL

    def _shell_variables(self, variables: dict[str, str]) -> Table:
        """Give commands the user's own values back. Codex cannot unset one, but to these an empty value is none."""
        own = {name: self.effective_env.get(name.swapcase(), "") for name in variables} | self.effective_env
        if self._setting("shell_environment_policy") or any("@" in own[name] for name in variables):
            return {}  # the user's policy stands, and their proxy's password stays off the command line
        return {f"shell_environment_policy.set.{name}": own[name] for name in variables}

    def _setting(self, *path: str) -> str | None:
        values = (table(layer, *path[:-1]).get(path[-1]) for layer in reversed(self._layers))
        return next((str(value) for value in values if value), None)

    @cached_property
    def _layers(self) -> list[Table]:
        """The configuration, weakest first. Codex does not let a project's own file choose the provider."""
        files = [SYSTEM_CONFIG]
        if not arguments.find(self.args, "--ignore-user-config"):
            files.append(self.folder / "config.toml")
            if profile := arguments.last(self.args, "-p", "--profile"):
                files.append(self.folder / f"{profile}.config.toml")
        return [*map(read_toml, files), *map(_parse_override, arguments.take(self.args, "-c", "--config")[0])]

    @cached_property
    def _dotenv(self) -> dict[str, str]:
        values = read_dotenv(self.folder / ".env", interpolate=True)
        return {name: value for name, value in values.items() if not name.upper().startswith("CODEX_")}

    @property
    def folder(self) -> Path:
        return Path(self.env.get("CODEX_HOME") or self.home / ".codex")

    @property
    def _words(self) -> list[str]:
        return arguments.words(self.args, VALUED) or [""]


def _override(path: tuple[str, ...], url: str) -> Table:
    if any("." in key for key in path):  # `-c` splits its key at every dot, quoted or not
        return nested(path, url)
    return {".".join(path): url}


def _parse_override(override: str) -> Table:
    import tomllib

    key, _, text = override.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip().strip("\"'")
    return nested(key.strip().split("."), value)


def _exempt(env: dict[str, str], host: str) -> bool:
    return any(environment.covers(entry, host) for entry in environment.no_proxy_entries(env["NO_PROXY"]))


def proxies_loopback(env: dict[str, str], *, tls: bool = False) -> bool:
    """Whether a request to the proxy's address would go to another proxy, which over HTTP would see the user's key."""
    variable, host = ("HTTPS_PROXY", "localhost") if tls else ("HTTP_PROXY", "127.0.0.1")
    named = any(value for name, value in env.items() if name.upper() in (variable, "ALL_PROXY"))
    return named and not _exempt(env, host)
