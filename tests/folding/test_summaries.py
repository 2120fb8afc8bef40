"""A digest is asked for before its fold, and reaches the view only with a fold."""

from dataclasses import replace

import pytest

from bili_mitm.folding import summaries
from tests.folding.story import Story

DIGEST = "Findings: the lock is taken too late, in round {}.\nOpen: mend round {}."


def ask(story, ends_turn=False, **context):
    return summaries.wanted(story.shape, story.budget, story.context(**context), ends_turn=ends_turn)


def until_asked(story):
    for _ in range(100):
        story.work()
        assert not story.plan()
        if request := ask(story):
            return request
    raise AssertionError("never asked")


def test_a_fold_waits_for_its_digest_and_then_takes_it():
    story = Story()
    request = until_asked(story)
    story.work()
    assert not story.plan()

    story.layout = summaries.answered(story.layout, request, DIGEST.format(1, 1))
    assert "too late" not in story.folded and not ask(story)
    story.work()

    assert story.plan()
    assert "the lock is taken too late" in story.folded and "too late" not in story.in_the_users_role
    assert story.layout.blocks[-1].newest_ref == request.seen and not story.layout.digests


@pytest.mark.parametrize("answer", ["", "OK.", "words " * 30_000, None], ids=["failed", "curt", "endless", "late"])
def test_without_a_digest_the_trail_stands_in(answer):
    story = Story()
    story.answer("It fails because the lock is taken too late.")
    request = until_asked(story)
    if answer is not None:
        story.layout = summaries.answered(story.layout, request, answer)

    assert any(story.work() or story.plan() for _ in range(1 if answer is not None else 40))
    assert "because the lock" in story.folded and "<bili-digest" not in story.folded


def test_a_digest_that_comes_after_its_fold_waits_for_the_next():
    story = Story()
    request = until_asked(story)
    story.work()
    assert story.plan(cold=True)

    story.layout = summaries.answered(story.layout, request, DIGEST.format(1, 1))
    story.work()

    assert not story.plan()
    story.layout = summaries.answered(story.layout, until_asked(story), DIGEST.format(2, 2))
    assert "in round 1." in story.fold() and "in round 2." in story.folded


def test_a_rewound_history_gets_no_digest_that_saw_more():
    story = Story()
    request = until_asked(story)
    held = summaries.answered(story.layout, request, DIGEST.format(1, 1))

    assert held.up_to(request.seen).digests and not held.up_to(request.seen - 1).digests


def test_the_model_distils_its_digests_and_only_the_newest_open_work_shows():
    story, distilled = Story(), []
    for number in range(14):
        request = until_asked(story)
        distilled += [number] * bool(request.replaces)
        story.layout = summaries.answered(
            story.layout, request, "More was done. " * 150 + "\n" + DIGEST.format(number, number)
        )
        story.work()
        assert story.plan()

    assert len(distilled) > 1 and story.layout.blocks[0].tier > 2
    assert [number for number in range(14) if f"in round {number}." in story.folded] == list(range(distilled[-1], 14))
    assert story.folded.count("mend round") == 1 and "mend round 13." in story.layout.working_set


def test_none_is_asked_for_in_engine_mode_or_where_bili_may_send_no_request():
    story, engine = Story(), Story(mode="engine")
    until_asked(story)
    engine.work(60)

    assert not ask(engine) and not ask(story, summarises=False) and not ask(story, summarises_in_loop=False)


def test_where_bili_may_send_no_request_a_nudge_comes_one_step_before_the_fold():
    story, context = Story(), {"summarises": False, "compress_call": "compress(…)"}
    while not story.layout.asides:
        story.work()
        assert not story.plan(**context)

    story.work()

    assert story.plan(**context)


def test_a_view_is_folded_before_it_bears_a_surcharge_for_long():
    story = Story(mode="engine")
    story.budget = replace(story.budget, read_price=0.001, surcharge_above=50_000, surcharge=5)
    sizes = [story.work() or story.plan() or story.shape.size for _ in range(60)]

    assert max(sizes) <= 50_000
