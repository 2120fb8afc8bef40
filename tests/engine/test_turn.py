"""A turn stores its layouts by compare-and-swap, and its summary request goes beside the conversation."""

import re

import pytest

from bili_mitm.archive.spending import Kind
from bili_mitm.engine import compaction_trigger, events
from bili_mitm.engine.events import DigestArrived, Finish
from bili_mitm.engine.turn import Turn
from bili_mitm.forgetting import deletion, plans
from bili_mitm.simulator import Failure, Reply
from tests.clients import Anthropic, Responses
from tests.engine.rig import DIGEST, Rig
from tests.scene import WINDOW, assert_views_only_grow, call, items_of, read

SUMMARY = "Three files were read, and the herons are well."
RANGE = {"content": [{"startId": "m00002", "endId": "m00008", "summary": SUMMARY}]}
MCP = [f"mcp__bili__{name}" for name in ("compress", "search_context", "decompress")]


@pytest.fixture
def rig(new_engine, wire):
    return Rig(new_engine(), wire, model_context_limit=WINDOW)


def until_a_digest_is_asked_for(rig):
    """Returns the turn that waits for it."""
    rig.holds_digests = True
    rig.client.history.append(rig.client.user("Read on."))
    for number in range(30):
        rig.provider.model.add(read(f"file{number}.txt", 2000))
        rig.client.step()
        if rig.held:
            return rig.held.pop()
    raise AssertionError("no digest was asked for")


def held_digests(rig, runner):
    return [digest.text for digest in rig.engine.branches.get(runner.branch.id).layout.digests]


def test_a_turn_needs_only_its_snapshot_and_events(rig):
    rig.client.history.append(rig.client.user("Begin."))
    turn = Turn(rig.begin().turn.snapshot)

    store = turn.handle()
    assert isinstance(store, events.Store) and "decompress" in store.layout.tools
    assert turn.handle(events.Stored(store.layout, store.version)).body is not None
    back = turn.handle(events.Refused(400, b"No."))
    assert turn.handle(events.Stored(back.layout, back.version)) == events.Send(None, frozenset())
    assert turn.handle(events.Accepted()) == events.Relay()
    assert "sent the original" in turn.problems[0]


def test_a_layout_that_cannot_be_stored_is_not_sent(rig):
    rig.client.history.append(rig.client.user("Begin."))
    turn = Turn(rig.begin().turn.snapshot)
    turn.handle()

    assert turn.handle(events.Failed(OSError())).body is None
    assert "could not store" in turn.problems[0]


@pytest.mark.parametrize("over_mcp", [True, False])
def test_a_compress_that_one_proxy_accepted_is_in_the_next_request_of_another(new_engine, wire, over_mcp):
    first, second = new_engine(), new_engine()
    rig = Rig(second, wire, preserve_recent_tokens=100)
    rig.client.tools += MCP * over_mcp
    rig.ask("Begin.", *(read(f"file{number}.txt", 1000) for number in range(5)))
    rig.engine = first

    if over_mcp:
        rig.ask("Tidy up.")
        first.call_tool(rig.runner.branch.id, "compress", RANGE)
    else:
        rig.ask("Tidy up.", call("compress", **RANGE))
    rig.engine = second
    rig.ask("Go on.")

    assert SUMMARY in rig.last.text and "<bili-block" in rig.last.text and not rig.problems + rig.provider.rejections


def test_a_compress_is_made_again_on_a_layout_that_another_proxy_stored_first(new_engine, wire):
    rig, other = Rig(new_engine(), wire, preserve_recent_tokens=100), new_engine()
    rig.ask("Begin.", *(read(f"file{number}.txt", 1000) for number in range(9)))
    rig.client.history.append(rig.client.user("Tidy up."))
    ours = rig.begin()
    rig.engine = other
    other.call_tool(rig.begin().branch.id, "compress", RANGE)
    later = {
        "startId": f"m{len(rig.client.history) - 8}",
        "endId": f"m{len(rig.client.history) - 3}",
        "summary": "Otters.",
    }
    rig.provider.model.add(call("compress", content=[later]))

    rig.post(ours)

    assert SUMMARY in rig.last.text and len(ours.turn.layout.blocks) == 2 and not rig.provider.rejections


@pytest.mark.parametrize("wire", [Anthropic])
def test_a_history_that_is_read_in_stretches_counts_whole_towards_the_agents_compaction(rig):
    rig.bury(files=20)
    snapshot, size = rig.runner.turn.snapshot, len(rig.body())

    assert compaction_trigger.usage_to_report(snapshot, "claude", {}, size * 9 // 10) > 0
    assert compaction_trigger.usage_to_report(snapshot, "claude", {}, size) == 0


def test_a_summary_request_is_the_view_just_sent_and_a_question_and_its_cost_is_entered(rig):
    waiting = until_a_digest_is_asked_for(rig)
    sent_tokens = waiting.tokens["sent"]

    assert rig.deliver_digest(waiting) == Finish()

    [asked] = rig.provider.summaries
    bridge = [{"role": "assistant", "content": "(continued)"}]  # Mistral takes no user message after a tool's
    assert items_of(asked)[:-1] in (items_of(rig.last), items_of(rig.last) + bridge) and asked.tools == rig.last.tools
    assert re.match(r'<bili-summarize words="\d+">', asked.said[-1]) and asked.cached_tokens > rig.last.tokens * 0.9
    assert held_digests(rig, waiting) == [DIGEST]
    [own] = [total.bill for total in rig.engine.archive.spending.totals() if total.kind is Kind.OWN]
    assert (own.requests, own.input_tokens, own.cache_read_tokens) == (1, asked.tokens, asked.cached_tokens)
    assert waiting.tokens["sent"] - sent_tokens == asked.tokens


def test_a_branch_has_one_summary_request_at_a_time_and_its_arrival_changes_no_view(rig):
    waiting = until_a_digest_is_asked_for(rig)
    rig.provider.model.add(read("a.txt"), read("b.txt"))
    rig.client.step()
    rig.client.step()
    assert not rig.held

    rig.deliver_digest(waiting)
    rig.client.go_on()

    assert_views_only_grow(rig.provider.prompts)
    assert not rig.problems + rig.provider.rejections


@pytest.mark.parametrize("wire", [Anthropic])
def test_a_subscription_sends_no_summary_request(rig):
    rig.client.headers["authorization"] = "Bearer sk-ant-oat01-dummy"

    rig.bury(files=25)

    assert "<bili-block" in rig.last.text and not rig.provider.summaries


@pytest.mark.parametrize(
    "answer", [Failure(429), Reply(DIGEST, truncated=True), Reply(""), Reply(DIGEST, read("a").calls)]
)
def test_a_summary_that_fails_is_held_as_empty_and_not_reported(rig, answer):
    rig.provider.summariser = lambda _: answer
    waiting = until_a_digest_is_asked_for(rig)

    rig.deliver_digest(waiting)

    assert held_digests(rig, waiting) == [""] and not waiting.turn.problems


@pytest.mark.parametrize("wire", [Anthropic, Responses])
def test_a_digest_that_arrives_after_a_rewind_never_reaches_the_model(rig):
    waiting = until_a_digest_is_asked_for(rig)
    del rig.client.history[1:]
    rig.provider.model.add(read("other.txt"), read("another.txt"))
    rig.client.go_on()
    rig.provider.summariser = lambda _: Reply("Another digest.")

    waiting.handle(DigestArrived(DIGEST))
    rig.bury(name="new")

    assert "<bili-block" in rig.last.text and not any(DIGEST in prompt.text for prompt in rig.provider.prompts)


@pytest.mark.parametrize("elsewhere", [True, False])
def test_a_digest_that_arrives_after_a_compress_leaves_that_in_place(rig, new_engine, elsewhere):
    waiting = until_a_digest_is_asked_for(rig)
    rig.engine = new_engine() if elsewhere else rig.engine
    rig.provider.model.add(call("compress", **RANGE))
    rig.client.go_on()
    blocks = rig.runner.turn.layout.blocks

    assert waiting.handle(DigestArrived(DIGEST)) == Finish()

    rig.client.history.append(rig.client.user("Go on."))
    assert rig.begin().turn.snapshot.layout.blocks == blocks != ()


@pytest.mark.parametrize("wire", [Anthropic])
def test_a_digest_that_arrives_after_a_forget_is_not_stored(rig, new_engine):
    waiting, archive = until_a_digest_is_asked_for(rig), new_engine().archive
    deletion.carry_out(archive, lambda: plans.forgetting(archive, {waiting.branch.conversation}))

    assert rig.deliver_digest(waiting) == Finish()

    assert archive.database.rows("SELECT count(*) FROM layouts") == [(0,)] and not waiting.turn.problems
