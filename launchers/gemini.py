"""Gemini CLI. Its `.env` only fills in what the environment lacks, and it takes no MCP server for a single run."""

from functools import cached_property
from pathlib import Path

from launchers import arguments
from launchers.agent import Agent, Command, Route
from launchers.files import Table, read_dotenv, read_json, table
from launchers.notes import NOTE, dotenv_without_plugin

HOUSEKEEPING = {"extension", "extensions", "gemma", "hook", "hooks", "mcp", "models", "skill", "skills"}
HOUSEKEEPING_OPTIONS = (
    *("-h", "--help", "-v", "--version", "-l", "--list-extensions"),
    *("--list-models", "--list-sessions", "--delete-session"),
)
BASE_URLS = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT")
DEFAULT_URLS = {  # Vertex has one for each region
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "CODE_ASSIST_ENDPOINT": "https://cloudcode-pa.googleapis.com",
}


class Gemini(Agent):
    name = "gemini"
    title = "Gemini CLI"
    install = "npm install -g @google/gemini-cli"
    hosts = (
        *("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "aiplatform.googleapis.com"),
        *("aiplatform.us.rep.googleapis.com", "aiplatform.eu.rep.googleapis.com"),
    )
    tested = "0.72.0"
    may_bypass = "it ran in a container sandbox, or took a base URL from a folder that was trusted after the start"
    headless = ("--skip-trust", "-p")
    headless_again = ("--resume", "latest", *headless)

    def needs_proxy(self) -> bool:
        return next(iter(self.args), "") not in HOUSEKEEPING and not arguments.find(self.args, *HOUSEKEEPING_OPTIONS)

    @cached_property
    def effective_env(self) -> dict[str, str]:
        return (dotenv_without_plugin(self._loaded_file) if self._loaded_file else {}) | self.env

    @cached_property
    def plugin_urls(self) -> dict[str, str]:
        """The base URLs that this run takes from the plugin."""
        seen = (read_dotenv(self._loaded_file, interpolate=False) if self._loaded_file else {}) | self.env
        return {name: seen[name] for name in BASE_URLS if seen.get(name) != self.effective_env.get(name)}

    @property
    def is_interactive(self) -> bool:
        return not arguments.find(self.args, "-p", "--prompt", "--acp", "--experimental-acp")

    def resume_args(self, session: str) -> list[str]:
        return ["--resume", session or "latest"]

    def own_url(self, name: str) -> str:
        return self.effective_env.get(name) or DEFAULT_URLS.get(name, "")

    @cached_property
    def _loaded_file(self) -> Path | None:
        # An untrusted folder must not choose where the user's key is sent, and Gemini CLI does not let it.
        return self.dotenv_file() if self.trusts_folder() else None

    def command(self, route: Route) -> Command:
        variables = self.proxy_variables(route) | {name: self.own_url(name) for name in self.plugin_urls} | {NOTE: ""}
        # A container has a loopback of its own, and inherits the base URLs but not the proxy.
        if not self.sandboxed():
            variables |= self.routed_variables(route, *BASE_URLS)
        variables |= self.bash_hook(route, variables, marker="GEMINI_CLI")
        return Command(self.args, variables)

    def sandboxed(self) -> bool:
        if choice := self.effective_env.get("GEMINI_SANDBOX"):
            return choice.lower() not in ("0", "false")
        return bool(arguments.find(self.args, "-s", "--sandbox") or table(self.settings, "tools").get("sandbox"))

    def dotenv_file(self) -> Path | None:
        """Only the first file that is found counts."""
        ignore_local = table(self.settings, "advanced").get("ignoreLocalEnv")
        ignore_local = ignore_local or arguments.find(self.args, "--ignore-env")
        for folder in (self.cwd, *self.cwd.parents, self.root):
            for name in [".gemini/.env"] if ignore_local and folder != self.root else [".gemini/.env", ".env"]:
                if (folder / name).exists():
                    return folder / name
        return None

    def trusts_folder(self) -> bool:
        declared = "true" if arguments.find(self.args, "--skip-trust") else self.env.get("GEMINI_CLI_TRUST_WORKSPACE")
        if declared == "false" or self.env.get("GEMINI_RESTRICTED_MODE") == "true":
            return False
        if declared == "true" or table(self.settings, "security", "folderTrust").get("enabled") is False:
            return True
        file = self.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or self.root / ".gemini" / "trustedFolders.json"
        rules = read_json(Path(file), comments=True)
        for rule in sorted(rules, key=len, reverse=True):
            folder = Path(rule).parent if rules[rule] == "TRUST_PARENT" else Path(rule)
            if self.cwd.is_relative_to(folder.resolve()):
                return rules[rule] in ("TRUST_FOLDER", "TRUST_PARENT")
        return False

    @cached_property
    def settings(self) -> Table:
        return read_json(self.settings_file, comments=True)

    @property
    def settings_file(self) -> Path:
        return self.root / ".gemini" / "settings.json"

    @property
    def root(self) -> Path:
        return Path(self.env.get("GEMINI_CLI_HOME") or self.home)
