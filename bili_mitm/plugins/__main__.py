"""What an agent starts, through the plugin's script: `python -m bili_mitm.plugins AGENT PORT FOLDER ROLE`."""

import base64
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from bili_mitm import config
from bili_mitm.config import exclusions
from bili_mitm.config.hosts import configured_hosts
from bili_mitm.daemon import shared_port
from bili_mitm.daemon.launch import Network
from bili_mitm.daemon.lease import LONGEST_PAUSE_SECONDS, WATCH_SECONDS
from bili_mitm.daemon.records import Record
from bili_mitm.errors import BiliError, ConfigError
from bili_mitm.plugins import folders, runs
from bili_mitm.tools import mcp
from launchers.plugins import PLUGINS, Unfit

BLOCKS_PROMPT = 2  # as a hook's exit status, in Claude Code and Gemini CLI


class Starter:
    def __init__(self, name: str, port: int, folder: Path) -> None:
        self.name, self.port, self.site = name, port, folders.site(name, port, folder)
        run = runs.among(name, psutil.Process().parents())
        self.plugin = run.plugin if run else PLUGINS[name]([], os.environ, Path.cwd())
        self.has_new_ca = False
        self.is_launched = bool(run and run.is_launched)
        self.is_observed = bool(run and run.is_observed)
        self.passed_on = dict(os.environ)
        # The proxy gets the user's environment, of which an agent passes on only part, and mixed with the plugin's.
        ours = {variable: os.environ[variable] for variable in folders.VARIABLES if variable in os.environ}
        own = {key: value for key, value in self.plugin.agent.env.items() if key not in folders.VARIABLES}
        os.environ.clear()
        os.environ.update(own | ours)

    def start(self) -> Record:
        """Raises BiliError, with what the user can do."""
        try:
            self.plugin.check(self.passed_on)
            Network.from_environment(self.plugin.agent.effective_env)  # a proxy that bili cannot use is not skipped
            record = shared_port.ensure(self.port, configured_hosts())
            shared_port.claim(self.port, self.site.folder / folders.JOURNAL)  # in case the data folder is a new one
            self.has_new_ca = self.plugin.uses_tls and folders.trust(self.site, record.ca_file, self.plugin)
            return record
        except shared_port.PortTaken as error:
            raise BiliError(
                f"{error}. Stop it, or have `bili plugin install {self.name}` choose another port"
            ) from None
        except (BiliError, OSError, Unfit) as error:
            raise BiliError(f"{str(error).rstrip('.')}. `bili plugin remove {self.name}` takes bili out") from None

    def credentials(self) -> None:
        self.start()
        if self.has_new_ca:
            raise BiliError(f"the CA has changed since {self.name} read it. If it cannot connect, start it again")
        print("Basic", base64.b64encode(f"bili:{self.site.label}".encode()).decode())

    def prompt(self) -> None:
        """A hook, which holds a prompt back unless bili is there to receive it."""
        sys.stdin.buffer.read()
        try:
            if not self.is_launched:
                self.start()
        except BiliError:
            if not self._bypass():
                raise

    def session(self) -> None:
        """A hook, which also says if the run bypasses bili."""
        if (shell_file := self.passed_on.get("CLAUDE_ENV_FILE")) and not self.is_launched:  # runs before each command
            with Path(shell_file).open("a") as script:
                script.write(self.plugin.shell_script())
        self.prompt()
        if not self.is_launched and (bypass := self._bypass()):
            print(json.dumps({"systemMessage": f"bili is bypassed: {bypass}. Try `bili {self.name}`."}))

    def mcp(self) -> None:
        """The MCP server, which also keeps the proxy up."""
        try:
            if not self.is_launched:
                threading.Thread(target=self._watch, args=[self.start()], daemon=True).start()
        except BiliError as error:  # Codex shows the reason only if it is the listing that fails
            _serve({"error": {"code": -32603, "message": str(error)}})
        else:
            self.tools()

    def tools(self) -> None:
        """The MCP server alone. A run that is not archived gets no tools."""
        is_unarchived = self.is_observed or (not self.is_launched and (self._bypass() or self._is_left_alone()))
        _serve({"result": {"tools": []}} if is_unarchived else mcp.respond("tools/list", {}))

    def _bypass(self) -> str:
        """Why the run's requests miss the proxy, if they do."""
        try:
            hosts = configured_hosts()
        except BiliError:  # starting the proxy reports it
            hosts = ()
        return self.plugin.bypass(self.site._replace(hosts=hosts))

    def _is_left_alone(self) -> bool:
        """By the plugin's config file. A launcher has its own, and a mistake is for the hooks to report."""
        try:
            settings = config.read().config
        except ConfigError:
            return False
        return settings.passthrough or bool(
            exclusions.match(settings.exclude, [self.plugin.project or str(Path.cwd())])
        )

    def _watch(self, record: Record) -> None:
        """Brings the proxy back if it dies in the middle of a turn."""
        pause = WATCH_SECONDS
        while True:
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            with suppress(BiliError):
                record, pause = record if record.process() else self.start(), WATCH_SECONDS


def _serve(listing: dict[str, Any]) -> None:
    mcp.serve(lambda method, params: listing if method == "tools/list" else mcp.respond(method, params))


def main() -> None:
    name, port, folder, role = sys.argv[1:]
    starter = Starter(name, int(port), Path(folder))
    roles: dict[str, Callable[[], object]] = {
        "start": starter.start,
        "credentials": starter.credentials,
        "session": starter.session,
        "prompt": starter.prompt,
        "mcp": starter.mcp,
        "tools": starter.tools,
    }
    try:
        roles[role]()
    except BiliError as error:
        print(f"bili: {error}.", file=sys.stderr)
        sys.exit(BLOCKS_PROMPT)


if __name__ == "__main__":
    main()
