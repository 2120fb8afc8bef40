"""Claude Code. It gets a proxy rather than a base URL, which would cost it features."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from launchers import environment, hooks, notes
from launchers.agent import MCP_NAME
from launchers.claude import BASE_URL, HELPER_SWITCH, Claude, switches
from launchers.files import parse_json, table
from launchers.plugins.plugin import STATUS_MARK, Change, Plugin, Reader, Site, Unfit, moved

API_URL = "https://api.anthropic.com"


class ClaudePlugin(Plugin):
    kind = Claude
    agent: Claude
    leaves_in = "prompt"  # any sooner, it would drop the hook that stops the prompt, but keep the proxy

    def __init__(self, args: Sequence[str], env: Mapping[str, str], cwd: Path, *, terminal: bool = True) -> None:
        super().__init__(args, env, cwd)
        self.agent.settings.has_terminal = terminal  # the run's, which decides whether its folder needs trusting

    @property
    def config_file(self) -> Path:
        return self.agent.settings.user_file

    def changes(self, site: Site, read: Reader) -> list[Change]:
        file, state = self.config_file, self.agent.settings.state_file
        if "proxyAuthHelper" in read(file):
            raise Unfit(f"{file} has a proxyAuthHelper, whose credentials bili cannot pass on to your proxy")
        text = file.read_text("utf-8-sig", "replace").strip() if file.exists() else ""
        if text and parse_json(text) is None:
            raise Unfit(f"{file} has a comment or a last comma, for which Claude Code ignores the whole file")
        self.notes.append(
            "until a session has started the proxy, as after a reboot, commands such as `claude plugin install` cannot "
            "connect. `bili service install` prevents that"
        )
        line = hooks.status_line(table(read(file), "statusLine"), site.status_command)
        program, *args = site.command("mcp")
        server = {"type": "stdio", "command": program, "args": args, "alwaysLoad": True}
        return [
            *self._variables(site, file, {name: str(value) for name, value in table(read(file), "env").items()}),
            # It runs this before a model request, even where it runs no hook and no MCP server, as with `--bare`.
            Change(file, ("proxyAuthHelper",), shlex.join(site.command("credentials"))),
            *self.hooks(site, file, "UserPromptSubmit"),
            *self.notices(file, ["Stop"], hooks.group([*site.status_command, "problems"])),
            *([Change(file, ("statusLine",), line, STATUS_MARK)] if site.shows_status else []),
            Change(file, ("permissions", "allow"), f"mcp__{MCP_NAME}", member=True),
            *([self.server(site, state, "mcpServers", server, read)] if self.agent.settings.may_add_servers() else []),
        ]

    def _variables(self, site: Site, file: Path, given: dict[str, str]) -> list[Change]:
        own = self.agent.env | given
        exempt = environment.exemptions(own, [*self.agent.hosts, *self.agent.cloud_hosts])
        variables = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), site.proxy_url)
        variables |= {"NO_PROXY": exempt, "no_proxy": exempt, "NODE_EXTRA_CA_CERTS": str(site.ca_file)}
        gateway = self.agent.custom_url(own.get(BASE_URL))
        routed = self.wrapped(site, file, ("env", BASE_URL), gateway) if gateway else []
        variables |= switches(gateway=bool(routed or self.agent.clouds)) | {HELPER_SWITCH: "1"}
        if overruled := sorted(variables.keys() & self.agent.settings.managed_env.keys()):
            raise Unfit(f"managed settings fix {', '.join(overruled)}, which the plugin must set")
        note = notes.note(variables | {change.keys[-1]: change.value for change in routed}, given)
        return [
            *(Change(file, ("env", name), value) for name, value in variables.items()),
            *routed,
            Change(file, ("env", notes.NOTE), note, shown="(these variables, each with the value that it replaces)"),
        ]

    def bypass(self, site: Site) -> str:
        seen = self.agent.env | self.agent.settings.env(with_plugin=True)
        if self.agent.custom_url(url := seen.get(BASE_URL, "")) and not site.is_in(url):
            return f"{BASE_URL} is not the one that the plugin was installed with"
        if base_urls := [name for cloud in self.agent.clouds for name in cloud.base_urls if seen.get(name)]:
            return f"{base_urls[0]} is set, which only `bili claude` can route"
        if unopened := [host for host in self.agent.cloud_hosts if host not in site.hosts]:
            return f"{unopened[0]} is not in `mitm.domains`. Add it, and install the plugin again"
        if seen.get("https_proxy") != site.proxy_url:
            return "other settings override the plugin's proxy"
        return ""

    def destination(self, url: str, headers: Mapping[str, str]) -> str:
        """A gateway that the shell named at installation must not get the key of a run that names another."""
        fixed = environment.unprefixed(self.agent.settings.plugin_env.get(BASE_URL, ""))
        own = environment.unprefixed(self.agent.effective_env.get(BASE_URL, "").strip()) or API_URL
        return moved(url, fixed, own) if fixed else url

    def shell_script(self) -> str:
        return environment.restoring_script(self.agent.settings.plugin_env, self.agent.effective_env)
