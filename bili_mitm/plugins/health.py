"""The state of each plugin and of the service. It only reads."""

import re
from dataclasses import dataclass, field

from bili_mitm.daemon import build, shared_port
from bili_mitm.daemon.records import HOST
from bili_mitm.editing import files
from bili_mitm.errors import BiliError
from bili_mitm.plugins import folders, plans, service
from launchers.plugins import PLUGINS, Plugin


@dataclass
class Problem:
    what: str
    fix: str


@dataclass
class Finding:
    subject: str  # an agent's name, or "service"
    installed: bool = False
    summary: str = "not installed"
    port: int | None = None
    files: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def findings() -> list[Finding]:
    return [*map(of_plugin, PLUGINS), of_service()]


def of_plugin(name: str) -> Finding:
    plugin = plans.plugin_for(name)
    if not (port := plans.installed_port(plugin)):
        if not plugin.is_in_config():
            return Finding(name)
        problem = Problem(f"files are missing from {plugin.folder}", f"Run `bili plugin remove {name}`.")
        return Finding(name, True, f"partly installed in {plugin.home}", problems=[problem])
    finding = Finding(name, True, f"installed in {plugin.home}, with {_proxy(port)}", port)
    install = f"`bili plugin install {name}`"
    again = f"Run {install} again."
    if not shared_port.is_usable(port):
        finding.problems.append(Problem(f"another program has port {port}", f"Stop it, or run {install} again."))
    if _is_exposed(plugin, port):
        what = f"while the proxy is down, any program that takes port {port} is sent {plugin.kind.title}'s key or login"
        finding.problems.append(Problem(what, f"Run {install} again, or `bili plugin remove {name}`."))
    try:
        plan = plans.installation(name, port)
    except BiliError as error:
        finding.problems.append(Problem(str(error).rstrip("."), f"Put that right, or run `bili plugin remove {name}`."))
        return finding
    finding.files = [edit.file for edit in plan.made]
    finding.problems += [Problem(f"{file} is not as the plugin needs it", again) for file in plan.changed]
    if plan.renews_own_files:
        finding.problems.append(Problem("it was installed by another bili, or with other BILI_ variables", again))
    return finding


def _is_exposed(plugin: Plugin, port: int) -> bool:
    """Whether its agent speaks plain HTTP to a port that nothing holds, as every plugin of version 0.1.0 could."""
    journal = files.read(plugin.folder / folders.JOURNAL) or ""
    return f"http://{HOST}:{port}/bili/" in journal and not service.manager().holds(port)


def of_service() -> Finding:
    manager = service.manager()
    if not manager.file.exists():
        return Finding("service")
    again, script = "Run `bili service install` again.", files.read(service.script_file()) or ""
    port = int(found[1]) if (found := re.search(r"--port (\d+)$", script)) else None
    proxy = shared_port.proxy_on(port) if port else None
    running = manager.is_active() if manager.port() else bool(proxy and not proxy.background)
    summary = f"{'running' if running else 'not running'} under {manager.title}"
    finding = Finding(
        "service", True, f"{summary}, with {_proxy(port)}" if port else summary, port, [str(manager.file)]
    )
    if not running:
        finding.problems.append(Problem("it is stopped, or cannot start", f"{again} `bili logs` has any error."))
    elif folders.PYTHON[0] not in script or (proxy and proxy.build != build.stamp()):
        finding.problems.append(Problem("it runs another version of bili", again))
    elif not manager.port():
        finding.problems.append(Problem("it does not hold the port while the proxy is down", again))
    elif port != shared_port.port():
        finding.problems.append(Problem(f"plugins now use port {shared_port.port()}", again))
    return finding


def _proxy(port: int) -> str:
    return f"the proxy {'up' if shared_port.proxy_on(port) else 'to start'} on port {port}"
