"""The manual's set-up, with the real Claude Code: TLS, a token, workers, and two proxies on one database."""

import json

import pytest

from bili_mitm.simulator import Simulator
from tests.agents.dialects import Claude
from tests.agents.harness import WINDOW, Agent
from tests.agents.session import FACT, QUERY, Session
from tests.gateway.service import Service
from tests.gateway.test_tls import ROOT, write_pair
from tests.scene import FOLDED, call, command

pytestmark = [pytest.mark.agents, pytest.mark.slow]


@pytest.mark.parametrize("mode", ["base URL", "proxy"])
def test_a_conversation_goes_on_at_the_other_proxy(tmp_path, database_url, mode):
    token = command(tmp_path, "token", "add", "ann", BILI_DATABASE_URL=database_url).stdout.strip()
    cert, key = write_pair(tmp_path)
    flags = ("--tls-cert", cert, "--tls-key", key, "--ca-dir", tmp_path / "ca", "--workers", 2)
    with Simulator(None, window=WINDOW) as simulator, Agent("claude", tmp_path, simulator, direct=True) as agent:
        session, trusted = Session(Claude(), agent, simulator), tmp_path / "trusted.pem"
        env = {name: agent.env[name] for name in ("HTTPS_PROXY", "SSL_CERT_FILE")} | {"BILI_DATABASE_URL": database_url}

        def ask(machine, words, steps):
            (tmp_path / machine).mkdir()
            with Service(tmp_path / machine, *flags, env=env, allowedHosts=["*"]) as proxy:
                trusted.write_bytes(ROOT.cert_pem.bytes() + (tmp_path / "ca/cert.pem").read_bytes())
                agent.env |= {"NODE_EXTRA_CA_CERTS": str(trusted)}
                if mode == "proxy":
                    agent.env["HTTPS_PROXY"] = f"https://bili:{token}@localhost:{proxy.port}"
                else:
                    base = f"https://localhost:{proxy.port}/bili/~{token}/https://api.anthropic.com"
                    agent.env |= {"ANTHROPIC_BASE_URL": base, "NO_PROXY": "localhost"}
                return session.ask(words, steps)

        *_, surveyed = ask("one", "Survey the logs.", session.survey())
        *_, searched = ask("other", "Look it up.", [call("search_context", query=QUERY)])

    assert FOLDED in surveyed.text and FACT not in surveyed.text
    assert FOLDED in searched.text and FACT in searched.results[-1].text
    [ann] = json.loads(command(tmp_path, "token", "stats", "--json", BILI_DATABASE_URL=database_url).stdout)["tokens"]
    assert ann["with_bili"]["requests"] >= len(session.turns)
