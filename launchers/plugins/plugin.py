"""What a plugin is given, what it asks to have changed, and the part that all plugins share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from launchers import environment, hooks
from launchers.agent import MCP_NAME, Agent
from launchers.files import Table

LABEL = "plugin-"  # with the agent's name, it stands where a launch has its id
SHELL = "/bin/sh"
FOLDER = "bili-plugin"
SCRIPT = "start.sh"
MARK = f"{FOLDER}/{SCRIPT}"  # in each entry that runs the script
STATUS_SCRIPT = "status.sh"
STATUS_MARK = f"{FOLDER}/{STATUS_SCRIPT}"
CA_FILE = "ca.pem"
TLS_ORIGIN, PLAIN_ORIGIN = "https://localhost", "http://127.0.0.1"


class Unfit(Exception):
    """The plugin would break this user's agent. The message says why, and what to do."""


class Site(NamedTuple):
    """The ways into the proxy, which outlast any run."""

    port: int
    label: str
    folder: Path  # the plugin's own
    uses_tls: bool
    hosts: Sequence[str] = ()  # those that the proxy opens, where they are known
    shows_status: bool = True  # false: the user wants no status line

    @property
    def proxy_url(self) -> str:
        return f"http://bili:{self.label}@127.0.0.1:{self.port}"

    @property
    def prefix(self) -> str:
        return f"{TLS_ORIGIN if self.uses_tls else PLAIN_ORIGIN}{self._tail}"

    def is_in(self, url: str) -> bool:
        """Whether a URL has the prefix, or the one without TLS that version 0.1.0 wrote."""
        return url.startswith((self.prefix, PLAIN_ORIGIN + self._tail))

    @property
    def _tail(self) -> str:
        return f":{self.port}/bili/~{self.label}/"

    @property
    def ca_file(self) -> Path:
        return self.folder / CA_FILE

    @property
    def status_command(self) -> list[str]:
        """As `Route.status_command`. It starts no proxy."""
        return [SHELL, str(self.folder / STATUS_SCRIPT)]

    def command(self, role: str) -> list[str]:
        """Starts the proxy, and then does what the role asks."""
        return [SHELL, str(self.folder / SCRIPT), role]


class Change(NamedTuple):
    file: Path
    keys: Sequence[str]
    value: Any
    mark: str = ""  # a text by which the value is known once the user has edited it
    member: bool = False  # the value joins the list at these keys
    shown: str = ""  # in place of a value that is long, or holds the user's own


type Reader = Callable[[Path], Table]  # a config file, as it is without the plugin


class Plugin(ABC):
    kind: ClassVar[type[Agent]]
    # Any program can take the port while the proxy is down, and must not be sent a key. So an agent trusts
    # `Site.ca_file` and speaks TLS that only bili can answer. One that cannot needs the service, which holds the port.
    uses_tls: ClassVar[bool] = True
    leaves_in: ClassVar[str] = "*"  # the roles in which its script takes it out, once bili has been uninstalled

    def __init__(self, args: Sequence[str], env: Mapping[str, str], cwd: Path, *, terminal: bool = True) -> None:
        """For one run of the agent, or for a run from this shell."""
        self.agent = self.kind(args, env, cwd)
        self.notes: list[str] = []  # what the user should know before agreeing

    @property
    @abstractmethod
    def config_file(self) -> Path:
        """The agent's main one."""

    @abstractmethod
    def changes(self, site: Site, read: Reader) -> list[Change]:
        """Raises Unfit."""

    def check(self, passed_on: Mapping[str, str]) -> None:  # noqa: B027
        """Raises Unfit if this run's environment would send its key astray. The agent has passed on part of it."""

    def own_roots(self) -> list[str]:
        """The files with the CAs that the agent would trust without the plugin, and that `Site.ca_file` replaces."""
        return [file for name in self.agent.ca_variables if (file := self.agent.effective_env.get(name))]

    def own_files(self, site: Site) -> dict[str, str]:
        """More files for the plugin's folder."""
        return {}

    @property
    def home(self) -> Path:
        return self.config_file.parent

    @property
    def folder(self) -> Path:
        return self.home / FOLDER

    def is_in_config(self) -> bool:
        return self.config_file.is_file() and MARK.encode() in self.config_file.read_bytes()

    @property
    def project(self) -> str:
        """Empty if only the requests can tell."""
        return str(self.agent.project)

    def bypass(self, site: Site) -> str:
        """Why this run's requests will not reach the proxy, if that can be told."""
        return ""

    def destination(self, url: str, headers: Mapping[str, str]) -> str:
        """Where this run would have sent a request, had the plugin not fixed its base URL."""
        return url

    def shell_script(self) -> str:
        """Gives this run's commands the user's own variables back."""
        return ""

    def server(self, site: Site, file: Path, section: str, entry: Table, read: Reader) -> Change:
        if (servers := read(file).get(section)) and isinstance(servers, dict) and MCP_NAME in servers:
            raise Unfit(f"{file} has an MCP server named {MCP_NAME} already. Remove or rename that one first")
        return Change(file, (section, MCP_NAME), entry, MARK)

    def hooks(self, site: Site, file: Path, before_prompt: str) -> list[Change]:
        """Those that start the proxy, in Claude Code and Gemini CLI."""
        return [
            Change(file, ("hooks", event), hooks.group(site.command(role)), MARK, member=True)
            for event, role in (("SessionStart", "session"), (before_prompt, "prompt"))
        ]

    def notices(self, file: Path, events: Sequence[str], group: Table) -> list[Change]:
        return [Change(file, ("hooks", event), group, STATUS_MARK, member=True) for event in events]

    def wrapped(self, site: Site, file: Path, keys: Sequence[str], url: str) -> list[Change]:
        """Puts the proxy's prefix before a base URL."""
        url = environment.unprefixed(url.strip())
        if "@" in url or not url.startswith(("http://", "https://")):
            self.notes.append(f"{'.'.join(keys)} is not a plain http or https URL, so its requests bypass bili")
            return []
        return [Change(file, keys, site.prefix + url, site.prefix)]


def moved(url: str, old: str, new: str) -> str:
    """The URL with another base, if it has the old one."""
    old, new = old.rstrip("/"), new.rstrip("/")
    return new + url.removeprefix(old) if url.startswith(f"{old}/") else url
