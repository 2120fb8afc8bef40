"""Finds the agent in whose shell this command runs. Its conversation is the one that the user means by default."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

from bili_mitm.daemon import records, state
from launchers import AGENTS


class Enclosing(NamedTuple):
    agent: str
    ids: list[str]  # of its conversations, as the agent or bili names them; several if it serves several projects


def agent() -> Enclosing | None:
    """The nearest one, since an agent may run another, whose commands inherit the variables of both.

    An agent is either the process that has set a session variable, or one that a proxy knows as a launch.
    """
    launches = _launches()
    for parent in psutil.Process().parents():
        if found := _session_set_since(_environment_of(parent)):
            return found
        if own := [launch for launch in launches if launch.agent and launch.pid == parent.pid]:
            return Enclosing(own[0].agent, [launch.conversation for launch in own if launch.conversation])
    return _session_set_since({})  # a sandbox shows no process outside it


def _session_set_since(above: Mapping[str, str]) -> Enclosing | None:
    for kind in AGENTS.values():
        if (session := os.environ.get(kind.session_variable)) and session != above.get(kind.session_variable):
            return Enclosing(kind.name, [session])
    return None


def _environment_of(process: psutil.Process) -> Mapping[str, str]:
    try:
        return process.environ()
    except (psutil.Error, OSError):  # another user's, such as sudo
        return os.environ


def _launches() -> list[state.Launched]:
    found = []
    for record in records.running(tidy=False):  # from inside a sandbox, a live proxy looks dead
        with suppress(records.ProxyError):
            found += state.launches(record)
    return found
