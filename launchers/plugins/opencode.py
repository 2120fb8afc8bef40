"""OpenCode. A script of bili's routes its requests, since no setting covers every provider and login."""

import json
from pathlib import Path

from launchers.agent import FETCH_HOOK
from launchers.opencode import NAMES, OpenCode
from launchers.plugins.plugin import Change, Plugin, Reader, Site

SCRIPT = Path(__file__).with_name("opencode.js")


class OpenCodePlugin(Plugin):
    kind = OpenCode
    agent: OpenCode

    @property
    def config_file(self) -> Path:
        files = [self.agent.folder / name for name in NAMES]
        return next((file for file in reversed(files) if file.exists()), files[0])

    def changes(self, site: Site, read: Reader) -> list[Change]:
        given = {"prefix": site.prefix, "start": site.command("start"), "routes": str(site.folder / FETCH_HOOK.name)}
        given |= {"ca": str(site.ca_file), "news": [*site.status_command, "news"]}
        script = SCRIPT.read_text("utf-8").replace("SITE", json.dumps(given), 1)
        shown = f"(a script that sends model requests to {site.prefix})"
        npm = self.home / ".npmrc"
        return [
            # With any plugin, OpenCode waits at its start for npm, which tries for over a minute when offline.
            *([] if read(npm) else [Change(npm, ("text",), "fetch-retries=0\n")]),
            Change(self.home / "plugins" / "bili.js", ("text",), script, site.prefix, shown=shown),
            self.server(site, self.config_file, "mcp", {"type": "local", "command": site.command("tools")}, read),
        ]

    def own_files(self, site: Site) -> dict[str, str]:
        return {FETCH_HOOK.name: FETCH_HOOK.read_text("utf-8")}
