"""Codex. It gets a base URL, since a proxy in its `.env` would have to be running for `codex login` too."""

from collections.abc import Mapping
from pathlib import Path

from launchers import hooks, roots
from launchers.codex import API_URL, EXTRA_ROOTS, LOGIN_URL, ROOTS, SYSTEM_CONFIG, Codex, proxies_loopback
from launchers.files import read_json, read_toml, table
from launchers.plugins.plugin import CA_FILE, TLS_ORIGIN, Change, Plugin, Reader, Site, Unfit, moved

# Or the user's proxy would be sent the requests for bili's address.
EXEMPT = "${NO_PROXY},${no_proxy},localhost,127.0.0.1"
RESTART = "codex app-server daemon restart"


class CodexPlugin(Plugin):
    kind = Codex
    agent: Codex

    @property
    def config_file(self) -> Path:
        return self.agent.folder / "config.toml"

    @property
    def project(self) -> str:
        return ""  # one daemon serves them all

    def changes(self, site: Site, read: Reader) -> list[Change]:
        file = self.config_file
        config = read(file)
        self._check_roots()
        has_login = read_json(self.home / "auth.json").get("tokens")
        self.notes.append(f"if Codex's daemon is running, `{RESTART}` makes it read the new variables")
        default = read_toml(SYSTEM_CONFIG).get("openai_base_url") or (LOGIN_URL if has_login else API_URL)
        urls: dict[tuple[str, ...], object] = {("openai_base_url",): config.get("openai_base_url") or default}
        urls |= {
            ("model_providers", name, "base_url"): table(config, "model_providers", name).get("base_url")
            for name in table(config, "model_providers")
        }
        program, *args = site.command("mcp")
        # Being required makes Codex wait for the proxy, and stop if another program has its port.
        server = {"command": program, "args": args, "required": True, "startup_timeout_sec": 60}
        server |= {"default_tools_approval_mode": "approve", "env_vars": ["NO_PROXY", ROOTS]}
        return [
            *(change for keys, url in urls.items() if url for change in self.wrapped(site, file, keys, str(url))),
            self.server(site, file, "mcp_servers", server, read),
            *self._notices(site, read),
            Change(self.home / ".env", ("NO_PROXY",), EXEMPT),
            Change(self.home / ".env", (ROOTS,), str(site.ca_file)),  # it takes no CODEX_ variable from this file
        ]

    def _notices(self, site: Site, read: Reader) -> list[Change]:
        if table(read(self.config_file), "hooks").keys() - {"state"}:  # Codex warns if both files have hooks
            self.notes.append(f"{self.config_file} has hooks, so bili adds none: only `bili status` tells of problems")
            return []
        file, group = self.home / "hooks.json", hooks.codex_group(site.status_command)
        changes = self.notices(file, hooks.CODEX_EVENTS, group)
        for event in hooks.CODEX_EVENTS:
            key, trust = hooks.codex_trust(str(file), event, len(table(read(file), "hooks").get(event) or ()), group)
            changes.append(Change(self.config_file, ("hooks", "state", key), trust))
        return changes

    def own_roots(self) -> list[str]:
        return roots.openssl_roots(self.agent.effective_env)

    def check(self, passed_on: Mapping[str, str]) -> None:
        """A daemon that was started before the plugin was installed has the new base URL, but the old variables."""
        has_tls = str(read_toml(self.config_file).get("openai_base_url")).startswith(f"{TLS_ORIGIN}:")
        exempt = passed_on.get("NO_PROXY", self.agent.env.get("no_proxy", ""))
        if proxies_loopback(self.agent.effective_env | {"NO_PROXY": exempt}, tls=has_tls):
            raise Unfit(
                "your proxy would be sent the requests for bili. "
                f"Keep localhost and 127.0.0.1 in the NO_PROXY of {self.home / '.env'}, and run `{RESTART}`"
            )
        if has_tls:
            self._check_roots()
            if Path(passed_on.get(ROOTS, "")).resolve() != (self.folder / CA_FILE).resolve():
                raise Unfit(
                    f"Codex would refuse bili's certificate. Keep bili's {ROOTS} last in {self.home / '.env'}, "
                    f"and run `{RESTART}`"
                )

    def _check_roots(self) -> None:
        if self.agent.env.get(EXTRA_ROOTS):
            raise Unfit(f"{EXTRA_ROOTS} would hide bili's certificate from Codex. Name your CA in {ROOTS} instead")

    def destination(self, url: str, headers: Mapping[str, str]) -> str:
        """Codex has one setting for two hosts, and the user may change from a key to a login, or back."""
        return moved(url, API_URL, LOGIN_URL) if "chatgpt-account-id" in headers else moved(url, LOGIN_URL, API_URL)
