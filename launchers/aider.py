"""Aider. Its `.env` files override its environment, and its `set-env` and `openai-api-base` options override those."""

import json
from functools import cached_property
from pathlib import Path

from launchers import arguments, environment, roots
from launchers.agent import Agent, Command, Route
from launchers.files import Table, read_dotenv, read_yaml, repository

HOUSEKEEPING_OPTIONS = (
    *("-h", "--help", "--version", "--list-models", "--models", "--shell-completions", "--just-check-update"),
    *("--upgrade", "--update", "--install-main-branch", "--show-repo-map", "--show-prompts"),
)
CONFIG = ".aider.conf.yml"
OPTIONS = ("openai-api-base", "set-env", "env-file")  # those that decide where a request goes
API_BASE = "OPENAI_API_BASE"


class Aider(Agent):
    name = "aider"
    title = "Aider"
    has_subscriptions = False
    install = "python -m pip install aider-install && aider-install"
    screen = "lines"
    tested = "0.86.2"
    may_bypass = (
        "it uses an `api_base` in its model settings (set OPENAI_API_BASE instead), or Ollama's own API "
        "(use --model openai/NAME, with OPENAI_API_BASE ending in /v1)"
    )

    def needs_proxy(self) -> bool:
        return not arguments.find(self.args, *HOUSEKEEPING_OPTIONS)

    @cached_property
    def effective_env(self) -> dict[str, str]:
        return self.env | self._dotenv | self._set_env | ({API_BASE: self._api_base} if self._api_base else {})

    @property
    def is_interactive(self) -> bool:
        return not arguments.find(self.args, "-m", "--message", "--msg", "-f", "--message-file")

    def resume_args(self, session: str) -> list[str]:
        return ["--restore-chat-history"]

    def trust_variables(self, route: Route) -> dict[str, str]:
        """Its commands inherit the proxy, so every kind of program must trust it."""
        variables = roots.variables(self.effective_env, route.trust)
        if Path(own := self.effective_env.get("SSL_VERIFY", "")).is_file():  # LiteLLM puts this before the others
            variables["SSL_VERIFY"] = route.trust([own])
        return variables

    def command(self, route: Route) -> Command:
        variables = self.proxy_variables(route) | self.routed_variables(route, *environment.BASE_URLS)
        args = self.args
        if self._api_base and API_BASE in variables:
            args = self._with_api_base(variables[API_BASE])
        if overridden := sorted(variables.keys() & (self._dotenv | self._set_env).keys()):
            # In a variable, this list stays off the command line. It replaces the user's own, so it holds that too.
            pairs = self._set_env | {name: variables[name] for name in overridden}
            variables["AIDER_SET_ENV"] = json.dumps([f"{name}={value}" for name, value in pairs.items()])
            args = arguments.take(args, "--set-env")[1]
            if "AIDER_SET_ENV" in self._dotenv:
                self.warnings.append("requests may bypass bili: move what AIDER_SET_ENV sets to lines of the .env file")
                args = self.args
        return Command(args, variables)

    def _with_api_base(self, routed: str) -> list[str]:
        """Only the command line overrides every other source of this option."""
        given, rest = arguments.take(self.args, "--openai-api-base")
        if "@" in routed and not given:
            self.warnings.append("requests bypass bili, which will not put a base URL's password on a command line")
            return self.args
        return [f"--openai-api-base={routed}", *rest]

    @cached_property
    def _api_base(self) -> str:
        return "".join(self._option("openai-api-base", self.env | self._dotenv)[-1:])

    @cached_property
    def _set_env(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self._option("set-env", self.env | self._dotenv))
        return {name.strip(): value.strip() for name, _, value in pairs}

    @cached_property
    def _dotenv(self) -> dict[str, str]:
        named = self._option("env-file", self.env)
        last = self.cwd / named[-1] if named else self._root / ".env"
        files = [self.home / ".aider/oauth-keys.env", *(folder / ".env" for folder in self._folders), last]
        return {name: value for file in files for name, value in read_dotenv(file, interpolate=True).items()}

    def _option(self, name: str, env: dict[str, str]) -> list[str]:
        """Its values in the strongest source that has any."""
        if given := arguments.take(self.args, f"--{name}")[0]:
            return given
        value = env.get(f"AIDER_{name.upper().replace('-', '_')}") or self._config.get(name) or []
        if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
            return [entry.strip(" \"'") for entry in value[1:-1].split(",")]
        return list(map(str, value if isinstance(value, list) else [value]))

    @cached_property
    def _config(self) -> Table:
        files = [folder / CONFIG for folder in self._folders]
        if named := arguments.last(self.args, "-c", "--config"):
            files.append(self.cwd / named)
        return {name: value for file in dict.fromkeys(files) for name, value in read_yaml(file, *OPTIONS).items()}

    @property
    def _folders(self) -> tuple[Path, ...]:
        """Weakest first."""
        return self.home, self._root, self.cwd

    @cached_property
    def _root(self) -> Path:
        return repository(self.cwd) or self.cwd
