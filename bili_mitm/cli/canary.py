"""`bili canary`: on the simulator, or against the user's provider once they have agreed to the cost."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from urllib.parse import urlsplit

from bili_mitm.accounting import figures
from bili_mitm.canary import talkers, verdicts
from bili_mitm.canary.model import Reader
from bili_mitm.canary.plan import SETTINGS, Fact, Plan, draw
from bili_mitm.cli import consent, progress, terminal
from bili_mitm.demo.agent import MODEL
from bili_mitm.demo.scratch import scratch_proxy
from bili_mitm.errors import BiliError
from bili_mitm.models.facts import model_named
from bili_mitm.simulator import Simulator
from launchers import AGENTS

# A key goes unasked only to its own provider.
KEYS = {"api.anthropic.com": "ANTHROPIC_API_KEY", "api.openai.com": "OPENAI_API_KEY"}
REQUESTS, TOKENS_EACH, AGENT_PREAMBLE = 18, 12_000, 15_000
USUAL_PRICE = 3


def run(agent: str, base_url: str, model: str, api: str, key_variable: str, *, agreed: bool, as_json: bool) -> None:
    check(agent, base_url, model, api, key_variable)
    key, plan, simulated = key_for(base_url, key_variable), draw(), not (agent or base_url)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if simulated:
            print("The provider is simulated, and its model scripted. For a real one, give an agent or --base-url.")
        else:
            print(cost(agent, base_url, model))
            consent.ask("Go on?", agreed=agreed, otherwise="nothing was sent")
        with progress.working("Waiting for the model"):
            answer, record = converse(plan, agent, base_url, model, api, key)
    found = {fact: record.verdict(fact, answer) for fact in plan.facts}
    passed = all(verdict.passes for verdict in found.values())
    if as_json:
        facts = [
            {"kind": fact.kind, "value": fact.value, "verdict": verdict.name.lower(), "passed": verdict.passes}
            for fact, verdict in found.items()
        ]
        terminal.print_json(
            {"passed": passed, "simulated": simulated, "blocks": record.blocks, "facts": facts, "answer": answer}
        )
    else:
        report(found, record.blocks, None if passed else answer)
    if not passed:
        sys.exit(1)


def converse(plan: Plan, agent: str, base_url: str, model: str, api: str, key: str) -> tuple[str, verdicts.Record]:
    with ExitStack() as stack:
        project = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bili-canary-")))
        proxy = stack.enter_context(scratch_proxy(simulated=not (agent or base_url), **SETTINGS))
        if agent:
            talk = talkers.through_agent(agent, model, project)
        else:
            api = api or ("chat" if base_url and "anthropic" not in base_url else "anthropic")
            base_url = base_url or stack.enter_context(Simulator(Reader(plan.facts))).url
            talk = talkers.over_api(api, f"{proxy}/bili/{base_url}", model or MODEL, key, project)
        return verdicts.converse(plan, talk, project, lambda doing: print(f"  {doing}", flush=True)), verdicts.record()


def report(found: dict[Fact, verdicts.Verdict], blocks: int, wrong_answer: str | None) -> None:
    print(f"\nWhen the model was asked, the earlier work was folded into {terminal.count(blocks, 'block')}.\n")
    for fact, verdict in found.items():
        colour = terminal.GREEN if verdict.passes else terminal.RED
        print(f"{fact.kind:8}{fact.value:23}{terminal.styled(verdict.value, colour)}")
    if wrong_answer is not None:
        print(f"\nThe model's answer:\n{terminal.plain(wrong_answer).strip()}")


def check(agent: str, base_url: str, model: str, api: str, key_variable: str) -> None:
    if agent in AGENTS and not AGENTS[agent].headless:
        raise BiliError(
            f"{AGENTS[agent].title} has no tools, so its model cannot read the canary's files. "
            "Check the model with --base-url instead."
        )
    if agent and agent not in AGENTS:
        raise BiliError(f"the agent is one of {', '.join(name for name, kind in AGENTS.items() if kind.headless)}.")
    if agent and base_url:
        raise BiliError("give an agent or --base-url, not both.")
    if (api or key_variable or (model and not agent)) and not base_url:
        raise BiliError("--api and --key-env go with --base-url, and --model with that or an agent.")
    if agent and not shutil.which(agent):
        raise BiliError(f"`{agent}` is not on PATH. To install: {AGENTS[agent].install}")
    if base_url and not (model and host_of(base_url)):
        raise BiliError("--base-url takes an http or https URL, such as https://api.openai.com/v1, and needs --model.")
    if api and api not in talkers.APIS:
        raise BiliError(f"--api is one of {', '.join(talkers.APIS)}.")


def host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return parts.hostname or "" if parts.scheme in ("http", "https") else ""


def key_for(base_url: str, variable: str) -> str:
    variable = variable or (KEYS.get(host_of(base_url), "") if base_url.startswith("https:") else "")
    if variable and not os.environ.get(variable):
        raise BiliError("the key's variable is not set. --key-env takes its name, such as OPENAI_API_KEY.")
    return os.environ[variable].strip() if variable else "none"


def cost(agent: str, base_url: str, model: str) -> str:
    tokens = REQUESTS * (TOKENS_EACH + AGENT_PREAMBLE * bool(agent))
    price = (model_named(model).dollars or (USUAL_PRICE,))[0]
    where = f"through {AGENTS[agent].title}, on its own login or key" if agent else f"to {model} at {host_of(base_url)}"
    return (
        f"This sends about {REQUESTS} requests with {terminal.tokens(tokens)} input tokens in all {where}.\n"
        f"At ${price:g} a million that is about {figures.dollars(tokens * price / 1e6)}, and less with caching."
    )
