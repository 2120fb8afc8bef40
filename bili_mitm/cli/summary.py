"""What a launcher tells the user when the agent has ended."""

import re
from collections.abc import Iterator

from bili_mitm import paths
from bili_mitm.cli.terminal import count, tokens
from bili_mitm.config.file import HOST_NAME
from bili_mitm.daemon.launch import Tally
from launchers import Agent

UNFOLDABLE = re.compile(r"^radius\.pi\.dev$")
CLOUDS = re.compile(  # each customer or region has a host
    r"\.(openai|services\.ai|cognitiveservices)\.azure\.com$|\b(bedrock-(runtime|mantle)|aws-external-anthropic)[.-]"
    r"|^claude\.googleapis\.com$"
)
NO_MODELS = re.compile(r"(^|\.)((github(usercontent)?|npmjs|pypi|posthog)\.\w+|pi\.dev|opencode\.ai)$")
MOST_NAMED = 5


def summary(agent: Agent, tally: Tally, *, failed: bool = False) -> str:
    unread = list(unopened(agent, tally))
    if tally.requests:
        outcome = figures(tally)
    elif unread or failed:  # an agent that failed has given its own reason
        outcome = "no model request came through"
    else:
        outcome = f"no model request came through. If {agent.title} did reach a model, perhaps {agent.may_bypass}"
    return "; ".join([outcome, *unread, *tally.problems])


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
    return observations(tally) if tally.observed == tally.requests else savings(tally)


def observations(tally: Tally) -> str:
    used = f" with {tokens(tally.view_tokens)} input tokens" if tally.view_tokens else ""
    return f"passthrough: observed {count(tally.requests, 'request')}{used}, and changed nothing"


def savings(tally: Tally) -> str:
    done = f"{count(tally.requests, 'request')}, {count(tally.folds, 'fold')}"
    sent, without = tokens(tally.view_tokens), tokens(tally.alone_tokens)
    saved = tally.alone_tokens - tally.view_tokens
    # A resumed conversation saves through earlier folds, so the count of folds alone does not decide.
    if saved > 0:
        share = saved / tally.alone_tokens
        return f"{done}: saved about {tokens(saved)} input tokens ({share:.0%}), sending {sent} instead of {without}"
    if not tally.folds:
        done = f"{count(tally.requests, 'request')}, nothing folded yet"
    extra = f", {tokens(-saved)} more than without bili" if saved else ""
    return f"{done}: sent about {sent} input tokens{extra}"
