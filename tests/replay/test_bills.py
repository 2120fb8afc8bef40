"""What a replayed conversation costs, with and without bili."""

import pytest

from bili_mitm.config import Compress, Config
from bili_mitm.replay import batch
from tests.replay.logs import WRITERS, Claude, Codex
from tests.replay.test_logs import conversations


@pytest.fixture
def replay(tmp_path):
    def replay(log, **settings):
        outcome = batch.replay(log.save(tmp_path), Config(compress=Compress(**settings)), tmp_path, lambda _: None)
        assert not outcome.problems and not outcome.damage
        [run] = outcome.runs
        return run.compared

    return replay


@pytest.mark.parametrize("writer", WRITERS)
def test_a_long_conversation_costs_less_with_bili_and_alone_is_as_large_as_its_log_says(replay, writer):
    log = writer()
    for _ in range(5):
        log.turn(files=10).clock += 4000

    compared = replay(log)

    assert compared.without_bili.peak_tokens == pytest.approx(log.size, rel=0.02)
    assert compared.with_bili.peak_tokens < compared.without_bili.peak_tokens * 0.7
    assert compared.saved_share > 0.2


def test_a_short_conversation_shows_what_bilis_tools_cost(replay):
    assert -0.1 < replay(Claude().turn(files=1)).saved_share < 0


@pytest.mark.parametrize(
    ("cache", "pause", "dollars"),
    [("5m", 60, 0.045 + 0.0036), ("5m", 600, 0.045 * 2), ("1h", 600, 0.072 + 0.0036), ("1h", 4000, 0.072 * 2)],
)
def test_the_cache_lapses_on_the_logs_own_clock(replay, cache, pause, dollars):
    """Two requests of 12,000 tokens and two replies of 40, at $3 and $15 a million."""
    log = Claude()
    log.cache = cache
    log.turn(files=0).clock += pause

    assert replay(log.turn(files=0)).without_bili.dollars == pytest.approx(dollars + 0.0012, rel=0.01)


def test_the_agent_alone_compacts_near_its_window_where_the_log_gives_no_usage(replay):
    log = Codex().turn(files=30)
    log.records = [record for record in log.records if record["payload"].get("type") != "token_count"]

    alone = replay(log, model_context_limit=80_000).without_bili

    assert 65_000 < alone.peak_tokens <= 72_100
    assert alone.requests == 31 + 1


def test_a_log_that_outgrew_the_supposed_window_is_believed(replay):
    log = Claude().turn(files=20)

    assert replay(log, model_context_limit=50_000).without_bili.peak_tokens == pytest.approx(log.size, rel=0.02)


@pytest.mark.parametrize("asked", [True, False])
def test_with_bili_the_agent_compacts_only_where_the_user_asked(replay, asked):
    compared = replay(Claude().turn(files=4).compacts(asked).turn(files=1))

    assert (compared.without_bili.requests, compared.with_bili.requests) == (7 + 1, 7 + asked)


def test_a_model_with_no_price_has_a_share_but_no_dollars_until_the_config_gives_one(replay):
    log = Codex()
    log.model = "gpt-5.5-homegrown"
    log.turn(files=0)

    unknown, priced = replay(log), replay(log, input_price=1, output_price=100)

    assert unknown.with_bili.money is None and unknown.saved_dollars is None and unknown.saved_share < 0
    assert priced.without_bili.dollars == pytest.approx(0.012 + 0.004, rel=0.01)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_resumed_log_whose_usage_drops_with_no_compaction_is_billed_at_its_logged_sizes(replay, writer, tmp_path):
    log = writer().turn(files=12)
    log.size -= 29_000
    [conversation] = conversations(log.turn(files=4).save(tmp_path))

    compared = replay(log)

    assert compared.without_bili.requests == 18
    assert compared.without_bili.input_tokens == sum(step.served.input for step in conversation.steps)


def test_a_log_recorded_through_bili_is_sized_by_its_messages_and_that_is_said(tmp_path):
    log = Claude().turn(files=30)
    log.size -= 70_000

    outcome = batch.replay(log.turn(files=2).save(tmp_path), Config(), tmp_path, lambda _: None)

    assert outcome.runs[0].compared.without_bili.peak_tokens == pytest.approx(log.size + 70_000, rel=0.02)
    assert ["recorded through bili" in problem for problem in outcome.problems] == [True]


def test_the_agent_alone_compacts_by_its_own_window_where_the_models_is_larger(replay):
    log = Codex().turn(files=30, tokens=10_000)
    log.records = [record for record in log.records if record["payload"].get("type") != "token_count"]

    assert 230_000 < replay(log).without_bili.peak_tokens < 272_000 * 0.9 + 100


def test_with_bili_a_huge_history_is_compacted_as_a_launched_agents_is(tmp_path):
    path = Claude().turn(files=4).turn(files=4).turn(files=1).save(tmp_path)

    [run] = batch.replay(path, Config(max_history_bytes=80_000), tmp_path, lambda _: None).runs

    assert (run.compared.without_bili.requests, run.compared.with_bili.requests) == (12, 12 + 1)
