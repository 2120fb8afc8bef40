"""The simulator's checks of AWS's signatures and checksums, against botocore."""

import json

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bili_mitm.simulator import AwsKey, Reply, Simulator, eventstream
from tests.clients import HTTP, Bedrock


def test_only_the_very_request_that_a_live_key_signed_is_taken():
    with Simulator(lambda _: Reply("Hello.")) as simulator:
        simulator.aws_keys["ASIADUMMY"] = AwsKey("secret", "token")
        client = Bedrock(simulator.url)
        client.model, client.history = "anthropic.claude-haiku-4-5-v1:0", [client.user("Hi.")]
        url, body = f"{client.base}{client.path()}?b=2&a=1", json.dumps(client.body())

        def status(*, secret="secret", token="token", to=url, content=body, **changed):
            request = AWSRequest("POST", url, {"x-note": "two  words"}, body)
            SigV4Auth(Credentials("ASIADUMMY", secret, token), "bedrock", "us-east-1").add_auth(request)
            return HTTP.post(to, content=content, headers=dict(request.headers) | changed).status_code

        assert status() == 200
        changes = [{"secret": "other"}, {"token": None}, {"to": f"{url}0"}, {"content": f"{body} "}, {"x-note": "one"}]
        assert [status(**change) for change in changes] == [403] * len(changes)
        simulator.expired.add("ASIADUMMY")
        assert (status(), simulator.expired_requests) == (403, 1)


def test_any_changed_byte_fails_a_checksum():
    message = eventstream.message("chunk", {"bytes": "e30="})
    assert [payload["bytes"] for _, payload in eventstream.messages(message * 2)] == ["e30="] * 2
    for at in range(len(message)):
        with pytest.raises(ValueError):
            list(eventstream.messages(message[:at] + bytes([message[at] ^ 1]) + message[at + 1 :]))
