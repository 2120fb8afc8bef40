"""For whom bili signs again. For anyone else a request passes untouched, and the user is told why."""

import json
import os
import re
import uuid

import msgspec
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bili_mitm.daemon.launch import AwsSetup, Launch, Network
from bili_mitm.simulator import AwsKey, Reply
from tests.clients import HTTP, Bedrock, Refused, fact
from tests.proxy.transport.running import Proxy, eventually, scratch_environment
from tests.scene import FOLDED, Scene, call

KEY_ID, SECRET = "AKIADUMMY", "dummy/secret"
IN_ENV = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
EXPORTED = json.dumps({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET})
WITHOUT_BOTOCORE = "import sys; sys.modules['botocore'] = None\n"


class Signing(Bedrock):
    """It signs every header, as Anthropic's SDK does, and for the provider's address, as under Node's hook."""

    secret, label, unsigned = SECRET, "", ()

    def post(self):
        origin, _, provider = self.base.partition("/bili/")
        body, headers = json.dumps(self.body()), self.headers | {"accept-encoding": "gzip, compress"}
        request = AWSRequest("POST", provider + self.path(), headers, body)
        SigV4Auth(Credentials(KEY_ID, self.secret), "bedrock", "us-east-1").add_auth(request)
        self.sent = body.encode()
        url = f"{origin}/bili/{self.label}{request.url}"
        return HTTP.post(url, content=body, headers=dict(request.headers) | dict(self.unsigned, connection="close"))


@pytest.fixture
def wire(strict):
    strict.aws_keys[KEY_ID] = AwsKey(SECRET)
    return Signing


def launched(client, proxy, folder, export_command="", **variables):
    """Returns the id of the launch that the client now belongs to."""
    env = scratch_environment(folder, AWS_EC2_METADATA_DISABLED="true", **variables)
    setup = AwsSetup({name.encode(): value.encode() for name, value in env.items()}, str(folder), export_command)
    launch, launch_id = Launch("program", "", os.getpid(), Network(), aws=setup), uuid.uuid4().hex
    proxy.admin.put(f"/launches/{launch_id}", content=msgspec.json.encode(launch)).raise_for_status()
    client.label = f"~{launch_id}/"
    return launch_id


def assert_untouched(scene):
    assert scene.ask("Begin.") == "Done."
    assert scene.last.raw == scene.client.sent


def test_views_hidden_rounds_and_summary_requests_are_signed(scene, tmp_path):
    launch_id = launched(scene.client, scene.bili.proxy, tmp_path, **IN_ENV)
    scene.bury()
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert FOLDED in scene.last.text

    scene.simulator.summariser = lambda _: Reply("Goal: count herons.")
    scene.bili.command("compact", scene.client.headers["x-acp-session"])
    scene.ask("Go on.")

    assert "Goal: count herons." in scene.last.text and "x-acp-session" not in scene.last.headers
    assert scene.bili.proxy.finish(launch_id)["problems"] == []


@pytest.mark.parametrize("source", ["credential_process", "awsCredentialExport", "a profile over other keys"])
def test_credentials_are_resolved_once_and_as_the_agent_resolves_them(scene, tmp_path, source):
    (script := tmp_path / "keys.sh").write_text(f"echo >> runs; echo '{EXPORTED}'")
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[profile work]\ncredential_process = sh {script}\n")
    given = {"export_command": "sh keys.sh"} if source == "awsCredentialExport" else {"AWS_PROFILE": "work"}
    given |= IN_ENV | {"AWS_ACCESS_KEY_ID": "AKIAOTHER"} if source.endswith("keys") else {}
    launched(scene.client, scene.bili.proxy, tmp_path, **given)

    scene.ask("Begin.", call("acp_status"))
    scene.ask("Go on.")

    assert "acp_status" in scene.last.tools and (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(
    ("given", "told"),
    [
        (IN_ENV | {"AWS_ACCESS_KEY_ID": "AKIAOTHER"}, r"another key .*\(env\).*AWS_PROFILE"),
        ({"export_command": f"echo '{EXPORTED.replace(KEY_ID, 'ASIANEW')}'"}, "another key.*credential_process"),
        (IN_ENV | {"AWS_SECRET_ACCESS_KEY": "outdated"}, "do not give its request's signature"),
        ({"AWS_PROFILE": "missing"}, r"could not get .*\(ProfileNotFound\)"),
        ({}, "finds no credentials"),
    ],
)
def test_without_the_agents_own_key_a_request_passes_and_is_counted(scene, tmp_path, given, told):
    proxy = scene.bili.proxy
    launch_id = launched(scene.client, proxy, tmp_path, **given)

    assert_untouched(scene)
    assert_untouched(scene)

    eventually(lambda: proxy.admin.get(f"/launches/{launch_id}").json()["view_tokens"])
    [problem] = proxy.finish(launch_id)["problems"]
    assert re.search(told, problem)


def test_a_client_with_a_wrong_secret_is_refused_as_it_is_without_bili(scene, tmp_path):
    launched(scene.client, scene.bili.proxy, tmp_path, **IN_ENV)
    scene.client.secret = "mistyped"

    with pytest.raises(Refused, match="does not match"):
        scene.ask("Begin.")
    assert scene.simulator.rejections.pop()


def test_the_proxys_own_credentials_serve_no_one_and_a_launchs_no_tokens_holder(start_bili, strict, wire, tmp_path):
    scene = Scene(start_bili(env=IN_ENV, gateway={"allowedHosts": ["127.0.0.1"]}), strict, wire)
    assert_untouched(scene)
    assert "bili run" in scene.bili.stats()["problems"][0]

    launched(scene.client, scene.bili.proxy, tmp_path, **IN_ENV)
    token = re.search(r"bili_[\w-]{20,}", scene.bili.command("token", "add", "guest").stdout)[0]
    scene.client.unsigned = {"x-bili-token": token}
    assert_untouched(scene)


def test_without_botocore_the_user_is_told_of_the_extra(strict, wire, tmp_path):
    proxy = Proxy(tmp_path, prelude=WITHOUT_BOTOCORE)
    try:
        client = wire(f"{proxy.url}/bili/{strict.url}")
        launch_id = launched(client, proxy, tmp_path, **IN_ENV)
        assert client.ask("Begin.") == "Done." and strict.prompts[-1].raw == client.sent
        assert "`aws` extra" in proxy.finish(launch_id)["problems"][0]
    finally:
        proxy.stop()


def test_an_expired_key_is_the_clients_to_renew_and_costs_no_fold(scene, tmp_path):
    launched(scene.client, scene.bili.proxy, tmp_path, **IN_ENV)
    scene.bury()
    scene.simulator.expired.add(KEY_ID)
    with pytest.raises(Refused, match="ExpiredTokenException"):
        scene.ask("Go on.")
    assert scene.simulator.expired_requests <= 2  # no fallback was tried, though a summary request may have been

    scene.simulator.expired.clear()
    assert scene.client.go_on() == "Done." and FOLDED in scene.last.text
