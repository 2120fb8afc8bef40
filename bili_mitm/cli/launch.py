"""`bili AGENT ARGS` and `bili run -- COMMAND`: runs an agent through the background proxy."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import psutil
from msgspec import structs

from bili_mitm import config, paths
from bili_mitm.cli import child, subscription, summary
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import ca
from bili_mitm.daemon.launch import Launch, Network
from bili_mitm.daemon.lease import Lease
from bili_mitm.daemon.records import HOST, ProxyError
from bili_mitm.errors import BiliError
from launchers import AGENTS, Agent, Program, Route, environment


def launch(name: str, args: Sequence[str], memory: int | None, *, passthrough: bool) -> NoReturn:
    if name == "run":
        name, *args = _command(args)
    kind, program = AGENTS.get(Path(name).name), shutil.which(name)
    if not program and kind and name == kind.name:
        raise BiliError(f"{kind.title} is not installed, or `{name}` is not on PATH. To install: {kind.install}")
    if not program:
        raise BiliError(f"cannot run `{name}`: it is neither an executable file nor a program on PATH")
    try:
        agent = (kind or partial(Program, Path(name).name))(args, os.environ, Path.cwd())
        if not agent.needs_proxy():
            _say(*agent.warnings)
            child.replace_with([program, *args])
        child.exit_like(_run_through_proxy(agent, program, memory, passthrough=passthrough))
    except OSError as error:
        raise BiliError(f"cannot run {kind.title if kind else name}: {error}") from error


def _command(args: Sequence[str]) -> Sequence[str]:
    command = args[1:] if args and args[0] == "--" else args
    if not command or command[0].startswith("-"):
        raise BiliError("name a command, with bili's own options first: bili [--passthrough] run -- COMMAND [ARGS]")
    return command


def _run_through_proxy(agent: Agent, program: str, memory: int | None, *, passthrough: bool) -> int:
    settings = structs.replace(config.load(), passthrough=True) if passthrough else config.load()
    if settings.passthrough and memory:
        agent.warnings.append(
            "with passthrough nothing is added to a request, so the model cannot reach what you attach"
        )
    network = Network.from_environment(agent.effective_env)
    own = settings if passthrough or paths.config_file().exists() else None
    announced = Launch(agent.name, str(agent.cwd), os.getpid(), network, own, memory, agent.compacts(), agent.window())
    hosts = opened_hosts(settings.mitm.domains)
    lease = Lease(announced, settings.port, hosts)
    with _private_folder() as folder:
        args, variables = agent.command(_route(lease, folder, hosts, passthrough=settings.passthrough))
        _say(*agent.warnings)
        if not settings.passthrough:
            subscription.say_once(agent)
        pid = child.spawn([program, *args], environment.applied(agent.env, variables, agent.effective_env))
        lease.watch(give_up=lambda: child.end(pid))
        code = child.wait(pid)
    lease.ready()  # a proxy's failure to start is told only now that the agent has given the terminal back
    try:
        tally = lease.release()
        _say(summary.summary(agent, tally, failed=code > 0))
    except ProxyError as error:
        _say(str(error))
    return code


def _route(lease: Lease, folder: Path, hosts: Sequence[str], *, passthrough: bool) -> Route:
    def trust(own: Sequence[str]) -> str:
        own = ca.bundle_sources(own)
        if not own:
            return lease.ca_file
        import certs  # few users have a CA of their own, and the others should not wait for this import

        return str(certs.bundle(folder, [lease.ca_file, *own]))

    return Route(
        proxy_url=f"http://bili:{lease.id}@{HOST}:{lease.port}",
        prefix=f"http://{HOST}:{lease.port}/bili/~{lease.id}/",
        trust=trust,
        mcp_command=[sys.executable, "-P", "-m", "bili_mitm.tools.mcp", str(paths.data_dir())],
        folder=folder,
        hosts=hosts,
        passthrough=passthrough,
    )


@contextmanager
def _private_folder() -> Iterator[Path]:
    """A folder for the length of this run. Those that killed launchers left behind are removed first."""
    parent = paths.data_dir() / "launches"
    parent.mkdir(mode=0o700, exist_ok=True)
    folder = parent / str(os.getpid())
    for other in parent.iterdir():
        if other == folder or (other.name.isdecimal() and not psutil.pid_exists(int(other.name))):
            shutil.rmtree(other, ignore_errors=True)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _say(*lines: str | None) -> None:
    # Unbuffered and optional: a closed terminal or pipe must not change the agent's exit status.
    with suppress(OSError):
        os.write(2, os.fsencode("".join(f"bili: {line}\n" for line in lines if line)))
