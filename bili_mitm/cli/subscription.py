"""The notice for users of a subscription login, which comes before bili has rewritten any request of theirs.

It does not depend on the kind of login: telling would take reading credentials, and a user may log in at any time.
"""

import os
import time
from contextlib import suppress

from bili_mitm import paths
from launchers import Agent
from launchers.claude import Claude

READING_SECONDS = 4  # an agent's full-screen display may hide the notice from then on
REWRITES = "if you use {title} with a subscription login, know that bili changes the body of its requests. "
BILLING_BLOCK = (
    "Claude Code's billing block carries a per-request value, which bili forwards unchanged beside the changed body. "
)
UNKNOWN = (
    "The effect on billing and on the provider's terms is unknown, so check your usage page. "
    'To change nothing, run `bili --passthrough {name}`, or set "passthrough": true in {config}.'
)


def notice(agent: Agent | None = None) -> str:
    """For one agent, or for whichever may come."""
    name, title = (agent.name, agent.title) if agent else ("AGENT", "an agent")
    billing = BILLING_BLOCK if agent is None or isinstance(agent, Claude) else ""
    return (REWRITES + billing + UNKNOWN).format(title=title, name=name, config=paths.config_file())


def say_once(agent: Agent | None = None) -> None:
    """Once for each agent, and once for the commands that serve any."""
    if agent and not agent.has_subscriptions:
        return
    with suppress(OSError):  # a closed terminal or a full disk must not stop the command, and it is said again
        stamp = paths.data_dir() / f"subscription.{agent.name if agent else 'any'}.noticed"
        if not stamp.exists():
            os.write(2, os.fsencode(f"bili: {notice(agent)} This is said only once.\n"))
            if agent and os.isatty(2):
                time.sleep(READING_SECONDS)
            stamp.touch(mode=0o600)
