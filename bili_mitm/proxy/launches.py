"""The running agents that launchers have announced. Held in memory only, since a proxy URL may hold a password."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from msgspec import structs

from bili_mitm import paths
from bili_mitm.accounting.bills import Bill, Kind
from bili_mitm.config import Config
from bili_mitm.daemon import shared_port, supervisor
from bili_mitm.daemon.launch import Launch, Network, Tally
from bili_mitm.proxy.addresses import OwnAddress
from bili_mitm.proxy.aws.keys import Keys

logger = logging.getLogger(__name__)

MOST_PROBLEMS = 20


@dataclass
class Told:
    """How many of a tally's problems and folds its agent has been given notice of."""

    problems: int = 0
    folds: int = 0


@dataclass
class Caller:
    """On whose behalf a request is made."""

    network: Network
    config: Config
    tally: Tally = field(default_factory=Tally)
    agent: str = ""
    project: str = ""
    pid: int = 0
    attached: tuple[int, ...] = ()
    window: int = 0
    conversation: str = ""  # that of its latest turn, a subagent's aside: the one that a command in its shell means
    folder: str = ""  # its launcher's private one
    aws_keys: Keys | None = None
    told: Told = field(default_factory=Told)


class Launches:
    def __init__(self, config: Config, network: Network, own: OwnAddress) -> None:
        self._config = config
        self._own = own
        self._data_dir = paths.data_dir()  # asking again would remake a folder that the user has deleted
        self._callers: dict[str, Caller] = {}
        self._network = Network()
        self._network = self._outward(network)

    def add(self, launch_id: str, launch: Launch) -> None:
        """Announcing a launch again keeps its tally, its conversation and its AWS keys."""
        config, before = launch.config or self._config, self.caller(launch_id)
        keys = before.aws_keys
        if launch.aws and not (keys and keys.setup == launch.aws):
            keys = Keys(launch.aws)
        self._callers[launch_id] = Caller(
            self._outward(launch.network),
            config if launch.compacts else structs.replace(config, max_history_bytes=0),
            before.tally,
            launch.agent,
            launch.project,
            launch.pid,
            launch.attached,
            launch.window,
            before.conversation,
            launch.folder,
            keys,
            before.told,
        )

    def __contains__(self, launch_id: str) -> bool:
        return launch_id in self._callers

    def get(self, launch_id: str) -> Caller | None:
        return self._callers.get(launch_id)

    def remove(self, launch_id: str) -> Caller | None:
        return self._callers.pop(launch_id, None)

    def caller(self, launch_id: str | None) -> Caller:
        """A request of no known launch gets the proxy's own settings."""
        return self._callers.get(launch_id or "") or Caller(self._network, self._config)

    def all(self) -> list[Caller]:
        return list(self._callers.values())

    def live(self) -> list[Caller]:
        """Forgets the launches whose launcher died without a word, unless a supervisor finds their agent running."""
        for caller in self._callers.values():
            if caller.folder and not _is_running(caller.pid):
                stored, caller.folder = supervisor.Stored.read(Path(caller.folder)), ""
                with suppress(OSError):
                    caller.pid = supervisor.start(stored).pid if stored else caller.pid
        self._callers = {key: caller for key, caller in self._callers.items() if _is_running(caller.pid)}
        return list(self._callers.values())

    def are_expected(self) -> bool:
        """Whether a plugin or the service has this port, so that a request may come before anything starts a proxy."""
        return shared_port.port(self._data_dir) == self._own.port

    def _outward(self, network: Network) -> Network:
        """An agent launched from an agent's shell has this very proxy as its own. It takes the outer one's way out."""
        for url in filter(None, (network.https_proxy, network.http_proxy)):
            if self._own.is_in(url):
                outer = self.caller(urlsplit(url).password).network
                return structs.replace(outer, ca_files=tuple(dict.fromkeys(outer.ca_files + network.ca_files)))
        return network


def report(tallies: Sequence[Tally], problems: list[str], *, logged: bool = True) -> None:
    """Tell the user: in the log now, and through the tallies inside the agent, in `bili status` and at its end."""
    for problem in problems:
        _tell(tallies, problem, logged=logged)
        for tally in tallies:
            tally.fallbacks += 1


def report_once(tallies: Sequence[Tally], problem: str) -> None:
    """For what is true of every request of a launch, and would fill the log."""
    if any(problem not in tally.problems for tally in tallies):
        _tell(tallies, problem)


def _tell(tallies: Sequence[Tally], problem: str, *, logged: bool = True) -> None:
    if logged:
        logger.warning("%s", problem)
    for tally in tallies:
        tally.last_problem, tally.last_problem_at = problem, time.time()
        if problem not in tally.problems and len(tally.problems) < MOST_PROBLEMS:
            tally.problems.append(problem)


def add_spending(tallies: Sequence[Tally], entered: Sequence[tuple[Kind, str, Bill]], *, requests: int) -> None:
    """Add what has been entered in the ledger for so many of the client's requests."""
    for tally in tallies:
        tally.billed += requests
        for kind, model, bill in entered:
            tally.spent.add(kind, model, bill)


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        return False
