"""What the page is told is what the provider got, and what the commands print."""

import json

import pytest

from bili_mitm.page import view
from bili_mitm.simulator import Reply
from tests.clients import WIRES, fact
from tests.page.browsing import ask, name_of
from tests.scene import blocks_in, call, read


def about(scene, name, /, **question):
    return ask(scene.bili.proxy, name, conversation=name_of(scene), **question)


def texts_of(pieces):
    for piece in pieces:
        parts = piece.get("parts", [piece | {"kind": ""}])
        yield from (part["text"] for part in parts if part["kind"] not in ("call", "thinking"))


@pytest.mark.parametrize("wire", WIRES)
def test_the_view_is_what_the_provider_got_with_its_hidden_rounds_and_clipped_results(scene):
    scene.bury()
    scene.use("search_context", query="keeper of file0")
    scene.ask("Read the large one.", read("large.txt", 60_000))

    scene.bili.stats()  # which waits for the reply to be stored
    *pieces, answer = about(scene, "view", start=0)["pieces"]

    assert list(texts_of([answer]))[-1] == "Done."
    rest = scene.last.text
    for text in texts_of(pieces):
        assert text in rest or text in scene.last.text.removesuffix(rest)  # the system prompt may be an item
        rest = rest.partition(text)[2] or rest
    assert [f"b{piece['number']}" for piece in pieces if piece["type"] == "block"] == blocks_in(scene.last)
    results = [part["text"] for piece in pieces for part in piece.get("parts", ()) if part["kind"] == "result"]
    quotes = ("<bili-output", "<bili-working")  # which the page shows with their blocks
    assert results == [result.text for result in scene.last.results if not result.text.startswith(quotes)]


@pytest.mark.parametrize("wire", WIRES)
def test_every_message_that_the_client_has_keeps_its_ref_among_hidden_rounds(scene):
    searching = Reply("I will look.", call("search_context", query="heron").calls)
    scene.ask("Begin.", searching, read("one.txt"), call("acp_status"), Reply("Under the bridge."))
    scene.ask("Thanks.")

    pieces = about(scene, "view", start=0)["pieces"]

    for piece in pieces:
        said = {part["text"] if part["kind"] == "text" else part["name"] for part in piece["parts"]}
        if said & {"I will look.", "Under the bridge.", "Read"}:
            assert piece["ref"]
        elif said & {"search_context", "acp_status"}:
            assert piece["ref"] is None


def test_a_long_view_has_a_gap_that_splits_no_hidden_round_wherever_it_ends(scene):
    scene.ask("Begin.", *(read(f"{number}.txt", 1) for number in range(view.NEWEST // 2 + 8)))
    for number in range(2):
        scene.ask("Look.", call("acp_status"), read(f"late{number}.txt", 1))
    whole = about(scene, "view", start=0)["pieces"]
    assert any(piece["ref"] is None for piece in whole) and all(piece["type"] == "message" for piece in whole)

    length = len(scene.client.history)
    for start in (None, *range(length - 9, length + 2)):
        pieces = about(scene, "view", start=start)["pieces"]
        [at] = [at for at, piece in enumerate(pieces) if piece["type"] == "gap"]
        gap, after = pieces[at], pieces[at + 1 :]
        assert (pieces[:at], after) == (whole[:at], whole[-len(after) :])
        assert (gap["start"], after[0]["speaker"]) == (at, "assistant")


def test_the_chart_has_each_round_as_the_provider_counted_it_and_marks_the_first_with_each_fold(scene):
    scene.bury(files=24)
    scene.use("compress", content=[{"startId": "b1", "endId": blocks_in(scene.last)[-1], "summary": "Read."}])

    samples = about(scene, "conversation")["samples"]

    assert samples["view"] == [prompt.tokens for prompt in scene.prompts]
    assert samples["cached"] == [prompt.cached_tokens for prompt in scene.prompts]
    assert samples["history"][-1] > 2 * samples["view"][-1]
    newest = [max((int(name[1:]) for name in blocks_in(prompt)), default=0) for prompt in scene.prompts]
    assert samples["block"] == [now * (now > before) for before, now in zip([0, *newest], newest, strict=False)]
    assert samples["block"][-1]


def test_the_tree_leads_down_to_every_folded_original_once_and_in_order(scene):
    scene.bury(files=24)
    scene.use("compress", content=[{"startId": "b1", "endId": blocks_in(scene.last)[-1], "summary": "Read."}])

    def below(node):
        if node["type"] == "block":
            return [leaf for child in about(scene, "block", number=node["number"])["children"] for leaf in below(child)]
        found = about(scene, "originals", first=node["first"], last=node["last"])
        rest = below(node | {"first": found["messages"][-1]["ref"] + 1}) if found["left"] else []
        return found["messages"] + rest

    roots = about(scene, "blocks")
    [root] = roots["in_view"]
    assert (root["tier"], root["has_digest"], root["gist"], roots["earlier"]) == (2, True, "Read.", [])
    assert [leaf["ref"] for leaf in below(root)] == list(range(root["first"], root["last"] + 1))


def test_blocks_from_before_the_agents_own_compaction_are_still_listed(scene):
    scene.bury()
    folded, side = blocks_in(scene.last), scene.client.fork(session=False)
    side.headers["x-claude-code-request-class"] = "compaction"
    summary = scene.ask("Summarise.", Reply("We read fourteen files, and each had a keeper. " * 9), client=side)
    scene.client.history.clear()
    scene.ask(f"{summary}\nGo on.")

    roots = about(scene, "blocks")

    assert ([f"b{block['number']}" for block in roots["earlier"]], roots["in_view"]) == (folded, [])


def test_a_hit_says_where_its_passage_is_in_the_original(scene):
    scene.ask("Begin.", read("ibis.txt", 2000))

    hit = next(hit for hit in about(scene, "search", query="keeper of ibis feeds") if hit["role"] == "tool")

    [part] = about(scene, "ref", ref=hit["ref"])["card"]["parts"]
    assert fact("ibis.txt") in hit["text"]
    assert part["text"][hit["offset"] - part["offset"] :].startswith(hit["text"])


def test_a_hit_in_what_a_fork_keeps_of_a_forgotten_conversation_opens_in_the_fork(scene):
    scene.ask("Begin.", read("egret.txt"))
    scene.ask("Another way.", client=(fork := scene.client.fork()))
    about(scene, "forget", seal=about(scene, "losses")["seal"])

    hit = ask(scene.bili.proxy, "search", query=fact("egret.txt"))[0]

    assert hit["conversation"] == name_of(scene, fork)
    [part] = ask(scene.bili.proxy, "ref", conversation=hit["conversation"], ref=hit["ref"])["card"]["parts"]
    assert fact("egret.txt") in part["text"]


def test_the_money_is_that_of_bili_stats(scene):
    scene.bury()
    spending = about(scene, "conversation")["spending"]

    printed = json.loads(scene.bili.command("stats", "--json").stdout)

    assert {"id": name_of(scene)} | spending in printed["conversations"]
    assert ask(scene.bili.proxy, "savings")["total"] == printed["total"]


def test_the_pulse_of_a_conversation_changes_only_with_it(scene):
    scene.ask("Begin.")
    pulses = [about(scene, "pulse")]
    for change in (
        lambda: scene.ask("Another.", client=scene.new_client()),
        lambda: scene.ask("Go on."),
        lambda: about(scene, "compact"),
        lambda: about(scene, "withdraw"),
    ):
        change()
        pulses.append(about(scene, "pulse"))

    ones, alls = ([pulse[name] for pulse in pulses] for name in ("one", "all"))
    assert ones[0] == ones[1] != ones[2] != ones[3] != ones[4]
    assert alls[0] != alls[1] != alls[2] != alls[3] != alls[4]


def test_forgetting_is_refused_if_more_would_go_than_was_shown(scene):
    scene.ask("Begin.")
    shown = about(scene, "losses")
    scene.ask("One more thing.")

    refused = scene.bili.proxy.admin.post(
        "/page/ask/forget", json={"conversation": name_of(scene), "seal": shown["seal"]}
    )

    assert (refused.status_code, "nothing was deleted" in refused.text) == (400, True)
    assert about(scene, "losses")["losses"][0]["deleted"] > shown["losses"][0]["deleted"]


@pytest.mark.parametrize("form", ["markdown", "json", "capsule"])
def test_half_a_character_stops_no_export(scene, form):
    scene.ask("Half \ud83d of a smile.")
    assert about(scene, "view")["pieces"][0]["parts"][0]["text"] == "Half ? of a smile."
    assert name_of(scene) in about(scene, "export", form=form, full=True)["text"]


@pytest.mark.parametrize(
    ("name", "body", "words"),
    [
        ("view", b"{", "not a question"),
        ("view", b'{"conversation": ""}', "not a question"),
        ("view", b'{"conversation": "\xff"}', "not a question"),
        ("block", b'{"conversation": "a", "number": 99999999999999999999}', "not a question"),
        ("nothing", b"{}", "not a question"),
        ("view", b'{"conversation": "%"}', "no conversation has the id"),
    ],
)
def test_a_bad_question_is_a_400_with_the_cause(own_bili, name, body, words):
    refused = own_bili.proxy.admin.post(f"/page/ask/{name}", content=body)
    assert (refused.status_code, words in refused.json()["error"]) == (400, True)
