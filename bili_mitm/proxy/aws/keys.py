"""The AWS keys of one launch. When the agent renews its credentials, its requests name a key that is looked up anew."""

import asyncio
import math
import subprocess
import sys
import time

import msgspec
from cachetools import LRUCache

from bili_mitm.daemon.launch import AwsSetup
from bili_mitm.proxy.aws import lookup
from bili_mitm.proxy.aws.lookup import Answer, Question

LOOKUP_SECONDS = 20
RETRY_SECONDS = 60  # after a lookup that failed
REMEMBERED = 16
ONE_KEY_EACH = ("sso", "assume-role", "assume-role-with-web-identity", "custom-process", "awsCredentialExport")
SHARE_THE_KEY = (
    "Have both get the same key: use a profile with "
    "`credential_process = aws configure export-credentials --profile YOUR_PROFILE`, or a Bedrock API key"
)
NAME_THE_KEY = "Give the agent its credentials before it starts, in AWS_PROFILE or AWS_ACCESS_KEY_ID"


class CannotSign(Exception):
    """The message says why, and what to do."""


class Keys:
    def __init__(self, setup: AwsSetup) -> None:
        self.setup = setup
        self._lookups: LRUCache[str, asyncio.Task[tuple[Answer, float]]] = LRUCache(REMEMBERED)

    async def secret_of(self, key_id: str) -> str:
        """Raises CannotSign. Requests that come together share one lookup."""
        known = self._lookups.get(key_id)
        if known is None or (known.done() and known.result()[1] < time.monotonic()):
            known = self._lookups[key_id] = asyncio.create_task(asyncio.to_thread(self._look_up, key_id))
        answer, _ = await asyncio.shield(known)
        if answer.secret:
            return answer.secret
        if answer.error:
            raise CannotSign(
                f"bili could not get the agent's credentials ({answer.error}). "
                "`aws configure export-credentials` must work where the agent starts, and ask nothing"
            )
        if not answer.source:
            raise CannotSign(f"bili finds no credentials in the agent's environment. {NAME_THE_KEY}")
        fix = SHARE_THE_KEY if answer.source in ONE_KEY_EACH else NAME_THE_KEY
        raise CannotSign(f"the agent signs with another key than the one that bili finds ({answer.source}). {fix}")

    def _look_up(self, key_id: str) -> tuple[Answer, float]:
        """The answer, and until when it holds."""
        try:
            done = subprocess.run(
                [sys.executable, "-P", lookup.__file__],
                input=msgspec.json.encode(Question(key_id, self.setup.export_command)),
                capture_output=True,
                env=dict(self.setup.env),
                cwd=self.setup.folder,
                timeout=LOOKUP_SECONDS,
            )
            answer = msgspec.json.decode(done.stdout, type=Answer)
        except (OSError, ValueError, subprocess.TimeoutExpired, msgspec.DecodeError) as error:
            answer = Answer(error=type(error).__name__)
        return answer, time.monotonic() + RETRY_SECONDS if answer.error else math.inf
