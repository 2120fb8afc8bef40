"""What a launcher is given, what it returns, and the part that all agents share."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple
from urllib.parse import urlsplit

from launchers import clouds, environment
from launchers.clouds import Cloud
from launchers.files import write_private
from launchers.notes import NO_TOOLS

MCP_NAME = "bili"
FETCH_HOOK = Path(__file__).with_name("fetch.cjs")


class Route(NamedTuple):
    """The ways into the proxy, for one run."""

    proxy_url: str  # with the credentials that name this run
    prefix: str  # the proxy forwards `prefix + URL` to that URL
    trust: Callable[[Sequence[str]], str]  # the user's own CA files -> one file that holds the proxy's CA too
    mcp_command: Sequence[str]
    folder: Path  # private to the user, and removed once nothing uses the launch
    hosts: Sequence[str] = ()  # all that the proxy opens
    passthrough: bool = False  # the proxy only observes, so nothing may be set that alters a request
    status_command: Sequence[str] = ()  # with `line`, `problems` or `news` added, it prints that for the agent
    shows_status: bool = True  # false: the user wants no status line


class Command(NamedTuple):
    args: list[str]
    variables: dict[str, str]  # to set on top of the user's environment


class SessionFiles(NamedTuple):
    """Glob patterns for the files in which an agent notes the arguments of sessions that it runs in the background."""

    running: str = ""
    saved: str = ""  # also the stopped ones, which it can start again


class Agent(ABC):
    """One run of an agent, as the user asked for it."""

    name: str  # of its executable, and of bili's command
    title: str
    install: ClassVar[str]
    tested: ClassVar[str] = ""  # the version that bili's tests run
    hosts: ClassVar[tuple[str, ...]] = ()  # its provider's, which the proxy opens; none if it can use any provider
    ca_variables: ClassVar[tuple[str, ...]] = ("NODE_EXTRA_CA_CERTS",)  # for more roots; the first is the one to set
    has_subscriptions: ClassVar[bool] = True  # whether it can log in to a plan, in place of an API key
    session_variable: ClassVar[str] = ""  # gives its commands the id by which its requests name their conversation
    may_bypass: ClassVar[str]  # the likeliest ways for its requests to miss the proxy
    headless: ClassVar[tuple[str, ...]] = ()  # what comes before a prompt to have it answered with no terminal
    headless_again: ClassVar[tuple[str, ...]] = ()  # the same, in the folder's latest conversation
    # How a notice can reach its user: by its own "hooks", as "lines" among its output, or beside its "full" screen.
    screen: ClassVar[Literal["hooks", "lines", "full"]] = "full"

    def __init__(self, args: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        self.args = list(args)
        self.env = dict(env)
        self.cwd = cwd
        self.home = Path(env.get("HOME") or Path.home())
        self.warnings: list[str] = []  # what the user should know before the agent starts

    @abstractmethod
    def needs_proxy(self) -> bool:
        """False for help, housekeeping subcommands and sessions that run elsewhere: those run untouched."""

    @property
    def effective_env(self) -> dict[str, str]:
        """The environment once the agent has applied its own files to it, as it would without bili."""
        return self.env

    @abstractmethod
    def command(self, route: Route) -> Command: ...

    @property
    def project(self) -> Path:
        """The folder that it works in."""
        return self.cwd

    @property
    def is_interactive(self) -> bool:
        return False

    def resume_args(self, session: str) -> list[str]:
        """The arguments that continue the conversation with this id, or else the latest. Empty if there are none."""
        return []

    def session_files(self) -> SessionFiles:
        return SessionFiles()

    def run_before_prompts(self, folder: Path, command: str) -> None:  # noqa: B027
        """Has a saved session, whenever it starts again from this launch's folder, run a shell command first."""

    def compacts(self) -> bool:
        """False if it would not compact on a high usage, but might refuse to go on."""
        return True

    def window(self) -> int:
        """The window that the user has told it to assume; 0 if it goes by the model."""
        return 0

    @property
    def cloud_env(self) -> dict[str, str]:
        """Its settings for the clouds, as the variables that their SDKs read."""
        return self.effective_env

    @cached_property
    def clouds(self) -> list[Cloud]:
        """Those that it may reach a model through."""
        return [] if self.hosts else clouds.within_reach(self.cloud_env, self.home)

    @cached_property
    def cloud_hosts(self) -> tuple[str, ...]:
        return tuple(host for cloud in self.clouds for host in clouds.hosts(cloud, self.cloud_env, self.home))

    def aws_export_command(self) -> str:
        """The shell command, if any, from which it takes its AWS credentials."""
        return ""

    def proxy_variables(self, route: Route) -> dict[str, str]:
        # The agents disagree on whether upper or lower case wins.
        exempt = environment.exemptions(self.effective_env, [*(self.hosts or route.hosts), *self.cloud_hosts])
        return {
            "HTTPS_PROXY": route.proxy_url,
            "https_proxy": route.proxy_url,
            "NO_PROXY": exempt,
            "no_proxy": exempt,
            **self.trust_variables(route),
            **({NO_TOOLS: "1"} if route.passthrough else {}),
            **self._cloud_variables(route, exempt),
        }

    def _cloud_variables(self, route: Route, exempt: str) -> dict[str, str]:
        env = self.cloud_env
        unsigned = [name for cloud in self.clouds if not cloud.is_aws for name in cloud.base_urls]
        variables = self.routed_variables(route, *unsigned)
        if not any(cloud.is_aws for cloud in self.clouds):
            return variables
        if bundle := env.get("AWS_CA_BUNDLE") or clouds.aws_profile(env, self.home).get("ca_bundle"):
            variables["AWS_CA_BUNDLE"] = route.trust([str(self.path(bundle))])  # AWS's SDKs then trust nothing else
        urls = [url for cloud in self.clouds for url in clouds.signed_urls(cloud, env)]
        if plain := [url.hostname or "" for url in urls if url.scheme == "http"]:
            exempt = environment.exemptions({"NO_PROXY": exempt}, plain)
            exempt = exempt if set(plain).isdisjoint(environment.LOOPBACK) else environment.without_loopback(exempt)
            variables |= dict.fromkeys(("HTTP_PROXY", "http_proxy"), route.proxy_url)
            variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), exempt)
        return variables

    def trust_variables(self, route: Route) -> dict[str, str]:
        own = self.effective_env
        return {self.ca_variables[0]: route.trust([own[name] for name in self.ca_variables if own.get(name)])}

    def custom_url(self, url: object, route: Route | None = None) -> str | None:
        """A base URL that needs the proxy's prefix, because the proxy would tunnel it unread."""
        if not isinstance(url, str):
            return None
        url = environment.unprefixed(url.strip())
        try:
            parts = urlsplit(url)
            hosts = self.hosts or (route.hosts if route else ())
            opened = parts.scheme == "https" and parts.hostname in hosts and parts.port in (None, 443)
        except ValueError:
            return None
        return url if parts.scheme in ("http", "https") and not opened else None

    def routed_variables(self, route: Route, *names: str) -> dict[str, str]:
        urls = {name: self.custom_url(self.effective_env.get(name), route) for name in names}
        return {name: route.prefix + url for name, url in urls.items() if url}

    def shell_hook(self, route: Route, name: str, variables: dict[str, str], condition: str = "true") -> dict[str, str]:
        """Sets the variable that names a start-up script for the agent's shell, to give it the user's values back.

        A command then neither meets the proxy's CA nor depends on a proxy that it may outlive.
        """
        file = route.folder / "shell.sh"
        hook = {name: str(file)}
        script = f"if {condition}; then\n{environment.restoring_script(variables | hook, self.effective_env)}fi\n"
        if own := self.effective_env.get(name):
            script += _sourcing(own)
        write_private(file, script)
        return hook

    def bash_hook(self, route: Route, variables: dict[str, str], *, marker: str, zsh: bool = False) -> dict[str, str]:
        """`shell_hook` for an agent that sets the marker. The check spares a script that stands in for the agent."""
        condition, hooks = f'[ -n "${{{marker}-}}" ]', {marker: ""}
        if zsh:
            hooks["ZDOTDIR"] = str(route.folder)
        hooks |= self.shell_hook(route, "BASH_ENV", variables | hooks, condition)
        if zsh:
            script = environment.restoring_script(variables | hooks, self.effective_env)
            own = str(Path(self.env.get("ZDOTDIR") or self.home, ".zshenv"))
            write_private(route.folder / ".zshenv", f"if {condition}; then\n{script}fi\n{_sourcing(own)}")
        return hooks

    def path(self, named: str, folder: Path | None = None) -> Path:
        """A path as agents read it: from the home folder after `~/`, or else from the given or current one."""
        return self.home / named[2:] if named.startswith("~/") else (folder or self.cwd) / named

    def warn_outside(self, what: str) -> None:
        self.warnings.append(f"{what} runs outside this launch, so bili does not fold it")


def _sourcing(file: str) -> str:
    return f"if [ -f {shlex.quote(file)} ]; then . {shlex.quote(file)}; fi\n"
