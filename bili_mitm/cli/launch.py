"""`bili AGENT ARGS` and `bili run -- COMMAND`: runs an agent through the background proxy."""

import errno
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from msgspec import structs

from bili_mitm import config, paths
from bili_mitm.cli import child, notices, subscription, summary
from bili_mitm.config import exclusions
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import ca, supervisor
from bili_mitm.daemon.launch import AwsSetup, Launch, Network
from bili_mitm.daemon.lease import Lease
from bili_mitm.daemon.records import HOST, ProxyError
from bili_mitm.errors import BiliError
from bili_mitm.location import chosen_tenant
from launchers import AGENTS, Agent, Command, Program, Route, environment

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Prepared(NamedTuple):
    lease: Lease
    stored: supervisor.Stored
    command: Command


def launch(name: str, args: Sequence[str], attached: tuple[int, ...], *, passthrough: bool) -> NoReturn:
    if name == "run":
        name, *args = _command(args)
    kind, program = AGENTS.get(Path(name).name), shutil.which(name)
    if not program and kind and name == kind.name:
        raise BiliError(f"{kind.title} is not installed, or `{name}` is not on PATH. To install: {kind.install}")
    if not program:
        raise BiliError(f"cannot run `{name}`: it is neither an executable file nor a program on PATH")
    try:
        agent = (kind or partial(Program, Path(name).name))(args, os.environ, Path.cwd())
        if agent.needs_proxy() and (prepared := _prepare(agent, attached, passthrough=passthrough)):
            child.exit_like(_run(agent, program, prepared))
        _say(*agent.warnings)
        child.replace_with([program, *args])
    except OSError as error:
        raise BiliError(f"cannot run {kind.title if kind else name}: {error}") from error


def _command(args: Sequence[str]) -> Sequence[str]:
    command = args[1:] if args and args[0] == "--" else args
    if not command or command[0].startswith("-"):
        raise BiliError("name a command, with bili's own options first: bili [--passthrough] run -- COMMAND [ARGS]")
    return command


def _prepare(agent: Agent, attached: tuple[int, ...], *, passthrough: bool) -> Prepared | None:
    """None if the agent is to run without bili, for the reason that is then among its warnings."""
    settings = structs.replace(config.load(), passthrough=True) if passthrough else config.load()
    if entry := exclusions.match(settings.exclude, [str(agent.project)]):
        agent.warnings.append(f"the config excludes {entry}, so {agent.title} runs without bili")
        return None
    if chosen_tenant():
        agent.warnings.append("BILI_TENANT is for commands only: this conversation goes into your own archive")
    if settings.passthrough and attached:
        agent.warnings.append(
            "with passthrough nothing is added to a request, so the model cannot reach what you attach"
        )
    try:
        return _announce(agent, settings, attached, has_own_settings=passthrough or paths.config_file().exists())
    except (OSError, BiliError) as error:
        if not _is_disk_full(error):
            raise
    agent.warnings.append(f"the disk is full, so {agent.title} runs without bili. `bili prune` frees bili's share")
    return None


def _announce(agent: Agent, settings: config.Config, attached: tuple[int, ...], *, has_own_settings: bool) -> Prepared:
    network, own = Network.from_environment(agent.effective_env), settings if has_own_settings else None
    hosts, folder = opened_hosts([*settings.mitm.domains, *agent.cloud_hosts]), supervisor.new_folder()
    try:
        project, compacts, window = str(agent.project), agent.compacts(), agent.window()
        announced = Launch(agent.name, project, os.getpid(), network, own, attached, compacts, window, str(folder))
        announced = structs.replace(announced, cloud_hosts=agent.cloud_hosts, aws=AwsSetup.of(agent))
        lease = Lease(announced, settings.port, hosts)
        stored = supervisor.Stored(str(folder), lease.id, lease.port, announced, *agent.session_files())
        stored.write()
        command = agent.command(_route(lease, folder, hosts, settings))
        if not settings.passthrough:
            subscription.say_once(agent)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return Prepared(lease, stored, command)


def _is_disk_full(error: BaseException | None) -> bool:
    return error is not None and (getattr(error, "errno", None) in DISK_FULL or _is_disk_full(error.__cause__))


def _run(agent: Agent, program: str, prepared: Prepared) -> int:
    lease, stored, (args, variables) = prepared
    _say(*agent.warnings)
    try:
        pid = child.spawn([program, *args], environment.applied(agent.env, variables, agent.effective_env))
        lease.watch(give_up=lambda: child.end(pid))
        notices.watch(agent, lease)
        code = child.wait(pid)
    finally:
        successor = _hand_over(agent, stored)
    lease.ready()  # a proxy's failure to start is told only now that the agent has given the terminal back
    try:
        _say(summary.summary(agent, lease.release(successor), failed=code > 0))
    except ProxyError as error:
        _say(str(error))
    return code


def _hand_over(agent: Agent, stored: supervisor.Stored) -> int | None:
    """The pid of the launch's supervisor, if something goes on using the launch."""
    folder = Path(stored.folder)
    supervisor.remove_unused(folder.parent)
    if not stored.is_outlived():
        shutil.rmtree(folder, ignore_errors=True)
        return None
    with suppress(OSError):  # on a full disk the session still runs, though it could not start again later
        agent.run_before_prompts(folder, supervisor.wake_command(folder))
    return supervisor.start(stored).pid


def _route(lease: Lease, folder: Path, hosts: Sequence[str], settings: config.Config) -> Route:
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
        passthrough=settings.passthrough,
        status_command=[sys.executable, "-P", "-m", "bili_mitm.statusline", str(paths.data_dir())],
        shows_status=settings.status_line,
    )


def _say(*lines: str | None) -> None:
    # Unbuffered and optional: a closed terminal or pipe must not change the agent's exit status.
    with suppress(OSError):
        os.write(2, os.fsencode("".join(f"bili: {line}\n" for line in lines if line)))
