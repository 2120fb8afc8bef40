"""On every wire, the model can fold under its own digests, and is asked to."""

import json
import re
from itertools import pairwise

import pytest

from bili_mitm.simulator import Call, Reply, Simulator
from tests.clients import Anthropic, contents, fact
from tests.scene import FOLDED, WINDOW, Bili, Scene, Script, assert_views_only_grow, blocks_in, call, items_of, read

NUDGE = re.compile(r'<bili-nudge start=\\"(\w+)\\" end=\\"(\w+)\\" tokens=\\"(\d+)\\">')
DIGEST = "Read the first files; the herons are all fed."


@pytest.fixture(scope="module")
def shared_bili(tmp_path_factory):
    with Bili(tmp_path_factory.mktemp("bili"), mode="model", nudgeGrowthTokens=12_000) as bili:
        yield bili


def nudge_in(prompt):
    return NUDGE.search(json.dumps(items_of(prompt)[-1]))


def compress(start, end, summary=DIGEST):
    return call("compress", content=[{"startId": start, "endId": end, "summary": summary}])


def obedient(script):
    return lambda prompt: compress(*nudge.groups()[:2]) if (nudge := nudge_in(prompt)) else script(prompt)


def foldable(scene):
    return re.search(r"Can be folded now: (\w+)-(\w+)", scene.use("acp_status")).groups()


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.slow_on_other_wires
def test_a_nudge_names_a_range_that_folds_under_the_models_digest(scene):
    scene.simulator.model = obedient(scene.script)

    assert scene.bury(files=30) == "Done."

    after_nudges = [scene.prompts[at + 1] for at, prompt in enumerate(scene.prompts) if nudge_in(prompt)]
    assert len(after_nudges) > 3
    assert all(
        "is folded into b" in prompt.results[-1].text and "<bili-nudge" not in prompt.text for prompt in after_nudges
    )
    assert scene.last.text.count('tier="1"') == len(blocks_in(scene.last))
    assert fact("file0.txt") not in scene.last.text
    assert_views_only_grow(scene.prompts)


def test_an_ignored_nudge_stays_put_and_is_not_repeated_until_the_history_has_grown(scene):
    scene.bury(files=30)

    nudged = [at for at, prompt in enumerate(scene.prompts) if nudge_in(prompt)]
    assert len(nudged) > 1 and all(later - earlier >= 4 for earlier, later in pairwise(nudged))
    assert max(prompt.tokens for prompt in scene.prompts) < WINDOW * 0.8
    assert_views_only_grow(scene.prompts)


def test_the_engine_adds_the_users_words_the_files_changed_and_the_refs(scene):
    client = scene.client = scene.new_client(tools=("Read", "Edit"))
    scene.ask("Begin.", read("a.txt", 2000))
    scene.ask("Keep port 48113.", call("Edit", file_path="src/server.py", content=""), client=client)
    scene.bury(files=5)

    start, end = foldable(scene)
    scene.ask("Tidy up.", compress(start, end))

    block = scene.last.text.partition(FOLDED)[2].partition("</bili-output>")[0]
    assert all(text in block for text in (DIGEST, "Keep port 48113.", "wrote src/server.py", f'refs="{start}-'))


@pytest.mark.parametrize(
    "sloppy",
    [
        lambda start, end: {"startId": start, "endId": end, "summary": DIGEST},
        lambda start, end: {"content": json.dumps([{"startId": start, "endId": end, "summary": DIGEST}])},
        lambda start, end: {"content": {"start_id": end, "end_id": int(start[1:]), "summary": DIGEST}},
    ],
    ids=["flat", "json-in-a-string", "reversed"],
)
def test_sloppy_arguments_are_understood(scene, sloppy):
    scene.bury(files=6)

    assert "is folded into b1" in scene.use("compress", **sloppy(*foldable(scene)))


def test_a_wrong_range_or_a_digest_that_saves_nothing_is_refused_with_the_reason(scene):
    scene.ask("Begin.", read("small.txt", 300))
    scene.bury(files=5)
    start, _ = foldable(scene)

    for asked, reason in [
        ({"startId": start, "endId": "m00999", "summary": DIGEST}, "there is no m00999"),
        ({"startId": "m00001", "endId": "m00001", "summary": DIGEST}, "never folded"),
        ({"startId": "b7", "endId": "b8", "summary": DIGEST}, "b7 is not in the view"),
        ({"startId": start, "endId": start}, "no summary"),
        ({"startId": start, "endId": start, "summary": contents("digest", 600)}, "saves nothing"),
    ]:
        answer = scene.use("compress", content=[asked])
        assert reason in answer and "Can be folded now" in answer
    assert FOLDED not in scene.last.text


def test_a_range_that_ends_inside_parallel_calls_takes_them_all(scene):
    both = [Call("Read", {"file_path": f"{name}.txt", "tokens": 900}) for name in "ab"]
    scene.ask("Begin.", Reply(calls=both))
    scene.bury(files=5)
    start, _ = foldable(scene)

    scene.ask("Tidy up.", Reply(calls=[*compress(start, start).calls, Call("Read", {"file_path": "c.txt"})]))

    assert DIGEST in scene.last.text and fact("a.txt") not in scene.last.text and fact("b.txt") not in scene.last.text


def test_blocks_distil_into_tiers_that_lead_back_to_the_originals(scene):
    for round in range(3):
        scene.bury(files=4, name=f"part{round}-")
        scene.use("compress", **compress(*foldable(scene), f"Digest {round}. {contents('x', 150)}").calls[0].arguments)
        if len(blocks := blocks_in(scene.last)) > 1:
            scene.ask("Distil.", compress(blocks[0], blocks[-1], f"Distilled {round}. {contents('x', 100)}"))
    [top] = re.findall(r'id="(b\d+)"[^>]* tier="3"', scene.last.text)

    assert "Distilled 1" in scene.use("decompress", blockId=top)
    assert contents("part0-0.txt", 3000) in scene.use("decompress", blockId=top, full=True)
    assert top in blocks_in(scene.last)


def test_a_digest_can_be_rewritten_in_place(scene):
    scene.bury(files=6)
    scene.ask("Tidy up.", compress(*foldable(scene), "A first attempt."))

    scene.ask("Say it better.", compress("b1", "b1", "A better digest, with the port: 48113."))

    block = scene.last.text.partition(f'{FOLDED}id="b1"')[2].partition("</bili-output>")[0]
    assert 'tier="1"' in block and "A better digest" in block and "A first attempt" not in block


def test_status_outlines_the_live_messages(scene):
    scene.bury(files=7)

    assert re.search(r"m\d+-m\d+ live: \d+ \| Read file1.txt", scene.use("acp_status"))


def test_engine_mode_neither_offers_compress_nor_nudges(start_bili, strict):
    scene = Scene(start_bili(mode="engine", nudgeGrowthTokens=5000), strict, Anthropic)
    scene.bury(files=20)

    assert not any("compress" in prompt.tools or "<bili-nudge" in prompt.text for prompt in scene.prompts)
    assert FOLDED in scene.last.text


def test_all_that_bili_adds_before_a_first_fold_is_under_700_tokens(scene):
    scene.bury(files=8)
    nudged = next(at for at, prompt in enumerate(scene.prompts) if nudge_in(prompt))
    with Simulator(Script(), window=WINDOW) as direct:
        direct.model.add(*(read(f"file{number}.txt", 3000) for number in range(8)))
        scene.kind(direct.url).ask("Read on.")

    assert scene.prompts[nudged].tokens - direct.prompts[nudged].tokens <= 700
