"""Notes what passes the proxy unfolded though it may be a model request, for the launcher to tell the user."""

import re

from bili_mitm.daemon.launch import Tally
from bili_mitm.proxy.addresses import Target
from bili_mitm.proxy.launches import report

MOST_HOSTS = 40
EXCLUDED = "requests from a project that the config excludes passed unchanged"
OTHER_APIS = {
    re.compile(r"/api/chat$"): "Ollama's own API, and passed it on. Use the server's address that ends in /v1",
    re.compile(r"/v1\w*/interactions$"): "Google's Interactions API, and passed it on",
}


def tunnelled(tally: Tally, target: Target) -> None:
    if target.host not in tally.tunnelled and len(tally.tunnelled) < MOST_HOSTS:
        tally.tunnelled.append(target.host)


def forwarded(tally: Tally, target: Target) -> None:
    path = target.path.partition("?")[0]
    report([tally], [f"bili cannot fold {what}" for ending, what in OTHER_APIS.items() if ending.search(path)])


def distrusted(tally: Tally, host: str) -> None:
    problem = (
        f"a program refused bili's certificate for {host}. If it reads the system's roots, run `bili ca install`; "
        "if it has its own, give it a base URL under `bili start`"
    )
    report([tally], [problem])


def excluded(tally: Tally) -> None:
    """The user has asked for this, so it is not logged."""
    if EXCLUDED not in tally.problems:
        tally.problems.append(EXCLUDED)
