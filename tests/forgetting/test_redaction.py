"""`bili forget --match`, or with a ref, removes one secret for good and keeps the conversation."""

import io
import json
import random
import re
import sys
from dataclasses import replace

import pytest

from bili_mitm.archive.denylist import PLACEHOLDER
from bili_mitm.cli.forget import forget
from bili_mitm.errors import BiliError
from bili_mitm.forgetting import secrets
from bili_mitm.simulator import Reply
from tests.clients import Anthropic, Gemini, Responses, fact
from tests.forgetting.remains import remains, sql
from tests.postgres import environment_of
from tests.scene import Bili, Scene, assert_views_only_grow, blocks_in, call, read


@pytest.fixture(scope="module")
def own_bili(tmp_path_factory):
    with Bili(tmp_path_factory.mktemp("bili")) as bili:
        yield bili


@pytest.fixture
def scene(own_bili, strict, wire, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(own_bili.proxy.data))
    for name, value in environment_of(own_bili.proxy.data).items():
        monkeypatch.setenv(name, value)
    yield Scene(own_bili, strict, wire)
    assert own_bili.stats()["problems"] == []


@pytest.fixture
def word(request):
    """Another for each test, since one that has been forgotten is never stored again."""
    return "zq" + "".join(random.Random(request.node.name).choices("bcdfghjkvwx", k=12))


def folded_text(prompt):
    return "".join(re.findall("<bili-block .*?</bili-block>", prompt.text, re.S))


def test_a_secret_goes_from_every_table_and_file_and_the_conversation_keeps_its_folds(scene, word):
    secret = f'7/é"\\{word}'
    scene.client.outputs["settings"] = json.dumps({"password": secret})
    scene.ask(f"The password is {secret}.", read("settings"), call("Read", file_path="x", password=secret))
    scene.bury()
    assert word in scene.use("search_context", query="password") and word in scene.use("decompress", blockId="m00001")
    scene.use("compress", content=[{"startId": "b1", "endId": "b1", "summary": f"Learnt {secret} for staging."}])
    scene.ask("Say it.", Reply(f"It is {secret}."))
    before = blocks_in(scene.last)

    done = scene.bili.command("forget", "--match", secret, "--yes")

    assert done.returncode == 0 and "agent's own log" in done.stdout and word not in done.stdout, done.stderr
    assert word not in remains(scene)
    scene.ask("Go on.")
    assert blocks_in(scene.last) == before and f"Learnt {PLACEHOLDER} for staging." in scene.last.text
    assert word not in folded_text(scene.last)
    assert f"The password is {PLACEHOLDER}." in scene.use("decompress", blockId="m00001")
    scene.use("search_context", query=f"is {secret}")  # a hidden round that cannot be stored as it was
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert word not in remains(scene)


@pytest.mark.parametrize("wire", [Anthropic, Gemini])  # Gemini's results are restored from the archive
def test_a_secret_in_the_live_messages_comes_back_neither_by_a_fold_a_fork_nor_a_restart(scene, word, monkeypatch):
    scene.client.outputs[".env"] = f"DB_PASSWORD={word}"
    scene.ask(f"{'Log in, and take your time about it. ' * 3:.84} with {word}", read(".env"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{word}\n".encode())))

    forget([], "-", None, agreed=True)

    assert word[:8] not in remains(scene)  # which is how a title that cuts it ends
    scene.bury()
    assert scene.last.text.count(word) <= 1 and blocks_in(scene.last)  # the opening prompt stays live
    assert word not in folded_text(scene.last)
    scene.ask("Again.", read(".env"), Reply(f"It is {word}."), client=scene.client.fork())
    scene.ask("Go on.")
    if scene.kind is Anthropic:
        scene.bili.restart()
    scene.ask("And on.")
    assert_views_only_grow(scene.prompts[-2:])
    assert blocks_in(scene.last) == blocks_in(scene.prompts[-2]) != []
    assert word[:8] not in remains(scene)


@pytest.mark.parametrize("wire", [Anthropic])
def test_a_summary_that_holds_the_secret_still_ties_a_compacted_history_to_its_archive(scene, word):
    scene.bury(f"The password is {word}.")
    side = scene.client.fork(session=False)
    side.headers["x-claude-code-request-class"] = "compaction"
    summary = f"We read fourteen files, each about herons, and then logged in to staging with {word}."
    scene.ask("Summarise.", Reply(summary), client=side)
    scene.bili.command("compact", "--instructions", f"Keep {word}.")
    assert sql(scene, f"SELECT 1 FROM orders WHERE instructions LIKE '%{word}%'")

    forget([], word, None, agreed=True)

    sql(scene, "DELETE FROM orders WHERE instructions LIKE 'Keep [forgotten].'")
    scene.client.history = []
    scene.ask(summary)
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert word not in remains(scene)


@pytest.mark.parametrize("wire", [Anthropic, Responses])
def test_a_ref_takes_a_message_and_what_the_folds_quote_of_it(scene, word):
    name = scene.kind.__name__  # what is forgotten here, thinking included, stays so for the proxy's other tests
    reads = (replace(read(f"{name}{number}.txt", 3000), thinking=f"On to {name}{number}.") for number in range(14))
    scene.ask(f"Use {word} for the files.", *reads)
    scene.use("compress", content=[{"startId": "b1", "endId": "b1", "summary": f"The files need the key {word}."}])
    scene.use("decompress", blockId="m00001")
    before = blocks_in(scene.last)

    forget([f"m00001@{scene.client.headers['x-acp-session']}"], None, None, agreed=True)

    assert word not in remains(scene)
    assert PLACEHOLDER in scene.use("decompress", blockId="m00001")
    assert blocks_in(scene.last) == before and word not in folded_text(scene.last)
    assert fact(f"{name}0.txt") in scene.use("decompress", blockId="m00003")
    forget(["m00002-m00004"], None, scene.client.headers["x-acp-session"], agreed=True)
    assert "herons" not in scene.use("decompress", blockId="m00003")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (([], None, None), "give the ids"),
        ((["abc"], "a secret", None), "give the ids"),
        ((["m00001", "abc"], None, None), "one ref"),
        (([], "a secret", "abc"), "looks in all"),
        ((["m00001"], None, ""), "cannot be empty"),
        (([], "pin", None), "at least 6"),
        (([], "forgotten", None), "cannot be removed"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, arguments, said):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    with pytest.raises(BiliError, match=said):
        forget(*arguments, agreed=True)


def test_any_text_goes_however_json_spells_it_and_nothing_else_changes():
    chance = random.Random(1)
    for _ in range(200):
        secret = "k" + "".join(chance.choices('ab1 "\\/\né<😀\ud83d', k=chance.randint(5, 13))) + "z"
        secret = secret.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        inner, outer = chance.choices([True, False], k=2)

        def item(text, inner=inner, outer=outer):
            nested = json.dumps({"key": f"({text})"}, ensure_ascii=inner)
            whole = {"role": "user", "content": [f"x {text}{text} y", nested, {f"<{text}>": 1.5}]}
            return json.dumps(whole, ensure_ascii=outer).encode(errors="backslashreplace")

        cleaner = secrets.of_text(secret)
        assert json.loads(cleaner.cleaned(item(secret))) == json.loads(item(PLACEHOLDER))
        assert cleaner.cleaned(other := item(secret[:-1])) == other
