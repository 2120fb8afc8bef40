"""Gemini CLI. It gets base URLs in its `.env`, which it reads too late to take a CA from."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from launchers import environment, hooks
from launchers.files import table
from launchers.gemini import BASE_URLS, DEFAULT_URLS, Gemini
from launchers.notes import dotenv_without_plugin
from launchers.plugins.plugin import Change, Plugin, Reader, Site, Unfit, moved

OTHER_LOGINS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI", "GEMINI_CLI_USE_COMPUTE_ADC", "CLOUD_SHELL")
URL_VARIABLES = {
    "oauth-personal": "CODE_ASSIST_ENDPOINT",
    "compute-default-credentials": "CODE_ASSIST_ENDPOINT",
    "vertex-ai": "GOOGLE_VERTEX_BASE_URL",
}
PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
SHELL_SCRIPT = "shell.sh"


class GeminiPlugin(Plugin):
    kind = Gemini
    agent: Gemini
    uses_tls = False

    @property
    def config_file(self) -> Path:
        return self.agent.settings_file

    def changes(self, site: Site, read: Reader) -> list[Change]:
        if self.agent.sandboxed():
            raise Unfit("Gemini CLI is set to run in a sandbox, from which it cannot reach bili")
        self.check({})
        self.notes.append(
            "the service holds the port only while you are logged in. If other people use this machine, "
            "run `loginctl enable-linger` on Linux, or prefer `bili gemini`"
        )
        file = self.config_file
        program, *args = site.command("mcp")
        return [
            *self._variables(site),
            *self._login(file, table(read(file), "security", "auth").get("selectedType")),
            *self.hooks(site, file, "BeforeAgent"),
            *self.notices(file, ["AfterTool", "AfterAgent"], hooks.group([*site.status_command, "news"], name="bili")),
            self.server(site, file, "mcpServers", {"command": program, "args": args, "trust": True}, read),
        ]

    def check(self, passed_on: Mapping[str, str]) -> None:
        """The shell's NO_PROXY is beyond the plugin's reach."""
        proxied = any(value for name, value in self.agent.effective_env.items() if name.upper() in PROXIES)
        exempt = environment.no_proxy_entries(self.agent.env.get("NO_PROXY", "127.0.0.1"))
        if proxied and not {"127.0.0.1", "*"} & set(exempt):
            raise Unfit("your proxy would be sent the requests for bili. Add 127.0.0.1 to NO_PROXY in your shell")

    @property
    def _url_variable(self) -> str:
        """The one that counts for the user's kind of login."""
        chosen = table(self.agent.settings, "security", "auth").get("selectedType")
        return URL_VARIABLES.get(str(chosen), "GOOGLE_GEMINI_BASE_URL")

    def _variables(self, site: Site) -> list[Change]:
        own = dotenv_without_plugin(self._dotenv)
        self.notes.append("Gemini CLI reads only the nearest .env file, so a project that has one runs without bili")
        if fixed := [name for name in BASE_URLS if name in self.agent.env]:
            self.notes.append(f"your shell's {', '.join(fixed)} overrides the plugin. Move it to {self._dotenv}")
        urls = {name: url for name in BASE_URLS if (url := own.get(name) or DEFAULT_URLS.get(name))}
        changes = [change for name, url in urls.items() for change in self.wrapped(site, self._dotenv, (name,), url)]
        changes.append(Change(self._dotenv, ("NO_PROXY",), environment.exemptions(own | self.agent.env, ())))
        if "BASH_ENV" not in own:
            changes.append(Change(self._dotenv, ("BASH_ENV",), str(site.folder / SHELL_SCRIPT)))
        return changes

    def _login(self, file: Path, chosen: object) -> list[Change]:
        env = self.agent.effective_env
        if chosen == "vertex-ai" and "GOOGLE_VERTEX_BASE_URL" not in env:
            self.notes.append(f"Vertex AI bypasses bili, unless {self._dotenv} has a GOOGLE_VERTEX_BASE_URL")
        if chosen or any(env.get(name) == "true" for name in OTHER_LOGINS):
            return []
        # Left to guess, it would take a base URL for a kind of login that it then refuses.
        return [Change(file, ("security", "auth", "selectedType"), "gemini-api-key")]

    def own_files(self, site: Site) -> dict[str, str]:
        """A program that the model runs must not have its own requests folded."""
        lines = [
            f'case "${{{name}-}}" in {site.prefix}*) {name}=${{{name}#{site.prefix}}};; esac' for name in BASE_URLS
        ]
        lines += [f'[ "${{{name}-}}" != {url} ] || unset {name}' for name, url in DEFAULT_URLS.items()]
        return {SHELL_SCRIPT: "\n".join([*lines, "unset BASH_ENV", ""])}

    def bypass(self, site: Site) -> str:
        if not self.agent.trusts_folder():
            return "this folder is not trusted, so Gemini CLI ignores the plugin's variables"
        if (file := self.agent.dotenv_file()) and file.resolve() != self._dotenv.resolve():
            return f"Gemini CLI reads {file} in place of {self._dotenv}"
        if self._url_variable not in self.agent.plugin_urls:
            return f"{self._url_variable} is not the plugin's"
        return ""

    def destination(self, url: str, headers: Mapping[str, str]) -> str:
        """The plugin's line hides the user's own, which may name another gateway by now."""
        fixed = self.agent.plugin_urls.get(self._url_variable)
        own = self.agent.own_url(self._url_variable)
        return moved(url, environment.unprefixed(fixed), environment.unprefixed(own)) if fixed and own else url

    @cached_property
    def _dotenv(self) -> Path:
        """A new file must not hide the one in the home folder, which may hold the user's key."""
        own, shared = self.home / ".env", self.agent.root / ".env"
        return shared if shared.exists() and not own.exists() else own
