"""Only the browser that `bili ui` let in, or a token's holder, gets anything but the page's own files."""

import json

import pytest

from bili_mitm.page.questions import QUESTIONS
from tests.daemon.machine import Machine
from tests.page.browsing import link
from tests.proxy.transport.running import Proxy


def bearing(secret):
    return {"Authorization": f"Bearer {secret}"}


def redeem(client, address):
    return client.post("/__bili/page/key", headers=bearing(address.partition("ticket=")[2]))


@pytest.fixture
def client(own_bili):
    with own_bili.proxy.direct() as client:
        yield client


@pytest.fixture
def key(own_bili, client):
    return redeem(client, link(own_bili.proxy)).json()["key"]


def test_even_on_loopback_no_question_is_answered_without_the_key(own_bili, client):
    ticket = link(own_bili.proxy).partition("ticket=")[2]
    for headers in ({}, bearing("wrong"), bearing(ticket), {"x-bili-tenant": "ann"}):
        paths = ["ticket", *(f"ask/{name}" for name in QUESTIONS)]
        assert {client.post(f"/__bili/page/{path}", json={}, headers=headers).status_code for path in paths} == {401}


def test_a_ticket_works_once_and_its_key_opens_only_the_page(own_bili, client):
    address = link(own_bili.proxy)
    first, second = redeem(client, address), redeem(client, address)
    assert (second.status_code, "set-cookie" in first.headers) == (401, False)

    client.headers.update(bearing(key := first.json()["key"]))
    assert client.post("/__bili/page/ask/conversations", json={}).status_code == 200
    for route in ("GET /launches", "POST /tool", "POST /page/ticket", "POST /page/key"):
        method, path = route.split()
        assert client.request(method, f"/__bili{path}").status_code == 401
    assert not any(key.encode() in file.read_bytes() for file in own_bili.folder.rglob("*") if file.is_file())


def test_a_ticket_lapses(tmp_path):
    proxy = Proxy(tmp_path, prelude="from bili_mitm.proxy.access import page_keys; page_keys.TICKET_SECONDS = -1\n")
    try:
        assert "too old" in redeem(proxy.direct(), link(proxy)).json()["error"]
    finally:
        proxy.stop()


@pytest.mark.parametrize(
    "header",
    ["Origin: https://page.test", "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site", "Host: page.test"],
)
def test_another_page_is_refused_even_with_the_key(client, key, header):
    client.headers.update([header.split(": "), *bearing(key).items()])
    assert client.post("/__bili/page/ask/conversations", json={}).status_code == 403
    assert client.get("/__bili/").status_code == 403


def test_a_link_from_another_site_opens_the_page_and_nothing_else(client):
    client.headers.update({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"})
    assert client.get("/__bili/").status_code == 200
    assert client.get("/__bili/health").status_code == 403
    assert client.get("/__bili/", headers={"Sec-Fetch-Dest": "iframe"}).status_code == 403
    assert client.get("/__bili/", headers={"Host": "page.test"}).status_code == 403


@pytest.mark.parametrize(
    "header", ["Sec-Fetch-Dest: document", "Sec-Fetch-Dest: script", "Upgrade-Insecure-Requests: 1"]
)
def test_a_browser_gets_no_other_sites_page_under_the_proxys_origin(client, strict, header):
    address = f"/bili/{strict.url}/page.html"
    assert client.get(address, headers=[header.split(": ")]).status_code == 403
    assert client.get(address, headers={"Sec-Fetch-Dest": "empty", "Sec-Fetch-Mode": "cors"}).status_code == 404


def test_the_files_come_with_the_policy_and_no_others_are_served(client):
    for path in ("/__bili/", "/__bili/static/app.js"):
        policy = client.get(path).raise_for_status().headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"} <= set(policy.split("; "))
    assert client.get("/__bili/static/missing.js").status_code == 404
    assert client.get("/__bili/static/..%2Fview.py").status_code == 401


def test_bili_ui_starts_one_proxy_and_opens_a_browser_or_prints_a_link(tmp_path):
    def ui(*arguments, **env):
        run = machine.start("ui", *arguments, env=env)
        return (*run.communicate(timeout=60), run.returncode)

    with Machine(tmp_path) as machine:
        for name in ("browser", "lynx"):
            machine.install(name, f'echo "$@" > "$HOME/{name}.opened"')
        said, _, _ = ui(BROWSER="browser")
        printed, advice, _ = ui(SSH_CONNECTION="somewhere", TERM="xterm")
        as_json = json.loads(ui("--json", BROWSER="lynx")[0])["url"]
        _, unknown, status = ui("0123", BROWSER="lynx")

        [proxy] = machine.proxies()
        opened = (tmp_path / "browser.opened").read_text()
        assert f"{proxy.url}/__bili/ " in said and "ticket" not in said
        assert all(address.startswith(f"{proxy.url}/__bili/#/?ticket=") for address in (opened, printed, as_json))
        assert len({opened.strip(), printed.strip(), as_json}) == 3 and proxy.secret not in opened
        assert f"-L {proxy.port}:127.0.0.1:{proxy.port}" in advice
        assert (status, "no conversation has the id" in unknown) == (1, True)
        assert not (tmp_path / "lynx.opened").exists()
