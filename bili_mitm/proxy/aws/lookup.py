"""Finds the secret of one access key id. It is a program of its own, as botocore reads its process's environment.

It takes a `Question` on its standard input, and writes an `Answer`.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator

import msgspec


class Question(msgspec.Struct):
    key_id: str
    export_command: str


class Answer(msgspec.Struct):
    secret: str = ""
    source: str = ""  # without a secret: where credentials with another id were found, in botocore's words
    error: str = ""  # the kind of error alone, since its text may quote a credential


def candidates(export_command: str) -> Iterator[tuple[str, str, str]]:
    """The source, id and secret of each key that the agent may have resolved."""
    from botocore.session import Session

    if export_command:
        exported = json.loads(subprocess.run(export_command, shell=True, capture_output=True, check=True).stdout)
        key = exported.get("Credentials", exported)
        yield "awsCredentialExport", key["AccessKeyId"], key["SecretAccessKey"]
        return
    # With both a profile and keys in the environment, Python's SDK takes the keys and JavaScript's the profile.
    has_both = os.environ.get("AWS_PROFILE") and os.environ.get("AWS_ACCESS_KEY_ID")
    for profile in (None, os.environ["AWS_PROFILE"]) if has_both else (None,):
        if credentials := Session(profile=profile).get_credentials():
            frozen = credentials.get_frozen_credentials()
            yield credentials.method, frozen.access_key, frozen.secret_key


def answer(question: Question) -> Answer:
    source = ""
    try:
        for source, key_id, secret in candidates(question.export_command):
            if key_id == question.key_id:
                return Answer(secret, source)
    except Exception as error:
        return Answer(error=type(error).__name__)
    return Answer(source=source)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(answer(msgspec.json.decode(sys.stdin.buffer.read(), type=Question))))
