"""In real Chromium: the page lands where it says, and says what is so."""

import time

import pytest
from playwright.sync_api import expect

from bili_mitm.simulator import Failure, Reply
from tests.clients import Anthropic
from tests.page.browsing import ask, link, name_of, press, start_client, visit
from tests.scene import blocks_in, call, read


def search(tab, words):
    tab.keyboard.type(f"/{words}\n")
    expect(tab.get_by_role("heading", level=1)).to_have_text(f"Search: {words}")


def test_the_matched_words_are_marked_and_on_screen_wherever_they_are_in_a_long_log(tab, scene):
    lines = [f"{number:05} 😀 step went as planned" for number in range(3400)]
    wanted = {
        1500: ("kestrel failing", "the kestrel failed", ["kestrel", "failed"]),
        2080: ("连接超时", "错误是数据库连接超时了", ["连接超时"]),
        2770: ("max_retries", "set maxRetries to 9", ["maxRetries"]),
    }
    for at, (_, line, _) in wanted.items():
        lines[at] = line
    scene.client.outputs["build.log"] = "\n".join(lines)
    scene.ask("Build it.", read("build.log"))
    visit(tab, scene)

    for query, _, marked in wanted.values():
        search(tab, query)
        expect(tab.locator("article.hit").first.locator("mark")).to_have_text(marked)
        tab.locator("article.hit a").first.click()
        expect(tab.get_by_role("heading", level=1)).to_have_text("m00003")
        tab.evaluate("async () => { for (let n = 0; n < 10; n++) await new Promise(requestAnimationFrame) }")
        expect(tab.locator("mark")).to_have_text(marked)
        expect(tab.locator("mark").first).to_be_in_viewport()


def test_a_hit_in_a_digest_is_marked_and_a_blocks_refs_lead_on(tab, scene):
    scene.bury()
    summary = "The files were read in turn.\n" * 70 + "The osprey was the cause, see m00003."
    scene.use("compress", content=[{"startId": "b1", "endId": blocks_in(scene.last)[-1], "summary": summary}])
    visit(tab, scene)
    expect(tab.locator(".row:has(.caption) .label").first).to_have_text("Dialogue")

    search(tab, "osprey")
    tab.locator("article.hit", has=tab.locator(".ref", has_text="b")).get_by_role("link").click()

    expect(tab.locator("[data-kind=digest] mark")).to_have_text("osprey")
    expect(tab.locator("mark")).to_be_in_viewport()
    tab.locator(".found").get_by_role("link", name="m00003").click()
    expect(tab.get_by_role("heading", level=1)).to_have_text("m00003")
    for typed, heading in (("B1", "b1"), ("m5", "m00005"), ("b64", "Search: b64")):
        tab.keyboard.type(f"/{typed}\n")
        expect(tab.get_by_role("heading", level=1)).to_have_text(heading)


def test_an_answer_that_follows_a_search_has_its_ref(tab, scene):
    scene.ask("Where is it?", call("search_context", query="heron"), Reply("Under the bridge."))
    scene.ask("Thanks.")
    visit(tab, scene)

    places = ["m00001", "hidden round", "hidden round", "m00002", "m00003", "m00004"]
    expect(tab.locator(".row > header > :not(b)")).to_have_text(places)
    expect(tab.locator(".row", has_text="m00002")).to_contain_text("Under the bridge.")


def test_no_block_of_many_folds_is_said_to_have_left_the_view(tab, scene):
    for batch in range(4):
        scene.bury(files=12, name=f"batch{batch}-")
    visit(tab, scene, "/blocks")

    expect(tab.locator(".tag")).to_have_text(blocks_in(scene.last))
    expect(tab.locator("main")).not_to_contain_text("No longer in the view")


def test_forget_says_that_a_subagent_stays_for_a_fork(tab, scene):
    parent, helper = scene.client.headers.pop("x-acp-session"), scene.new_client(session=False)
    scene.client.headers["x-claude-code-session-id"] = parent
    helper.headers = {"x-claude-code-session-id": parent, "x-claude-code-agent-id": "a1"}
    scene.script.add(read("plan.txt"))
    scene.client.history.append(scene.client.user("Delegate it."))
    scene.client.step()
    scene.ask("Count the egrets.", client=helper)
    scene.client.go_on()
    scene.ask("Another way.", client=scene.client.fork())
    scene.ask("The first way.")
    scene.client.headers["x-acp-session"] = parent
    visit(tab, scene)
    expect(tab.locator("#list a", has_text="fork").first).to_be_visible()

    press(tab, "Forget")

    expect(tab.locator(".losses.staying")).to_contain_text("Count the egrets.")
    expect(tab.locator(".losses:not(.staying) b")).to_have_text(["Delegate it."])


def test_a_search_that_is_repeated_finds_what_has_come_since(tab, scene):
    scene.ask("Begin.")
    visit(tab, scene)
    search(tab, "avocet")
    expect(tab.locator("main")).to_contain_text("Nothing matches")

    for hits, prompt in enumerate(("An avocet waded in.", "Then a second avocet flew over the marsh."), 1):
        scene.ask(prompt)
        search(tab, "avocet")
        expect(tab.locator("article.hit")).to_have_count(hits)


def test_back_finds_the_place_in_the_results_and_loading_leaves_the_focus_alone(tab, scene):
    scene.bury(files=20)
    visit(tab, scene)
    search(tab, "keeper")
    last = tab.locator("article.hit a").last
    last.scroll_into_view_if_needed()
    held, place = [], tab.evaluate("scrollY")
    assert place > 500
    tab.route("**/ask/ref", lambda route: held.append(route))

    with tab.expect_request("**/ask/ref"):
        last.click()
    tab.keyboard.type("/half a wo")
    held.pop().continue_()

    expect(tab.locator("main .row")).to_be_visible()
    expect(tab.locator("#search input")).to_be_focused()
    expect(tab.locator("#search input")).to_have_value("half a wo")
    tab.go_back()
    expect(last).to_be_focused()
    assert tab.evaluate("scrollY") == place


def test_later_keeps_to_the_history_and_what_a_rewind_left_is_marked(tab, scene):
    scene.ask("Begin.", read("one.txt"))
    scene.ask("The wrong way.")
    del scene.client.history[-2:]
    scene.ask("The right way.")
    visit(tab, scene, "/m00004")

    tab.get_by_role("link", name="Later").click()

    expect(tab.locator(".row")).to_contain_text("The right way.")
    expect(tab.locator(".notice")).to_have_count(0)
    tab.keyboard.type("/m00005\n")
    expect(tab.locator(".row")).to_contain_text("The wrong way.")
    expect(tab.locator(".notice")).to_contain_text("No longer part of the conversation")


@pytest.mark.parametrize(("files", "words"), [(0, "had nothing to summarise"), (9, "left a trail instead")])
def test_a_compact_that_makes_no_summary_says_why(tab, scene, files, words):
    scene.bury(files=files)
    ask(scene.bili.proxy, "compact", conversation=name_of(scene))
    visit(tab, scene)

    scene.simulator.summariser = lambda _: Failure(500)
    scene.ask("Go on.")

    expect(tab.get_by_role("status")).to_contain_text(f"Compact {words}")
    press(tab, "Dismiss")
    expect(tab.get_by_role("status")).to_be_hidden()


def test_filters_narrow_the_list_the_savings_and_a_search_and_forgetting_takes_no_living_row(
    tab, start_bili, strict, tmp_path
):
    proxy, shop, tree = (bili := start_bili()).proxy, tmp_path / "shop", tmp_path / "shop-fix"
    (shared := shop / ".git/worktrees/fix").mkdir(parents=True)
    (shared / "commondir").write_text("../..")
    tree.mkdir()
    (tree / ".git").write_text(f"gitdir: {shared}")
    strict.model.add(
        Reply("Done.", headers={"x-codex-primary-used-percent": "7", "x-codex-primary-window-minutes": "300"})
    )
    places = [("codex", shop), ("claude", tree), *[("claude", "/src/site")] * 10]
    for number, (agent, project) in enumerate(places):
        start_client(proxy, strict, Anthropic, agent=agent, project=str(project)).ask(f"Plover {number}, {agent}.")
    bili.stats()
    for row in ask(proxy, "conversations")[:4]:
        ask(proxy, "forget", conversation=row["id"], seal=ask(proxy, "losses", conversation=row["id"])["seal"])
    tab.goto(link(proxy))
    recent = tab.locator("tbody a")
    expect(recent).to_have_count(8)
    expect(tab.locator("#list h2")).to_have_text(["site", "shop"])
    expect(tab.locator(".tile", has_text="ChatGPT, 5-hour quota")).to_contain_text("7% used")

    tab.get_by_label("Project", exact=True).select_option(label="shop")
    expect(recent).to_have_text(["Plover 1, claude.", "Plover 0, codex."])
    expect(tab.locator("#list a").first).to_contain_text("shop-fix")
    tab.get_by_label("Agent", exact=True).select_option("codex")
    expect(tab.locator("#list .name")).to_have_text(["Plover 0, codex."])
    tab.locator("main").focus()
    search(tab, "plover")
    expect(tab.locator("article.hit .text")).to_have_text(["Plover 0, codex."])
    tab.get_by_label("From").fill(tomorrow := time.strftime("%Y-%m-%d", time.localtime(time.time() + 90_000)))
    expect(tab.locator("main")).to_contain_text("Nothing matches")

    printed = bili.command("stats", "--project", str(tree), "--agent", "codex", "--since", "1d").stdout
    assert "Plover 0" in printed and "Plover 1" not in printed
    assert "No usage matches" in bili.command("stats", "--since", tomorrow).stdout
