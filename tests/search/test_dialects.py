"""SQLite and PostgreSQL give the same candidates, and so the same results."""

import random

import pytest

from bili_mitm.archive import Archive, fulltext
from bili_mitm.archive.postgres import fulltext as postgres_fulltext
from bili_mitm.location import USER, Schema
from bili_mitm.ranking import words
from bili_mitm.ranking.query import Term
from bili_mitm.search import corpus
from bili_mitm.search.corpus import ArchiveCorpus, Filter
from bili_mitm.search.finder import Search
from tests.search.test_index import found, store, store_messages

WORDS = [
    *(
        "the",
        "cache",
        "cached",
        "retry",
        "maxRetries",
        "max_retries",
        "0",
        "1",
        "1/0",
        "a",
        "abc",
        "abcd",
        "NULL",
        "OR",
    ),
    *("it's", "back\\slash", "a:*", "x&y|!z", "<->", "50%", "{a,b}", '"q"', "nul\0byte", "\uffff0", "\ud800", "§read"),
    *("Ünïcode", "ＦＵＬＬ", "İstanbul", "straße", "数据库", "连接", "한국어", "𝒜𝒷", "½", "f" * 300, "é" * 300, "\n"),  # noqa: RUF001
]
TOOLS = ["Read", "mcp__files__Grep", "long" * 900]


@pytest.fixture
def archives(tmp_path, database_url):
    with Archive(tmp_path) as sqlite, Archive(Schema(database_url, USER)) as postgres:
        yield sqlite, postgres


def text(draw, most):
    return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))


def converse(draw, archives):
    """Three conversations that grow by turns, so that they share the shards. Returns the lineages in each archive."""
    histories = [[{"role": "user", "content": f"opening{n}"}] for n in range(3)]
    lineages = {}
    for step in range(18):
        history, call = histories[step % 3], f"call_{draw.getrandbits(96):x}"
        made = [{"id": call, "function": {"name": draw.choice(TOOLS), "arguments": "{}"}}]
        history.append({"role": "assistant", "content": text(draw, 12), "tool_calls": made})
        history.append({"role": "tool", "tool_call_id": call, "content": text(draw, draw.choice([5, 300]))})
        lineages[step % 3] = [store_messages(archive, history) for archive in archives]
    return list(lineages.values())


def term(draw):
    tokens = words.tokens(text(draw, 2))[: draw.choice([1, 1, 2, 3])] or ["absent"]
    if prefix := draw.random() < 0.3:
        tokens[-1] = tokens[-1][: draw.randint(1, 3)]
    return Term(tuple(tokens), prefix)


@pytest.mark.parametrize(("seed", "few_passages"), [(1, 0), pytest.param(2, 50, marks=pytest.mark.slow)])
def test_both_give_the_same_candidates_and_results(archives, monkeypatch, seed, few_passages):
    monkeypatch.setattr(fulltext, "SHARD_PASSAGES", 12)
    monkeypatch.setattr(corpus, "MOST_POSTINGS", 15)
    monkeypatch.setattr(corpus, "SCAN_SECONDS", 60)
    monkeypatch.setattr(postgres_fulltext, "FEW_PASSAGES", few_passages)
    draw, searches = random.Random(seed), [Search.of(archive) for archive in archives]
    scopes = [[None, None], *converse(draw, archives)]
    for search in searches:
        search.catch_up()
    assert archives[0].index.shards() == archives[1].index.shards() and len(archives[0].index.shards()) > 3
    matched = 0

    for _ in range(12):
        only = Filter(role=draw.choice(["", "", "tool"]), tool=draw.choice(["", "", "", *TOOLS]))
        sides = list(zip(searches, draw.choice(scopes), strict=True))
        ours, theirs = (ArchiveCorpus(s.index, s.views, only, own or (), s.catch_up(own)) for s, own in sides)
        for _ in range(12):
            terms = [term(draw) for _ in range(draw.choice([1, 1, 2]))]
            postings = ours.postings(terms)
            assert postings == theirs.postings(terms), terms
            matched += bool(postings.keys)
        for query in (text(draw, 5), draw.choice(["bcd", "tanbu", "etri"])):
            hits = [
                [(hit.address.ref, hit.offset, hit.text) for hit in s.find(query, 5, own, only)] for s, own in sides
            ]
            assert hits[0] == hits[1], query

    assert matched > 40


def test_a_phrase_is_found_after_hundreds_of_repeats_of_its_first_word(archives):
    for archive in archives:
        store(archive, ["0 " * 400 + "1", "Noted.", "1 0"])
        search = Search.of(archive)
        whole = ArchiveCorpus(search.index, search.views, Filter(), (), search.catch_up())

        assert len(whole.postings([Term(("0", "1"))]).keys) == 1


def test_a_token_is_never_read_as_syntax(archives):
    _, archive = archives
    store(archive, ["one heron"])
    Search.of(archive).catch_up()
    shares = [fulltext.Share(1, 1, None, [corpus.EVERY_KEY])]

    assert archive.index.keys(shares, [(("heron",), False)]) != {1: []}
    for token in ("it's", "a\\", "a' | '1/heron", "heron':*", "!", "%"):
        assert archive.index.keys(shares, [((token,), True)]) == {1: []}
        assert archive.index.containing(shares, token) == []


def test_round_trips_do_not_grow_with_the_number_of_messages(archives, monkeypatch):
    _, archive = archives
    monkeypatch.setattr(type(archive.index), "slice_seconds", 60)
    statements, call = [], archive.database.call
    monkeypatch.setattr(archive.database, "call", lambda work: statements.append(work) or call(work))
    search, counts = Search.of(archive), []

    for steps in (1, 2, 50):  # the first opens a shard
        messages = [{"role": "user", "content": f"Read {steps} files."}]
        for call_id in (f"call_{steps}_{n}" for n in range(steps)):
            messages.append({"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": "Read"}}]})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": f"heron {call_id}"})
        lineage = store_messages(archive, messages)
        statements.clear()
        assert sum(iter(search.index_some, False)) == 1 and found(search, "heron", lineage, tool="Read")
        counts.append(len(statements))

    assert counts[2] < counts[1] + 5
