"""Folds are decided by price, and keep what the work needs."""

from itertools import pairwise

import pytest

from bili_mitm.simulator import Reply, Simulator
from tests.clients import Anthropic, contents
from tests.scene import FOLDED, Bili, Script, assert_views_only_grow, blocks_in, call, read

ROOMY = 200_000


@pytest.fixture(scope="module")
def shared_bili(tmp_path_factory):
    with Bili(tmp_path_factory.mktemp("bili"), modelContextLimit=ROOMY) as bili:
        yield bili


@pytest.fixture
def strict(strict):
    strict.window = ROOMY
    return strict


def at_time(scene, seconds):
    scene.simulator.clock = lambda: seconds
    scene.client.headers["x-bili-replay-time"] = str(seconds)


@pytest.mark.slow_on_other_wires
def test_a_long_loop_costs_less_than_going_direct_and_never_much_more(scene):
    def costs(simulator, client):
        simulator.model.add(*(read(f"file{number}.txt", 2200) for number in range(85)))
        client.history.append(client.user("Read on."))
        return [simulator.bill.cost for _ in iter(lambda: client.step().calls, [])]

    with Simulator(Script(), window=ROOMY) as direct:
        alone = costs(direct, scene.kind(direct.url))
    folded = costs(scene.simulator, scene.client)

    assert folded[-1] < alone[-1] * 0.9
    assert all(ours < theirs * 1.08 for ours, theirs in zip(folded[20:], alone[20:], strict=True))


def test_a_change_of_model_is_a_free_moment_to_fold(scene):
    scene.bury(files=13)
    assert FOLDED not in scene.last.text
    scene.client.model += "-20270101"

    scene.ask("Go on.")

    assert FOLDED in scene.last.text


@pytest.mark.parametrize("wire", [Anthropic])
class TestAnthropicsCache:
    def test_a_later_fold_reads_the_settled_blocks_from_the_cache(self, scene):
        scene.ask("Begin.", read("a.txt"))
        scene.ask(contents("a paste that stays", 5000))
        scene.bury(files=90)

        _, second, *_ = (b for a, b in pairwise(scene.prompts) if blocks_in(a) != blocks_in(b))
        assert second.cached_tokens > 5000

    def test_after_one_pause_the_settled_blocks_outlast_the_next(self, scene):
        at_time(scene, 0)
        scene.ask("Begin.", read("a.txt"))
        scene.ask(contents("a paste that stays", 5000))
        scene.bury(files=16)
        at_time(scene, 900)
        scene.ask("I am back.")
        at_time(scene, 1800)

        scene.ask("And again.")

        assert scene.last.cached_tokens > 5000

    def test_a_provider_that_does_not_cache_gets_folds_sooner(self, scene):
        ticks = iter(range(0, 10**9, 10_000))
        scene.simulator.clock = lambda: next(ticks)

        scene.bury(files=20)

        assert FOLDED in scene.last.text

    def test_the_code_in_use_stays_in_view_as_it_now_is(self, scene):
        client = scene.client = scene.new_client(tools=("Read", "Edit"))
        code = "def settle_invoice(ledger_row):\n    return ledger_row.amount_due - ledger_row.amount_paid"
        stale = "    return ledger_row.amount_due * obsolete_rate"
        client.outputs["src/billing.py"] = "pass"
        scene.ask("Look.", read("src/billing.py"))
        edits = [("pass", stale), (stale, code)]
        scene.ask("Begin.", *(call("Edit", file_path="src/billing.py", old_string=a, new_string=b) for a, b in edits))
        scene.bury(files=14, client=client)
        at_time(scene, 10**10)
        scene.ask("Go on.", Reply("Yes."))

        notes = scene.last.text.partition("<bili-notes>")[2]
        assert f'<bili-code path="src/billing.py" ref="m00009">\n{code}\n</bili-code>' in notes and stale not in notes
        assert_views_only_grow(scene.prompts)


@pytest.mark.slow_on_other_wires
def test_with_an_api_key_each_fold_has_a_digest_that_was_read_from_the_cache(scene):
    scene.simulator.summariser = lambda _: Reply(
        f"The herons have been counted, in digest {len(scene.simulator.summaries)}."
    )

    scene.bury(files=70)

    summaries = scene.simulator.summaries
    assert len(summaries) > 1 and all(asked.cached_tokens > asked.tokens * 0.9 for asked in summaries)
    assert all(f"in digest {number}." in scene.last.text for number in range(1, len(summaries)))
    assert scene.last.text.count("<bili-digest ") >= len(blocks_in(scene.last))
    assert not any("<bili-nudge" in prompt.text or "<bili-summarize" in prompt.text for prompt in scene.prompts)
    assert_views_only_grow(scene.prompts)


@pytest.mark.parametrize("wire", [Anthropic])
def test_under_a_subscription_digests_come_by_nudge_alone(scene):
    scene.client.headers["authorization"] = "Bearer sk-ant-oat01-dummy"

    scene.bury(files=45)

    assert FOLDED in scene.last.text and any("<bili-nudge" in prompt.text for prompt in scene.prompts)
    assert not scene.simulator.summaries
