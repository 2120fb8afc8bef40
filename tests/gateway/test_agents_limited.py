"""The real agents carry on after a token's limit has refused their request."""

import pytest

from bili_mitm.simulator import Reply, Simulator
from tests.agents.harness import WINDOW, Agent
from tests.proxy.transport.running import Proxy
from tests.security.tokens import new_tokens

pytestmark = [pytest.mark.agents, pytest.mark.slow]

# The token is at its limit for the first three model requests, so that not only a side request is refused.
AT_THE_LIMIT = """
from bili_mitm.proxy.access import limits
from bili_mitm.wires import wire_for
class Limiter:
    exceeded, is_model_request = [limits.Exceeded("gateway.maxConcurrent", 1, 1)] * 3, False
    async def enter(self, tenant):
        if self.is_model_request and self.exceeded:
            print("at the limit", flush=True)
            return self.exceeded.pop()
    def leave(self, tenant):
        pass
take = limits.Slots.take
def taking(slots, flow, tenant):
    slots._limits = Limiter()
    slots._limits.is_model_request = flow.request.method == "POST" and wire_for(flow.request.url)
    return take(slots, flow, tenant)
limits.Slots.take = taking
"""


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_agent_sends_a_refused_request_again(tmp_path, name):
    [token] = new_tokens(tmp_path, "ann")
    with (
        Simulator(lambda _: Reply("All is well."), window=WINDOW) as simulator,
        Agent(name, tmp_path, simulator, direct=True) as agent,
    ):
        way_out = {key: agent.env[key] for key in ("HTTPS_PROXY", "HTTP_PROXY", "SSL_CERT_FILE")}
        proxy = Proxy(tmp_path, env=way_out, prelude=AT_THE_LIMIT)
        try:
            agent.env |= dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), proxy.url_for(token))
            agent.env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), proxy.ca_file)
            assert "All is well." in agent.ask("Hello.").stdout
        finally:
            proxy.stop()
    assert proxy.output.count("at the limit") == 3
