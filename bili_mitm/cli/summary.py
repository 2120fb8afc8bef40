"""What a launcher tells the user when the agent has ended."""

import re
import shlex
from collections.abc import Iterator

from bili_mitm import paths
from bili_mitm.accounting.figures import beside_the_bill, cost, outcome, quota_used
from bili_mitm.cli.terminal import count, plain, tokens
from bili_mitm.config.file import HOST_NAME
from bili_mitm.daemon.launch import Tally
from launchers import Agent

UNFOLDABLE = re.compile(r"^radius\.pi\.dev$")
CLOUDS = re.compile(  # each customer or region has a host
    r"\.(openai|services\.ai|cognitiveservices)\.azure\.com$|\b(bedrock-(runtime|mantle)|aws-external-anthropic)[.-]"
    r"|^claude\.googleapis\.com$"
)
NO_MODELS = re.compile(r"(^|\.)((github(usercontent)?|npmjs|pypi|posthog)\.\w+|pi\.dev|opencode\.ai)$")
SESSION = re.compile(r"\w[\w-]{0,99}", re.ASCII)
MOST_NAMED = 5


def summary(agent: Agent, tally: Tally, *, failed: bool = False) -> str:
    unread = list(unopened(agent, tally))
    if tally.requests:
        came = figures(tally)
    elif unread or failed:  # an agent that failed has given its own reason
        came = "no model request came through"
    else:
        came = f"no model request came through. If {agent.title} did reach a model, perhaps {agent.may_bypass}"
    return plain("; ".join([came, *unread, *tally.problems, *resuming(agent, tally)]))


def resuming(agent: Agent, tally: Tally) -> Iterator[str]:
    """The agent's own hint leaves bili out, and without bili a long history overflows."""
    session = tally.session if SESSION.fullmatch(tally.session) else ""
    if tally.view and (args := agent.resume_args(session)):
        yield f"to resume: {shlex.join(['bili', agent.name, *args])}"


def unopened(agent: Agent, tally: Tally) -> Iterator[str]:
    """What the proxy tunnelled that may have been a model's host."""
    hosts = [host for host in tally.tunnelled if HOST_NAME.fullmatch(host)]
    if unfoldable := [host for host in hosts if UNFOLDABLE.search(host)]:
        yield f"requests to {', '.join(unfoldable)} passed unread, as bili cannot fold that API"
    any_could_be = not (tally.requests or agent.hosts or unfoldable)
    if suspects := [host for host in hosts if CLOUDS.search(host) or (any_could_be and not NO_MODELS.search(host))]:
        yield (
            f"requests to {', '.join(suspects[:MOST_NAMED])} passed unread. "
            f"To fold a model's there, add its host to `mitm.domains` in {paths.config_file()}"
        )


def figures(tally: Tally) -> str:
    """Money first, and then what was counted. They are the figures that these requests added to `bili stats`."""
    if tally.observed == tally.requests:
        used = f" with {tokens(tally.view_tokens)} input tokens" if tally.view_tokens else ""
        facts = [f"passthrough: observed {count(tally.requests, 'request')}{used}, and changed nothing"]
    else:
        facts = [_money(tally), *filter(None, [_uncounted(tally)])]
    if used := ", ".join(quota_used(tally.quota)):
        facts.append(f"quota used: {used}")
    return "; ".join(facts)


def _money(tally: Tally) -> str:
    compared, own = tally.spent.compared, tally.spent.own.requests
    paid, folds = compared.with_bili, count(tally.folds, "fold") if tally.folds else "nothing folded"
    if not paid.requests:
        return f"nothing billed, {folds}"
    spent = f"{tokens(paid.input_tokens)} input tokens of no known price" if paid.money is None else cost(paid)
    prices = " at API prices" if tally.subscription and paid.money is not None else ""
    requests = count(paid.requests, "request") + (f" ({own} for bili's tools and summaries)" if own else "")
    saving = f"{outcome(compared)}, by estimate: " if compared.saved_share else ""
    return f"{saving}spent {spent}{prices} on {requests}, {folds}"


def _uncounted(tally: Tally) -> str:
    others = list(beside_the_bill(tally.spent))
    if unbilled := tally.requests - tally.billed:
        others.append(f"{count(unbilled, 'request')} with no usage recorded")
    return f"not counted: {', '.join(others)}" if others else ""
