"""The ranking, on texts in memory."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bili_mitm.ranking import search_texts
from bili_mitm.ranking.passages import Voice, split
from bili_mitm.ranking.visible import Visible

HAY = [f"Note {number}: the build of the service went on as planned, and the tests passed." for number in range(30)]
FILLER = "".join(f"line {number} of an ordinary file, with plain words in it\n" for number in range(200))


def best(texts, query, **options):
    return texts[search_texts(texts, query, **options)[0].index]


@pytest.mark.parametrize(
    ("written", "query"),
    [
        ("We bought two licences for the profiler.", "What did we buy?"),
        ("The migration is retrying forever.", "why does it retry"),
        ("raise QuotaExceededError(bucket)", "quota_exceeded"),
        ("raise QuotaExceededError(bucket)", "quotaexceedederror"),
        ("raise QuotaExceededError(bucket)", "ExceededErr"),
        ("max_retry_count = 7", "maxRetryCount"),
        ("parseHTTPHeader(line)", "http header"),
        ("load the configuration first", "configurat"),
        ("commit 9f3c2ab41d7e fixed it", "9f3c2ab"),
        ("commit 9f3c2ab41d7e fixed it", "2ab41d"),
        ("see src/billing/invoice_rows.py:212", "billing/invoice_rows.py"),
        ("it listens on 48213", "48213"),
        ("Zoë's café is closed", "ZOE cafe"),
        ("数据库的端口已经改成五四三三了", "数据库端口是多少\uff1f"),
        ("把timeout改成30秒", "timeout 多少秒"),
        ("to be or not to be", "to be or not"),
    ],
)
def test_text_is_found_by_any_kind_of_query(written, query):
    assert best([*HAY, "这个端点的数量不对", written, *HAY], query) == written


def test_a_quoted_phrase_beats_its_words():
    texts = ["pool pool connection: the connection is not in a pool, which is exhausted", "connection pool exhausted"]

    assert best([texts[0], f"{FILLER}{texts[1]}", *HAY], 'error "connection pool exhausted"').endswith(texts[1])


def test_a_line_is_told_from_others_with_the_same_words_by_their_order():
    others = [f"cache hit after {number} ms, retry lookup failed" for number in range(12)]

    assert "731" in best(["lookup failed after 731 ms, retry cache hit", *others], "lookup failed after retry cache")


@pytest.mark.parametrize(
    ("query", "role"), [("Which editor do I like?", "user"), ("the editor you liked", "assistant")]
)
def test_a_question_says_whose_words_it_wants(query, role):
    texts, roles = ["The editor Kate is liked here.", "The editor Helix is liked there."], ["user", "assistant"]

    assert roles[search_texts(texts, query, roles=roles)[0].index] == role


def test_a_question_prefers_a_conclusion_to_the_files_that_repeat_its_words():
    source = f"{FILLER}# retry the upload when the token expires\nretry_upload(token)\n{FILLER}"
    texts, roles = ["The upload is retried because its token is stale.", source, *HAY], ["assistant", *["tool"] * 31]

    assert best(texts, "Why do we retry the upload when the token expires?", roles=roles) == texts[0]
    assert best(texts, "retry upload token expires", roles=roles) == source


@pytest.mark.parametrize(("shown", "in_view"), [(5432, True), (6543, False)])
def test_a_passage_is_in_view_however_it_is_quoted_but_not_with_another_value(shown, in_view):
    text = f"{FILLER[:600]}\n{listing(5432)}"
    [passage] = split(text, range(len(text)), Voice.TOOL)
    quoted = "\n".join(f"| {line}" for line in f"{FILLER[:600]}\n{listing(shown, first_line=40)}".splitlines())
    at = text.index("staging_port")

    assert Visible(["Other words.", quoted]).holds(passage, range(at, at + 12)) == in_view


def test_the_messages_around_a_passage_count_for_it():
    texts = ["What about the gateway?", "The timeout is short.", *HAY, "The timeout is long."]

    found = [texts[one.index] for one in search_texts(texts, "gateway timeout")]

    assert found.index("The timeout is short.") < found.index("The timeout is long.")


@pytest.mark.parametrize("shift", range(0, 900, 60))
def test_a_value_comes_with_its_words_wherever_passages_are_cut(shift):
    text = f"{FILLER[: 2000 + shift]}\nthe signing key is\nkept as 77ab31\n{FILLER}"

    [found] = search_texts([text], "signing key", limit=1)

    assert "kept as 77ab31" in found.text and len(found.text) < 2000
    assert text[found.offset :].startswith(found.text)


def listing(port, first_line=1):
    lines = ["def connect():", "    host = 'db.internal'", f"    staging_port = {port}", "    return open(host)"]
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, first_line))


def test_a_file_that_was_read_again_is_shown_once():
    [found] = search_texts([listing(5432), listing(5432, first_line=9), listing(5432)], "staging_port")

    assert (found.index, found.copies) == (2, (0, 1))


def test_a_changed_value_is_shown_in_both_versions_and_the_newer_is_marked():
    found = {one.index: one.newer_than for one in search_texts([listing(5432), *HAY, listing(6543)], "staging_port")}

    assert found == {0: (), 31: (0,)}


def test_a_restated_figure_is_marked_and_another_statement_is_not():
    texts = [
        "The rate limit is 100 requests.",
        "Who set the rate limit? Ask Ann.",
        "Now the rate limit is 250 requests.",
    ]

    assert {one.index: one.newer_than for one in search_texts(texts, "rate limit")} == {0: (), 1: (), 2: (0,)}


def test_five_are_returned_by_default_and_none_where_nothing_matches():
    assert len(search_texts(HAY, "build")) == 5
    assert len(search_texts(HAY, "build", limit=12)) == 12
    assert search_texts(HAY, "zeppelin") == search_texts(HAY, "") == search_texts([], "build") == []


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(st.characters(), max_size=60), max_size=4), st.text(st.characters(), max_size=20))
def test_any_text_is_a_valid_query_and_what_is_found_is_quoted_exactly(texts, query):
    texts = [*texts, query]

    for found in search_texts(texts, query):
        assert found.text and texts[found.index][found.offset :].startswith(found.text)
