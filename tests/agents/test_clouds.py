"""The real agents on each cloud, in conversations of twice the window, with credentials that expire midway."""

import json
import re
from contextlib import ExitStack

import pytest

from bili_mitm.simulator import AwsKey, Failure, Reply, Simulator
from tests.agents.dialects import Claude, OpenCode, Pi
from tests.agents.harness import MORE_PROGRAMS, WINDOW, Agent
from tests.agents.session import FACT, FOLDED, LOGS, TASK, Session

pytestmark = pytest.mark.agents
SLOW = pytest.mark.skipif(not MORE_PROGRAMS["opencode"].exists(), reason="slow, so it runs with the further agents")

KEYS = {"ASIAFIRSTDUMMY": AwsKey("first-dummy-secret", "first-token"), "ASIANEXTDUMMY": AwsKey("next-secret", "token")}
AWS = {"AWS_REGION": "eu-west-1", "AWS_EC2_METADATA_DISABLED": "true"}
BEDROCK = AWS | {"CLAUDE_CODE_USE_BEDROCK": "1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "us-east5", "ANTHROPIC_VERTEX_PROJECT_ID": "project"}
VERTEX |= {"METADATA_SERVER_DETECTION": "none", "ANTHROPIC_MODEL": "claude-opus-5-5"}
GOOGLE_LOGIN = {"type": "authorized_user"} | dict.fromkeys(("client_id", "client_secret", "refresh_token"), "dummy")
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "team"}
GOOGLE = {"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "1", "CLAUDE_CODE_SKIP_ANTHROPIC_GOOGLE_CLOUD_AUTH": "1"}
GOOGLE |= {f"ANTHROPIC_GOOGLE_CLOUD_{name}": "dummy" for name in ("PROJECT", "WORKSPACE_ID")}
GOOGLE |= {"METADATA_SERVER_DETECTION": "none"}
RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/"


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(dialect, env):
            simulator = stack.enter_context(Simulator(lambda _: Reply(), window=WINDOW))
            simulator.aws_keys |= KEYS
            agent = stack.enter_context(Agent(dialect.name, tmp_path, simulator))
            agent.env = {name: value for name, value in agent.env.items() if not name.endswith("_API_KEY")} | env
            give_key(agent, "ASIAFIRSTDUMMY")
            return Session(dialect, agent, simulator)

        yield start


def give_key(agent, key_id):
    secret, token = KEYS[key_id]
    (agent.home / ".aws").mkdir(exist_ok=True)
    text = f"[default]\naws_access_key_id={key_id}\naws_secret_access_key={secret}\naws_session_token={token}\n"
    (agent.home / ".aws/credentials").write_text(text)


def assert_folded_and_recalled(session, steps):
    *_, surveyed, searched = session.ask(TASK, [*steps, session.search()])
    assert FOLDED in surveyed.text and FACT not in surveyed.text
    assert FACT in searched.results[-1].text
    assert TASK in searched.text
    return searched


def expiring_midway(session, renew=lambda: None):
    """Twice the window of steps, before the last of which the provider stops taking the agent's credentials."""
    *steps, last_taken, after = session.survey()

    def expire(prompt):
        credential = prompt.headers.get("authorization") or prompt.headers["x-api-key"]
        session.simulator.expired.add(re.sub(r"^Bearer |^.*Credential=|/.*", "", credential))
        renew()
        return last_taken

    return [*steps, expire, after]


@pytest.mark.parametrize(
    ("env", "key", "endpoint"),
    [
        pytest.param(BEDROCK, "AWS_BEARER_TOKEN_BEDROCK", RUNTIME, id="Bedrock"),
        pytest.param(FOUNDRY, "ANTHROPIC_FOUNDRY_API_KEY", "https://team.services.ai.azure.com/", id="Foundry"),
    ],
)
def test_claude_code_resumes_with_its_folds_once_an_expired_api_key_is_replaced(start, env, key, endpoint):
    session = start(Claude(), env | {key: "first", "CLAUDE_CODE_MAX_RETRIES": "0"})
    session.steps += expiring_midway(session)
    assert session.agent.run("-p", TASK).returncode != 0

    session.agent.env[key] = "next"

    assert assert_folded_and_recalled(session, []).url.startswith(endpoint)
    assert session.simulator.expired_requests


def test_claude_code_on_vertex_goes_on_with_a_new_token_and_is_billed_the_regions_price(start):
    session = start(Claude(), VERTEX)
    (login := session.agent.home / "google.json").write_text(json.dumps(GOOGLE_LOGIN))
    session.agent.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(login)

    *steps, after = session.survey()

    last = assert_folded_and_recalled(session, [*steps, Failure(401, "Invalid authentication credentials."), after])

    assert last.url.startswith("https://us-east5-aiplatform.googleapis.com/")
    assert last.headers["authorization"] != session.turns[len(steps)].headers["authorization"]
    billed = json.loads(session.agent.bili("stats", "--json").stdout)["total"]["with_bili"]["dollars"]
    assert billed == pytest.approx(session.simulator.bill.cost * 4.4 / 1e6, rel=0.02)


def test_claude_code_on_bedrock_goes_on_with_a_new_key_when_its_first_expires(start):
    session = start(Claude(), BEDROCK)
    steps = expiring_midway(session, lambda: give_key(session.agent, "ASIANEXTDUMMY"))

    last = assert_folded_and_recalled(session, steps)

    assert last.url.startswith(RUNTIME) and "ASIANEXTDUMMY" in last.headers["authorization"]
    assert session.simulator.expired_requests
    assert len(session.agent.conversations()) == 1  # its probes of other models are none
    kept = b"".join(file.read_bytes() for file in session.agent.data.rglob("*") if file.is_file())
    assert not any(text.encode() in kept for text in ("first-dummy-secret", "first-token", "next-secret"))


@SLOW
@pytest.mark.parametrize(
    ("env", "endpoint"),
    [
        pytest.param(AWS | {"CLAUDE_CODE_USE_MANTLE": "1"}, "https://bedrock-mantle.eu-west-1.api.aws/", id="Mantle"),
        pytest.param(
            AWS | {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "ANTHROPIC_AWS_WORKSPACE_ID": "dummy"},
            "https://aws-external-anthropic.eu-west-1.api.aws/",
            id="Anthropic-on-AWS",
        ),
        pytest.param(GOOGLE, "https://claude.googleapis.com/", id="Anthropic-on-Google"),
        pytest.param(BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "{url}/gateway"}, "{url}/gateway/", id="gateway"),
    ],
)
def test_claude_code_folds_on_the_other_services(start, env, endpoint):
    session = start(Claude(), {})
    session.agent.env |= {name: value.format(url=session.simulator.url) for name, value in env.items()}

    last = assert_folded_and_recalled(session, session.survey(LOGS[:8]))

    assert last.url.startswith(endpoint.format(url=session.simulator.url))


@pytest.mark.more_agents
@pytest.mark.parametrize("kind", [OpenCode, Pi])
def test_other_agents_fold_on_converse(start, kind):
    session = start(kind("amazon-bedrock/global.anthropic.claude-opus-5-5"), AWS | {"AWS_PROFILE": "default"})

    last = assert_folded_and_recalled(session, session.survey(LOGS[:10]))

    assert last.url.startswith(RUNTIME) and last.api == "converse"
