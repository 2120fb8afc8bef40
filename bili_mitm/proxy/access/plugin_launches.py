"""Makes a launch of each agent that comes by way of its plugin, whose config can name the agent but not the run."""

import asyncio
import base64
import logging
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from mitmproxy import http
from mitmproxy.connection import Client
from msgspec import structs

from bili_mitm import config, paths
from bili_mitm.daemon.launch import AwsSetup, Launch, Network
from bili_mitm.errors import BiliError, ConfigError
from bili_mitm.plugins import runs
from bili_mitm.proxy.access.callers import password_in
from bili_mitm.proxy.access.excluded import PROJECT_HEADER
from bili_mitm.proxy.access.gate import Gate
from bili_mitm.proxy.access.peers import Peers
from bili_mitm.proxy.addresses import label_in
from bili_mitm.proxy.launches import Launches
from launchers.plugins import LABEL, PLUGINS, Plugin

logger = logging.getLogger(__name__)


class Found(NamedTuple):
    plugin: Plugin
    launch: Launch


class PluginLaunches:
    """An addon. It puts a launch's id in place of the plugin's label, so all that follows is as for a launcher."""

    def __init__(self, launches: Launches, gate: Gate) -> None:
        self._gate = gate
        self._launches = launches
        self._peers = Peers()
        self._found: WeakKeyDictionary[Client, Found] = WeakKeyDictionary()

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, client = flow.request, flow.client_conn
        in_path, password = label_in(request.path), password_in(request.headers.get("Proxy-Authorization", ""))
        label = in_path or password
        if not label.startswith(LABEL) or (name := label.removeprefix(LABEL)) not in PLUGINS:
            return
        if not await self._gate.takes_plugin(client):
            return
        if client not in self._found:
            try:
                self._found[client] = await asyncio.to_thread(self._find, name, client)
            except BiliError as error:  # the user's own proxy is of no use to bili, and must not be skipped
                logger.error("Refused %s: %s", name, error)
                flow.kill()  # type: ignore[no-untyped-call]
                return
        plugin, launch = self._found[client]
        launch = structs.replace(launch, project=unquote(request.headers.get(PROJECT_HEADER, "")) or launch.project)
        launch_id = f"{label}-{launch.pid}-{hash(launch.project):x}"
        self._launches.add(launch_id, launch)
        if in_path:
            url = plugin.destination(request.path.removeprefix(f"/bili/~{label}/"), request.headers)
            request.path = f"/bili/~{launch_id}/{url}"
        else:
            request.headers["Proxy-Authorization"] = f"Basic {base64.b64encode(f'bili:{launch_id}'.encode()).decode()}"

    http_connect = requestheaders

    def _find(self, name: str, client: Client) -> Found:
        holder = self._peers.holder(client.peername[:2], client.sockname[:2])
        run = runs.among(name, [holder, *holder.parents()]) if holder else None
        # Where the system does not show processes, this one's environment is that of the agent that started it.
        plugin = run.plugin if run else PLUGINS[name]([], os.environ, Path.home())
        agent, pid, project = plugin.agent, run.process.pid if run else 0, plugin.project if run else ""
        network = Network.from_environment(agent.effective_env)
        launch = Launch(name, project, pid, network, _config(), (), agent.compacts(), agent.window())
        return Found(plugin, structs.replace(launch, aws=AwsSetup.of(agent) if run else None))


def _config() -> config.Config | None:
    """As it is now. A mistake in it stops the next prompt, in the plugin's hook, and not a request under way."""
    try:
        return config.read().config if paths.config_file().exists() else None
    except ConfigError:
        return None
