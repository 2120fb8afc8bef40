"""Whatever the user starts from a shell that has run `bili env`: any of the agents, an editor, or a script."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from launchers import claude, environment
from launchers.agent import Command, Route
from launchers.clouds import Cloud
from launchers.program import Program


class Shell(Program):
    """Plain HTTP and loopback are left alone, and no code is preloaded: a shell runs much that has no model."""

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__("env", (), env, Path("/"))

    @cached_property
    def clouds(self) -> list[Cloud]:
        """Not AWS: shells share a launch, so none has credentials of its own to sign with."""
        return [cloud for cloud in super().clouds if not cloud.is_aws]

    def command(self, route: Route) -> Command:
        variables = self.proxy_variables(route) | self.routed_variables(route, *environment.BASE_URLS)
        if own := self.env.get("CODEX_CA_CERTIFICATE"):  # Codex then ignores SSL_CERT_FILE
            variables["CODEX_CA_CERTIFICATE"] = route.trust([own])
        if not route.passthrough:
            variables |= claude.switches(gateway=claude.BASE_URL in variables)
        return Command([], variables)
