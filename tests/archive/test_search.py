"""The index, and search over an archive that the engine has filled."""

import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bili_mitm.archive import Archive
from bili_mitm.config import Config
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.models import counting
from bili_mitm.ranking import search_texts
from bili_mitm.search import corpus, index
from bili_mitm.search.corpus import Filter
from bili_mitm.wires import WIRES

URL = "http://localhost/v1/chat/completions"


@pytest.fixture
def archive(tmp_path):
    with Archive(tmp_path) as archive:
        yield archive


def store(archive, texts):
    """A conversation in which the user and the assistant take turns. Returns its lineage."""
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    request = WIRES["chat"].read(URL, {}, json.dumps({"model": "m", "messages": messages}).encode())
    turn = Engine(archive, counting.Counter()).begin(WIRES["chat"], request, Origin(URL, {}, Config())).turn
    return archive.store.lineage(turn.branch.id)


def found(archive, query, lineage=None):
    return [hit.text for hit in archive.search.find(query, 5, lineage, Filter())]


def test_the_archive_and_the_library_rank_alike(archive):
    texts = [f"step {n}: the {'cache ' * (n % 3)}worker {'retried ' * (n % 4)}job{n}" for n in range(21)]
    roles = [("user", "assistant")[at % 2] for at in range(len(texts))]
    lineage = store(archive, texts)

    expected = [one.text for one in search_texts(texts, "cache retry job7", roles=roles)]

    assert found(archive, "cache retry job7", lineage) == found(archive, "cache retry job7") == expected


def test_an_old_passage_of_common_words_is_found_behind_many_newer_ones(archive, monkeypatch):
    monkeypatch.setattr(corpus, "MOST_POSTINGS", 10)
    lineage = store(archive, ["beta gamma alpha", *(f"{('alpha', 'beta', 'gamma')[n % 3]} {n}" for n in range(90))])

    assert found(archive, "alpha beta gamma", lineage)[0] == "beta gamma alpha"


def test_other_conversations_neither_show_nor_crowd_out_ones_own(archive, monkeypatch):
    monkeypatch.setattr(corpus, "MOST_POSTINGS", 10)
    store(archive, ["my heron", "Yes.", "Go on."])
    store(archive, [f"their heron{n % 2 * 's'} number {n}" for n in range(61)])
    lineage = store(archive, ["my heron", "Yes.", "Go on.", "Sure.", "More."])

    assert found(archive, "heron", lineage) == ["my heron"]
    assert found(archive, "umber", lineage) == []
    assert len(found(archive, "heron")) == 5


def test_a_large_original_is_indexed_in_several_batches(archive, monkeypatch):
    monkeypatch.setattr(index, "BATCH", 4)
    store(archive, ["".join(f"row mark{n} {'.' * 400}\n" for n in range(40))])

    assert sum(iter(archive.search.index_some, False)) >= 5
    assert all(f"mark{n} " in found(archive, f"mark{n}")[0] for n in range(40))


def test_two_processes_index_each_passage_once(archive, tmp_path):
    lineage = store(archive, ["one heron"])
    with Archive(tmp_path) as other:
        assert found(other, "heron") == found(archive, "heron", lineage) == ["one heron"]

    assert archive.search.index.size == 1


def test_removed_text_leaves_no_token_in_the_index(archive):
    lineage = store(archive, ["the password is xylophone77", "Noted.", "the weather is fine"])
    [secret] = archive.store.between(lineage, 1, 1)
    sql = archive.search.database.sql

    def in_index():
        return b"xylophone77" in b"".join(sql("SELECT block FROM passages_data").scalars())

    assert found(archive, "xylophone77") and in_index()
    archive.search.index.remove([secret.original])

    assert not in_index() and found(archive, "password") == []
    assert found(archive, "the weather") == ["the weather is fine"]


@pytest.mark.parametrize("seed", range(3))
def test_no_series_of_removals_leaves_a_token_in_the_index(archive, seed):
    draw, sql, secrets = random.Random(seed), archive.database.sql, {}
    for turn in range(12):
        texts = [f"{turn}x{number}secret{turn}x{number}x" for number in range(draw.choice([1, 3, 201]))]
        entries = archive.store.between(store(archive, texts), 1, len(texts))
        secrets |= {entry.original: text.partition("secret")[2] for entry, text in zip(entries, texts, strict=True)}
        gone = draw.sample(sorted(secrets), draw.choice([1, len(secrets) // 2, len(secrets)]))

        archive.search.index.remove(gone)

        removed = [secrets.pop(source) for source in gone]
        held = b"".join(sql("SELECT block FROM passages_data").scalars()).decode("latin-1")
        assert not [text for text in removed if f"secret{text}" in held]
        assert all(f"secret{text}" in held for text in secrets.values())


@settings(max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.text(st.characters() | st.sampled_from('"*^():- ANDOR')))
def test_any_text_is_a_valid_query(archive, query):
    lineage = store(archive, [f"needle {query}"])

    assert found(archive, f"{query} needle", lineage)
    assert archive.search.find("needle", 5, lineage, Filter(tool=f"{query}x")) == []
