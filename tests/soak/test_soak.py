"""The soak in small: what must hold of a conversation of any length. No test here looks at a clock."""

from itertools import pairwise

import pytest

from tests.soak.conversation import COMPACTS_AT, KILLS, Plan, soak

pytestmark = pytest.mark.slow

PLAN = Plan(tokens=3_000_000, history_bytes=450_000, tail_tokens=5000, limit_tokens=25_000, reads=4, turns_per_fact=3)


def test_a_long_conversation_stays_bounded_and_loses_nothing(tmp_path):
    record = soak(tmp_path, PLAN)
    steps = [request for request in record.requests if request["kind"] in ("step", "recall")]

    assert record.problems == [] and "Traceback" not in (tmp_path / "data" / "bili.log").read_text()
    assert steps[-1]["tokens"] >= PLAN.tokens and len(record.kills) == len(KILLS)
    assert record.asked > record.planted >= 10 and record.lost == []
    assert 'of="b1"' in record.first_block and "file_path" in record.first_block

    assert max(step["view"] for step in steps) < PLAN.limit_tokens * 1.3
    assert max(step["history"] for step in steps) * 1e6 < PLAN.history_bytes * 1.3
    assert max(step["tier"] for step in steps) >= 2

    # The last compaction is the agent's own idea.
    *told, _ = [pair for pair in pairwise(record.requests) if pair[1]["kind"] == "compaction"]
    assert len(told) >= 2
    for ending, compaction in told:
        assert ending["told"] >= COMPACTS_AT and ending["history"] * 1e6 > PLAN.history_bytes
        assert compaction["block"] and compaction["view"] < PLAN.limit_tokens * 1.3
    assert sum(request["told"] >= COMPACTS_AT for request in record.requests[:-1]) <= len(told) + 1

    # Numbering goes on across compactions and kills.
    for name in ("block", "ref"):
        numbers = [step[name] for step in steps if step[name]]
        assert numbers == sorted(numbers)
