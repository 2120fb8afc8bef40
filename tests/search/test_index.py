"""The index, and search over an archive that the engine has filled."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bili_mitm.archive import Archive, fulltext
from bili_mitm.archive.database import shrink
from bili_mitm.archive.sqlite.fulltext import broken_shards
from bili_mitm.config import Config
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.models import counting
from bili_mitm.ranking import search_texts
from bili_mitm.search import corpus
from bili_mitm.search.corpus import Filter
from bili_mitm.search.finder import Search
from bili_mitm.wires import WIRES
from tests.postgres import IN_PLACE_OF_SQLITE, archive_at

URL = "http://localhost/v1/chat/completions"


@pytest.fixture
def archive(tmp_path):
    with archive_at(tmp_path) as archive:
        yield archive


@pytest.fixture
def search(archive):
    return Search.of(archive)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(fulltext, "SHARD_PASSAGES", 8)
    monkeypatch.setattr(fulltext, "LISTED_AT_ONCE", 4)
    monkeypatch.setattr(corpus, "MOST_POSTINGS", 10)


@pytest.fixture
def one_passage_a_slice(archive, monkeypatch):
    monkeypatch.setattr(type(archive.index), "slice_seconds", 0)


def store(archive, texts):
    """A conversation in which the user and the assistant take turns. Returns its lineage."""
    return store_messages(
        archive, [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)]
    )


def store_messages(archive, messages):
    request = WIRES["chat"].read(URL, {}, json.dumps({"model": "m", "messages": messages}).encode())
    turn = Engine(archive, counting.Counter()).begin(WIRES["chat"], request, Origin(URL, {}, Config())).turn
    return archive.store.lineage(turn.branch.id)


def found(search, query, lineage=None, **only):
    return [hit.text for hit in search.find(query, 5, lineage, Filter(**only))]


def rewrite(archive, original, text):
    data = shrink(json.dumps({"role": "user", "content": text}).encode())
    with archive.writing():
        archive.database.rows("UPDATE originals SET data = ? WHERE id = ?", (data, original))
        archive.index.remove([original])


def in_file(archive):
    archive.database.rows("PRAGMA wal_checkpoint(TRUNCATE)")
    return archive.database.path.read_bytes().decode("latin-1")


def indexed_tokens(archive):
    shares = [fulltext.Share(shard, count, None, [corpus.EVERY_KEY]) for shard, count in archive.index.shards().items()]
    return set(archive.index.containing(shares, ""))


def indexed_passages(search):
    return sum(search.index.fulltext.shards().values())


def test_the_archive_and_the_library_rank_alike(archive, search):
    texts = [f"step {n}: the {'cache ' * (n % 3)}worker {'retried ' * (n % 4)}job{n}" for n in range(21)]
    roles = [("user", "assistant")[at % 2] for at in range(len(texts))]
    lineage = store(archive, texts)

    expected = [one.text for one in search_texts(texts, "cache retry job7", roles=roles)]

    assert found(search, "cache retry job7", lineage) == found(search, "cache retry job7") == expected


def test_an_old_passage_of_common_words_is_found_behind_many_newer_ones(archive, search, small_shards):
    lineage = store(archive, ["beta gamma alpha", *(f"{('alpha', 'beta', 'gamma')[n % 3]} {n}" for n in range(90))])

    assert found(search, "alpha beta gamma", lineage)[0] == "beta gamma alpha"


def test_other_conversations_neither_show_nor_crowd_out_ones_own(archive, search, small_shards):
    store(archive, ["my heron", "Yes.", "Go on."])
    store(archive, [f"their heron{n % 2 * 's'} number {n}" for n in range(61)])
    lineage = store(archive, ["my heron", "Yes.", "Go on.", "Sure.", "More."])

    assert found(search, "heron", lineage) == ["my heron"]
    assert found(search, "umber", lineage) == []
    assert len(found(search, "heron")) == 5


def test_a_large_original_is_indexed_in_slices_and_read_once(archive, search, one_passage_a_slice, monkeypatch):
    store(archive, ["".join(f"row mark{n} {'.' * 400}\n" for n in range(40))])
    reads, items = [], archive.store.items
    monkeypatch.setattr(archive.store, "items", lambda originals: reads.extend(originals) or items(originals))

    assert sum(iter(search.index_some, False)) >= 20 and len(reads) == 1
    assert all(f"mark{n} " in found(search, f"mark{n}")[0] for n in range(40))


def test_a_conversation_indexes_only_its_own_backlog(archive, search, one_passage_a_slice):
    store(archive, ["their heron " * 2000])
    lineage = store(archive, ["my heron", "Yes.", "Go on."])

    assert search.index_some(lineage) and indexed_passages(search) == 1
    assert found(search, "heron", lineage) == ["my heron"]
    assert not search.index_some(lineage) and indexed_passages(search) == 3
    assert search.index_some()


def test_two_processes_index_each_passage_once(archive, search, tmp_path, one_passage_a_slice):
    lineage = store(archive, ["".join(f"row mark{n} {'.' * 800}\n" for n in range(9))])
    with archive_at(tmp_path) as other:
        second = Search.of(other)
        while search.index_some() | second.index_some():
            pass
        assert found(second, "mark7") == found(search, "mark7", lineage) != []

    assert indexed_passages(search) == 9


def test_a_process_leaves_alone_what_another_has_taken_on_until_that_one_seems_dead(
    archive, search, tmp_path, one_passage_a_slice
):
    store(archive, ["one heron", "Yes.", "an otter"])
    assert search.index_some()
    with archive_at(tmp_path) as other:
        second = Search.of(other)
        assert not second.index_some()

        other.database.rows(f"UPDATE index_sources SET claimed = claimed - {fulltext.CLAIM_SECONDS + 1}")

        assert list(iter(second.index_some, False)) and other.index.backlog() == 0


def test_a_search_does_not_wait_for_what_another_process_has_taken_on(archive, search, tmp_path, one_passage_a_slice):
    lineage = store(archive, ["one heron", "Yes.", "an otter"])
    assert search.index_some()

    with archive_at(tmp_path) as other:
        assert found(Search.of(other), "otter", lineage) == ["an otter"]
        store(archive, ["two herons", "No.", "a stoat"])
        assert search.index_some() and found(Search.of(other), "stoat") == ["a stoat"]


def test_a_search_of_everything_ends_though_others_keep_storing(archive, search, tmp_path, monkeypatch):
    store(archive, ["one heron"])
    add, later = search.index.fulltext.add, iter(range(20))
    with archive_at(tmp_path) as other:
        monkeypatch.setattr(
            search.index.fulltext,
            "add",
            lambda additions: (add(additions), store(other, [f"otter {next(later)}"]), other.index.list_new()),
        )

        assert found(search, "heron") == ["one heron"]


def test_what_a_search_has_learned_outlasts_other_writes_but_not_a_change_to_its_own(archive, search, tmp_path):
    lineage = store(archive, ["my heron", "Yes.", "Go on."])
    learned = search.catch_up(lineage)
    with archive_at(tmp_path) as other:
        store(other, ["their otter"])
        Search.of(other).catch_up()
        assert search.catch_up(lineage) is learned

        rewrite(other, other.store.between(lineage, 1, 1)[0].original, "my stoat")

    assert found(search, "stoat", lineage) == ["my stoat"] and found(search, "heron", lineage) == []


@pytest.mark.parametrize("passage_by_passage", [False, True])
def test_a_call_id_that_is_used_again_names_the_nearest_call(archive, search, monkeypatch, passage_by_passage):
    monkeypatch.setattr(type(archive.index), "slice_seconds", 0 if passage_by_passage else 60)
    draw, messages, tools = random.Random(1), [{"role": "user", "content": "Begin."}], []
    for step in range(8):
        names = draw.choices(["Read", "Grep", "Bash"], k=draw.randint(1, 4))
        calls = [{"id": f"c{n}", "function": {"name": name, "arguments": f"[{step}]"}} for n, name in enumerate(names)]
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"mark{len(tools)}x"})
            tools.append(call["function"]["name"])
    lineage = store_messages(archive, messages)

    assert list(iter(search.index_some, False))
    assert [search.find(f"mark{n}x", 1, lineage, Filter())[0].tool for n in range(len(tools))] == tools


def test_every_result_of_a_large_parallel_batch_is_found_by_its_tool(archive, search):
    calls = [{"id": f"c{n}", "function": {"name": ("Read", "Grep")[n % 2], "arguments": "{}"}} for n in range(200)]
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": f"result mark{n}x"} for n in range(200)]
    opening = [{"role": "user", "content": "Begin."}, {"role": "assistant", "tool_calls": calls}]
    lineage = store_messages(archive, opening + results)

    for n in (0, 65, 128, 199):
        assert found(search, f"mark{n}x", lineage, tool=("Read", "Grep")[n % 2]) == [f"result mark{n}x"]
        assert found(search, f"mark{n}x", lineage, tool=("Grep", "Read")[n % 2]) == []


def test_the_newer_statement_is_known_though_the_clock_was_set_back(archive, search):
    lineage = store(archive, ["pool_size = 10", "Noted.", "pool_size = 25"])
    archive.database.rows("UPDATE entries SET time = 1000 - position")

    for within in (lineage, None):
        assert [hit.text for hit in search.find("pool_size", 5, within, Filter()) if hit.newer_than] == [
            "pool_size = 25"
        ]


@pytest.mark.parametrize("seed", range(3))
def test_no_series_of_changes_leaves_a_token_in_the_index_or_loses_another(archive, search, small_shards, seed):
    draw, secrets, removed = random.Random(seed), {}, []
    for turn in range(8):
        texts = [f"{turn}{draw.getrandbits(64):x} kept" for _ in range(draw.choice([1, 3, 9]))]
        entries = archive.store.between(store(archive, texts), 1, len(texts))
        secrets |= {entry.original: text.split()[0] for entry, text in zip(entries, texts, strict=True)}
        for _ in range(draw.choice([0, 1, 50])):
            search.index_some()

        for original in draw.sample(sorted(secrets), draw.choice([1, len(secrets) // 2])):
            rewrite(archive, original, f"masked{original}x")
            removed.append(secrets.pop(original))
            assert found(search, f"masked{original}x") == [f"masked{original}x"]

    assert all(found(search, secret) == [f"{secret} kept"] for secret in secrets.values())
    tokens = indexed_tokens(archive)
    assert tokens.isdisjoint(removed) and tokens.issuperset(secrets.values())


@pytest.mark.sqlite
def test_a_removed_token_is_gone_from_the_file(archive, search):
    lineage = store(archive, ["the password is XYLOPHONE77", "Noted.", "the weather is fine"])
    assert found(search, "xylophone77", lineage) and "xylophone77" in in_file(archive)

    rewrite(archive, archive.store.between(lineage, 1, 1)[0].original, "the password is gone")

    assert "xylophone77" not in in_file(archive)
    assert found(search, "password", lineage) == ["the password is gone"]
    assert found(search, "weather", lineage) == ["the weather is fine"]


def test_text_that_was_read_before_it_was_changed_is_not_indexed(archive, search, monkeypatch):
    [entry] = archive.store.between(store(archive, ["the password is XYLOPHONE77"]), 1, 1)
    add = search.index.fulltext.add
    with monkeypatch.context() as patch:
        patch.setattr(search.index.fulltext, "add", lambda rows: (rewrite(archive, entry.original, "gone"), add(rows)))
        search.index_some()

    assert found(search, "gone") == ["gone"] and "xylophone77" not in indexed_tokens(archive)
    assert IN_PLACE_OF_SQLITE or "xylophone77" not in in_file(archive)


@pytest.mark.sqlite
def test_search_outlasts_over_a_thousand_removals(archive, search):
    archive.database.rows("PRAGMA synchronous = OFF")
    [entry] = archive.store.between(store(archive, ["one heron"]), 1, 1)
    for _ in range(1100):
        search.index_some()
        search.index.fulltext.remove([entry.original])

    assert found(search, "heron") == ["one heron"]


@pytest.mark.sqlite
@pytest.mark.parametrize("first", ["search", "indexing", "repair"])
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE tokens_1_data SET block = x'00000000ffff01ffff' WHERE id = 10",
        "DELETE FROM tokens_1_data WHERE id > 10",
        "DELETE FROM tokens_1_config",
        "DROP TABLE tokens_1",
    ],
)
def test_a_damaged_index_is_seen_and_rebuilt(archive, search, tmp_path, damage, first):
    def broken():
        with closing(sqlite3.connect(f"{archive.database.path.as_uri()}?mode=ro", uri=True)) as connection:
            return broken_shards(connection)

    lineage = store(archive, ["one heron"])
    assert found(search, "heron") and broken() == []
    archive.database.rows(damage)
    assert broken() == [1]

    with Archive(tmp_path) as reopened:
        search = Search.of(reopened)
        if first == "indexing":
            store(reopened, ["an otter"])
            search.catch_up()
        elif first == "repair":
            search.index.fulltext.repair()
            assert broken() == []
        assert found(search, "heron", lineage) == ["one heron"]
        assert broken() == [] and not reopened.database.damaged


@pytest.mark.parametrize("damage", [b"", b"\0", shrink(b"{")], ids=["empty", "not zstd", "not JSON"])
def test_a_damaged_original_holds_up_no_other(archive, search, damage):
    lineage = store(archive, ["one heron", "Yes.", "two herons"])
    [first] = archive.store.between(lineage, 1, 1)
    archive.database.rows("UPDATE originals SET data = ? WHERE id = ?", (damage, first.original))

    assert found(search, "heron") == found(search, "heron", lineage) == ["two herons"]
    assert archive.index.backlog() == 0


def test_a_discarded_index_comes_back(archive, search, small_shards):
    lineage = store(archive, [f"heron {n}x" for n in range(21)])
    before = found(search, "heron 7x", lineage)

    assert list(search.index.fulltext.discard()) and indexed_passages(search) == 0
    assert found(search, "heron 7x", lineage) == before


@settings(max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.text(st.characters() | st.sampled_from('"*^():- ANDOR')))
def test_any_text_is_a_valid_query(archive, search, query):
    lineage = store(archive, [f"needle {query}"])

    assert found(search, f"{query} needle", lineage)
    assert search.find("needle", 5, lineage, Filter(tool=f"{query}x")) == []
