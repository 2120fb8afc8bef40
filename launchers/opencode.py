"""OpenCode. `OPENCODE_CONFIG_CONTENT` is merged over its config files.

A plugin could route requests as Pi's extension does, but with one OpenCode waits for npm before it starts.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, reduce
from pathlib import Path

from launchers import arguments
from launchers.agent import Agent, Command, Route
from launchers.files import Table, merged, nested, parse_json, read_json, table, up_to_repository

HOUSEKEEPING = {
    *("agent", "auth", "completion", "console", "db", "debug", "export", "generate", "import", "mcp", "models"),
    *("plug", "plugin", "providers", "session", "stats", "uninstall", "upgrade"),
}
SUBCOMMANDS = {"acp", "github", "pr", "run", "serve", "web"}  # any other first word is the project's folder
MANY_PROJECTS = {"serve", "web"}
VALUED = (
    *("-m", "--model", "-s", "--session", "--prompt", "--agent", "--log-level", "--port", "--hostname"),
    *("--mdns-domain", "--cors", "--replay-limit", "--dir"),
)
CONTENT = "OPENCODE_CONFIG_CONTENT"
NAMES = ("opencode.json", "opencode.jsonc")
AZURE = re.compile(r"https://[^/]+\.openai\.azure\.com\b")  # its SDK would build other paths for any other host
BEDROCK = "amazon-bedrock"  # its requests may be signed, and so must keep their address
BEDROCK_OPTIONS = {"region": "AWS_REGION", "profile": "AWS_PROFILE"}
BEDROCK_OPTIONS |= dict.fromkeys(("baseURL", "endpoint"), "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
PLACEHOLDER = re.compile(r"\{(env|file):([^}]+)\}")


class OpenCode(Agent):
    name = "opencode"
    title = "OpenCode"
    install = "npm install -g opencode-ai"
    tested = "1.19.5"
    may_bypass = "it uses a provider that needs `options.baseURL` in opencode.json for bili to find it"
    headless = ("run",)
    headless_again = ("run", "--continue")

    def needs_proxy(self) -> bool:
        if self._first_word in HOUSEKEEPING or arguments.find(self.args, "-h", "--help", "-v", "--version"):
            return False
        elsewhere = "attach" if self._first_word == "attach" else arguments.find(self.args, "--attach")
        if elsewhere:
            self.warn_outside(f"`opencode {elsewhere}`")
        return not elsewhere

    @property
    def is_interactive(self) -> bool:
        return self._first_word not in SUBCOMMANDS

    def resume_args(self, session: str) -> list[str]:
        return ["--session", session] if session else ["--continue"]

    def compacts(self) -> bool:
        switched_off = table(self._config, "compaction").get("auto") is False
        return not (switched_off or self._is_on("OPENCODE_DISABLE_AUTOCOMPACT"))

    @cached_property
    def cloud_env(self) -> dict[str, str]:
        options = table(self._config, "provider", BEDROCK, "options")
        given = {name: options[key] for key, name in BEDROCK_OPTIONS.items() if isinstance(options.get(key), str)}
        return self.env | given

    def command(self, route: Route) -> Command:
        variables = self.proxy_variables(route) | self._routed_config(route)
        variables |= self.bash_hook(route, variables, marker="OPENCODE", zsh=True)
        return Command(self.args, variables)

    def _routed_config(self, route: Route) -> dict[str, str]:
        """The user's own inline config, with each custom base URL of any layer sent to the proxy's address."""
        variables = self.routed_variables(route, "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")
        routed = [
            nested(path, route.prefix + url)
            for path in _url_paths(self._config)
            if path[1] != BEDROCK
            if (url := self.custom_url(table(self._config, *path[:-1]).get(path[-1]), route)) and not AZURE.match(url)
        ]
        if not routed:
            return variables
        if self._first_word in MANY_PROJECTS:
            self.warnings.append(
                f"requests to custom base URLs bypass bili, since `opencode {self._first_word}` serves many projects, "
                "each with its own. Add their hosts to `mitm.domains` in bili's config"
            )
        elif self._inline is None:
            self.warnings.append(f"requests to custom base URLs bypass bili, which cannot read {CONTENT} as JSON")
        else:
            variables[CONTENT] = json.dumps(reduce(merged, routed, self._inline), ensure_ascii=False)
        return variables

    @cached_property
    def _config(self) -> Table:
        layers = [self._filled(read_json(file, comments=True), file.parent) for file in self._files()]
        return reduce(merged, [*layers, self._filled(self._inline or {}, self.project)])

    @cached_property
    def _inline(self) -> Table | None:
        return parse_json(self.env.get(CONTENT) or "{}", comments=True)

    def _files(self) -> list[Path]:
        """Weakest first."""
        projects = [] if self._is_on("OPENCODE_DISABLE_PROJECT_CONFIG") else up_to_repository(self.project)
        files = [self.folder / name for name in ("config.json", *NAMES)]
        if named := self.env.get("OPENCODE_CONFIG"):
            files.append(self.path(named))
        folders = [*reversed(projects), *dict.fromkeys(folder / ".opencode" for folder in (*projects, self.home))]
        if named := self.env.get("OPENCODE_CONFIG_DIR"):
            folders.append(self.path(named))
        return [*files, *(folder / name for folder in folders for name in NAMES)]

    def _filled(self, config: Table, folder: Path) -> Table:
        """A copy with the `{env:…}` and `{file:…}` in its base URLs replaced."""

        def value(match: re.Match[str]) -> str:
            if match[1] == "env":
                return self.env.get(match[2], "")
            with suppress(OSError, ValueError):
                return self.path(match[2], folder).read_text("utf-8").strip()
            return ""

        for path in list(_url_paths(config)):
            if isinstance(url := table(config, *path[:-1]).get(path[-1]), str):
                config = merged(config, nested(path, PLACEHOLDER.sub(value, url)))
        return config

    @property
    def folder(self) -> Path:
        return self.path(self.env.get("XDG_CONFIG_HOME") or "~/.config") / "opencode"

    @property
    def project(self) -> Path:
        named = arguments.last(self.args, "--dir") if self._first_word in SUBCOMMANDS else self._first_word
        return self.path(named or ".").resolve()

    @property
    def _first_word(self) -> str:
        return next(iter(arguments.words(self.args, VALUED)), "")

    def _is_on(self, switch: str) -> bool:
        return self.env.get(switch, "").lower() in ("1", "true")


def _url_paths(config: Table) -> Iterator[tuple[str, ...]]:
    """Each place in a config that can hold a base URL."""
    for provider in table(config, "provider"):
        yield "provider", provider, "options", "baseURL"
        yield "provider", provider, "api"
        for model in table(config, "provider", provider, "models"):
            yield "provider", provider, "models", model, "provider", "api"
