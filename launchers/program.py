"""Any other program, of which nothing is known but the variables that most HTTP libraries read."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from launchers import clouds, environment, roots
from launchers.agent import Agent, Command, Route

NODE_HOOK = Path(__file__).with_name("node.cjs")


class Program(Agent):
    install = ""
    has_subscriptions = False
    may_bypass = "it ignores proxy variables: run `bili start`, and put http://127.0.0.1:8787/bili/ before its base URL"

    def __init__(self, name: str, args: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        super().__init__(args, env, cwd)
        self.name = self.title = name

    def needs_proxy(self) -> bool:
        return True

    @cached_property
    def cloud_hosts(self) -> tuple[str, ...]:
        """A program for Bedrock mostly names its region in its code."""
        return (*super().cloud_hosts, *(clouds.bedrock_hosts() if clouds.BEDROCK in self.clouds else ()))

    def trust_variables(self, route: Route) -> dict[str, str]:
        return roots.variables(self.env, route.trust)

    def command(self, route: Route) -> Command:
        variables = self.proxy_variables(route) | self.routed_variables(route, *environment.BASE_URLS)
        # A local model's address may be written in the program. The proxy still connects to exempt hosts directly.
        exempt = environment.without_loopback(variables["NO_PROXY"])
        variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), exempt)
        variables |= dict.fromkeys(("HTTP_PROXY", "http_proxy"), route.proxy_url)
        preload = f"--require {json.dumps(str(NODE_HOOK), ensure_ascii=False)}"
        variables["NODE_OPTIONS"] = f"{self.env.get('NODE_OPTIONS', '')} {preload}".lstrip()
        return Command(self.args, variables | {"BILI_PREFIX": route.prefix})
