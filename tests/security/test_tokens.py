"""Beyond loopback every request needs a token, and each token has an archive of its own."""

import json
import socket
import subprocess
import sys
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace

import pytest

from bili_mitm.simulator import Reply
from tests.clients import Anthropic, Refused, fact
from tests.proxy.transport.running import Proxy, read_head, scratch_environment
from tests.scene import FOLDED, WINDOW, Scene, command, read

# The tests open no port on a real network, so this proxy takes 127.0.0.1 for one.
AS_FOREIGN = "from bili_mitm.proxy.addresses import OwnAddress; OwnAddress.is_loopback = False\n"
IN_NAMESPACE = """
import json, pathlib, sys
from tests.proxy.transport.running import Proxy
proxy = Proxy(pathlib.Path(sys.argv[1]), host="0.0.0.0")
try:
    urls = [f"http://{host}:{proxy.port}/__bili/health" for host in ("10.9.8.7", "127.0.0.1")]
    offers = [{}, {"x-bili-token": sys.argv[2]}]
    print(json.dumps([[proxy.direct().get(url, headers=offer).status_code for offer in offers] for url in urls]))
finally:
    proxy.stop()
"""


def new_token(folder, name):
    return command(folder, "token", "add", name).stdout.strip()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    tokens = {name: new_token(folder, name) for name in ("ann", "bob")}
    proxy = Proxy(folder, prelude=AS_FOREIGN, modelContextLimit=WINDOW, gateway={"allowedHosts": ["127.0.0.1"]})
    yield SimpleNamespace(proxy=proxy, folder=folder, **tokens)
    proxy.stop()
    written = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert not any(token.encode() in written for token in tokens.values())
    assert "Traceback" not in proxy.output


@pytest.fixture
def scene(shared, strict, wire):
    scene = Scene(shared, strict, wire)
    scene.client.headers["x-bili-token"] = shared.ann
    return scene


@pytest.mark.sqlite  # the namespace has no way to the database
def test_on_a_real_address_nobody_gets_in_without_a_token_not_even_over_loopback(tmp_path):
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && ip addr add 10.9.8.7 dev lo && exec "$@"', "-"]
    if sys.platform != "linux" or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    program = [sys.executable, "-c", IN_NAMESPACE, tmp_path, new_token(tmp_path, "ann")]

    env, root = scratch_environment(tmp_path), Path(__file__).parents[2]
    run = subprocess.run([*isolated, *program], env=env, cwd=root, capture_output=True, text=True)

    assert json.loads(run.stdout) == [[401, 200], [401, 200]], run.stderr


@pytest.mark.parametrize("token", ["", "bili_ann_" + "0" * 48, "bili_../ann_", "bili_", "é"])
def test_no_route_is_open_without_a_valid_token(shared, strict, token):
    proxy, label = shared.proxy, f"~{token.replace('/', '%2f')}/" if token else ""
    with proxy.direct(headers={"x-bili-token": token.encode(), "Authorization": f"Bearer x{token}".encode()}) as client:
        for path in ("/", "/__bili/health", "/__bili/stats", "/__bili/tool", f"/bili/{label}{strict.url}/v1/messages"):
            assert client.post(path, json={}).status_code == 401
    with proxy.client(token.replace("/", "%2f")) as client:
        assert client.post(f"{strict.url}/v1/messages", json={}).status_code == 407
    with proxy.socket() as connection:
        connection.sendall(f"CONNECT {strict.url.removeprefix('http://')} HTTP/1.1\r\n\r\n".encode())
        assert read_head(connection).startswith("HTTP/1.1 407")
    assert strict.prompts == []


def test_a_token_works_in_the_path_a_header_or_the_proxy_url_and_goes_no_further(shared):
    with socket.create_server(("127.0.0.1", 0)) as origin:
        host = f"127.0.0.1:{origin.getsockname()[1]}"
        basic = b64encode(f"bili:{shared.ann}".encode()).decode()
        for opening in (
            f"GET /bili/~{shared.ann}/http://{host}/ HTTP/1.1\r\nHost: bili.example",
            f"GET /bili/http://{host}/ HTTP/1.1\r\nHost: bili.example\r\nx-bili-token: {shared.ann}",
            f"GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\nProxy-Authorization: Basic {basic}",
        ):
            with shared.proxy.socket() as connection:
                connection.sendall(f"{opening}\r\n\r\n".encode())
                origin.settimeout(connection.gettimeout())
                with origin.accept()[0] as arrived:
                    assert read_head(arrived) == f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"


def test_a_token_opens_neither_the_launches_nor_the_way_for_a_web_page(shared):
    with shared.proxy.direct(headers={"Authorization": f"Bearer {shared.ann}", "x-bili-tenant": ""}) as client:
        assert client.get("/__bili/launches").status_code == 401
        assert client.get("/__bili/stats", headers={"Origin": "https://page.test"}).status_code == 403
    assert "is running at" in command(shared.folder, "status").stdout


def test_another_token_gets_nothing_even_with_the_same_id_and_history(shared, scene):
    scene.ask("Begin.")
    other = scene.client.fork(session=False)
    other.headers["x-bili-token"] = shared.bob
    scene.bury()
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")

    assert "herons" not in scene.use("search_context", other, query="keeper of file0")
    assert "There is no" in scene.use("decompress", other, blockId="b1")
    assert FOLDED not in scene.last.text

    def admin(token):
        return shared.proxy.direct(headers={"Authorization": f"Bearer {token}"})

    asked = {"name": "search_context", "arguments": {"query": "keeper of file0"}}
    asked["meta"] = {"threadId": other.headers["x-acp-session"]}
    assert "herons" in admin(shared.ann).post("/__bili/tool", json=asked).text
    assert "herons" not in admin(shared.bob).post("/__bili/tool", json=asked).text
    stats = [client.get("/__bili/stats").json() for client in (admin(shared.ann), admin(shared.bob))]
    ann, bob = ({row["id"] for row in each["spending"]["conversations"]} for each in stats)
    assert ann and bob and not ann & bob
    assert (stats[1]["folds"], shared.proxy.admin.get("/stats").json()["requests"]) == (0, 0)
    assert "No conversations" in command(shared.folder, "sessions").stdout


@pytest.mark.parametrize("wire", [Anthropic])
def test_a_tokens_project_is_not_looked_up_on_the_proxys_machine(shared, scene, tmp_path):
    (link := tmp_path / "link").symlink_to(shared.folder)
    scene.client.headers["x-bili-project"] = str(link)
    scene.ask("Begin.")

    def listed(project):
        with shared.proxy.direct(headers={"Authorization": f"Bearer {shared.ann}"}) as page:
            found = page.post("/__bili/page/ask/conversations", json={"project": str(project)}).json()
        return [conversation["repository"] for conversation in found]

    assert listed(link) == [str(link)]
    assert listed(link / "../link") == listed(shared.folder) == []
    assert "Begin." in command(shared.folder, "sessions", "--project", str(link), BILI_TENANT="ann").stdout
    assert "not on this machine" in command(shared.folder, "memory", "on", BILI_TENANT="ann").stderr


def test_a_summary_hands_its_archive_on_only_under_the_same_token(shared, scene):
    summary = "The work so far: one file was read, and nothing in it needed a change."
    scene.ask("Begin.", read("handed.txt"))
    side = scene.client.fork(session=False)
    side.headers["x-claude-code-request-class"] = "compaction"
    scene.ask("Summarise.", Reply(f"<summary>{summary}</summary>"), client=side)

    for token, inherits in ((shared.bob, False), (shared.ann, True)):
        scene.client.history, scene.client.headers["x-bili-token"] = [], token
        scene.ask(summary)
        assert (fact("handed.txt") in scene.use("search_context", query="keeper of handed")) is inherits


def test_a_revoked_token_is_refused_at_once_and_its_name_is_not_given_out_again(shared, scene):
    scene.client.headers["x-bili-token"] = new_token(shared.folder, "cy")
    scene.ask("Begin.")

    assert "Revoked" in command(shared.folder, "token", "revoke", "cy").stdout

    with pytest.raises(Refused, match="401"):
        scene.ask("Go on.")
    assert "is taken" in command(shared.folder, "token", "add", "cy").stderr
    assert "small letters" in command(shared.folder, "token", "add", "../cy").stderr
    assert [line.split()[0] for line in command(shared.folder, "token", "list").stdout.splitlines()] == ["ann", "bob"]
