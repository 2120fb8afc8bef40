"""Tokens and page keys hold on every proxy of a database, each of which has a machine of its own."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psycopg
import pytest

from bili_mitm import access_tokens
from bili_mitm.access_tokens.token import Token, new_text
from bili_mitm.archive import Archive, tenants
from bili_mitm.errors import BiliError
from bili_mitm.location import Schema
from bili_mitm.proxy.access import holders, mirror, page_keys
from tests import postgres
from tests.clients import Anthropic, fact
from tests.proxy.transport.running import Proxy, eventually
from tests.scene import FOLDED, WINDOW, Scene
from tests.security.tokens import as_operator, new_tokens

BALANCER = {"Host": "bili.example", "Origin": "https://bili.example", "X-Forwarded-For": "192.0.2.1"}


def start(folder, url):
    folder.mkdir(exist_ok=True)
    gateway = {"allowedHosts": ["127.0.0.1"]}
    return Proxy(folder, env={"BILI_DATABASE_URL": url}, modelContextLimit=WINDOW, gateway=gateway)


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres_installed):
    folder, url = tmp_path_factory.mktemp("site"), postgres.shared_server().new_database()
    ann, bob = new_tokens(folder, "ann", "bob", BILI_DATABASE_URL=url)
    with ExitStack() as stack:
        stack.callback(postgres.shared_server().drop_database, url)
        proxies = []
        for name in ("first", "second"):
            proxies.append(start(folder / name, url))
            stack.callback(proxies[-1].stop)
        yield SimpleNamespace(folder=folder, url=url, proxies=proxies, ann=ann, bob=bob)
    assert not any("Traceback" in proxy.output for proxy in proxies)


def call(proxy, bearer, path="health", method="GET", **options):
    with proxy.direct(headers={"Authorization": f"Bearer {bearer}", **BALANCER}) as client:
        return client.request(method, f"/__bili/{path}", **options)


def ask_page(proxy, bearer):
    return call(proxy, bearer, "page/ask/conversations", "POST", json={})


def test_a_token_holds_everywhere_from_its_first_request_until_its_revocation(site):
    with as_operator(site.folder, BILI_DATABASE_URL=site.url):
        token = access_tokens.add("cy")
        assert [call(proxy, token).status_code for proxy in site.proxies] == [200, 200]
        assert "cy" in tenants.in_database(site.url)

        access_tokens.revoke("cy")
        assert [call(proxy, token).status_code for proxy in site.proxies] == [401, 401]
        assert access_tokens.names() == ["ann", "bob"]

        Archive(Schema(site.url, "copied")).close()
        for name in ("cy", "copied"):
            with pytest.raises(BiliError, match="is taken"):
                access_tokens.add(name)
    with psycopg.connect(site.url) as connection:
        assert token not in str(connection.execute("SELECT * FROM bili.tokens").fetchall())


def test_another_token_gets_nothing_on_either_proxy_even_with_the_same_id_and_history(site, strict):
    first, second = site.proxies
    scene = Scene(SimpleNamespace(proxy=first), strict, Anthropic)
    scene.client.headers["x-bili-token"] = site.ann
    scene.ask("Begin.")
    other = scene.client.fork(session=False)
    other.headers["x-bili-token"] = site.bob
    scene.bury()

    for proxy in (second, first):
        scene.client.base = other.base = f"{proxy.url}/bili/{strict.url}"
        assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
        assert "herons" not in scene.use("search_context", other, query="keeper of file0")
        assert "There is no" in scene.use("decompress", other, blockId="b1")
        assert FOLDED not in scene.last.text

    spent = [call(first, token, "stats").json()["spending"]["conversations"] for token in (site.ann, site.bob)]
    [anns], [bobs] = ({row["id"] for row in each} for each in spent)
    page = ask_page(second, site.bob).text
    assert anns != bobs and bobs in page and anns not in page
    assert first.admin.get("/stats").json()["spending"]["conversations"] == []
    assert [call(first, site.bob, path).status_code for path in ("metrics", "launches")] in ([401, 401], [403, 401])


def test_a_ticket_works_once_among_all_proxies_and_its_key_on_each(site):
    ticket = site.proxies[0].admin.post("/page/ticket").json()["ticket"]
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda proxy: call(proxy, ticket, "page/key", "POST"), site.proxies * 3))

    assert sorted(answer.status_code for answer in answers) == [200, *[401] * 5]
    [key] = [answer.json()["key"] for answer in answers if answer.is_success]
    for proxy in site.proxies:
        assert [ask_page(proxy, bearer).status_code for bearer in (key, ticket, "x")] == [200, 401, 401]
        assert call(proxy, key, "stats").status_code == 401
    with psycopg.connect(site.url) as connection:
        assert key not in str(connection.execute("SELECT * FROM bili.page_keys").fetchall())


def test_a_page_key_holds_for_another_worker_on_sqlite_until_it_expires(tmp_path, monkeypatch):
    async def run():
        with closing(page_keys.PageKeys(tmp_path)) as one, closing(page_keys.PageKeys(tmp_path)) as another:
            key = await another.redeem(await one.issue_ticket())
            assert await one.opens_page(key)
            tomorrow = time.time() + page_keys.KEY_SECONDS
            monkeypatch.setattr(page_keys, "time", SimpleNamespace(time=lambda: tomorrow))
            assert not await one.opens_page(key)

    asyncio.run(run())


def test_neither_right_nor_wrong_tokens_cost_a_query_each(site, monkeypatch, tmp_path):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    readings, read = [], holders._by_name
    monkeypatch.setattr(holders, "_by_name", lambda database: readings.append(1) or read(database))

    async def run():
        with closing(holders.HoldersInDatabase(Schema(site.url))) as known:
            began = time.monotonic()
            for _ in range(3):
                texts = [site.ann, *(new_text(name) for name in ("ann", *map("n{}".format, range(500))))]
                assert await asyncio.gather(*map(known.holder, texts)) == ["ann", *[None] * 501]
            assert len(readings) <= 1 + (time.monotonic() - began) / mirror.PAUSE_SECONDS

    asyncio.run(run())


def test_a_token_from_a_data_folder_is_adopted_once_and_never_revived(database_url):
    with Archive(Schema(database_url)) as archive:
        table = access_tokens.TokenTable(archive.database)
        for token in (Token("ann", "a1", revoked=True), Token("ann", "a1"), Token("bob", "b2")):
            table.adopt(token)
        with pytest.raises(BiliError, match="another token has the name bob"):
            table.adopt(Token("bob", "other"))
        assert table.all() == [Token("ann", "a1", revoked=True), Token("bob", "b2")]


@pytest.mark.slow
def test_without_the_database_known_tokens_work_and_the_rest_is_a_503(tmp_path, postgres_server):
    url = postgres_server.new_database()
    [ann], unknown = new_tokens(tmp_path, "ann", BILI_DATABASE_URL=url), new_text("bob")
    with ExitStack() as stack:
        stack.callback((running := start(tmp_path / "running", url)).stop)
        assert [call(running, token).status_code for token in (ann, unknown)] == [200, 401]

        postgres_server.freeze()
        assert [call(running, token).status_code for token in (unknown, ann, new_text("ann"))] == [503, 200, 401]
        postgres_server.thaw()
        postgres_server.stop()
        stack.callback((late := start(tmp_path / "late", url)).stop)
        assert call(running, ann).status_code == 200
        refused = call(late, ann)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert call(late, "none", "stats").status_code == ask_page(late, "key").status_code == 503
        assert late.direct().get("/__bili/stats?spending=no").status_code == 200
        running.stop()
        stack.callback((running := start(tmp_path / "running", url)).stop)  # its data folder has seen the tokens
        assert running.direct().get("/__bili/stats?spending=no").status_code == 503

        postgres_server.start()
        eventually(lambda: [call(proxy, ann).status_code for proxy in (running, late)] == [200, 200])
        assert late.direct().get("/__bili/stats").status_code == 401
        with as_operator(tmp_path, BILI_DATABASE_URL=url):
            access_tokens.revoke("ann")
        assert [call(proxy, ann).status_code for proxy in (running, late)] == [401, 401]
