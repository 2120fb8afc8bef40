"""The page in real Chromium, on the real proxy."""

import re

import pytest
from playwright.sync_api import expect

from bili_mitm.simulator import Reply
from tests.clients import Anthropic, fact
from tests.page.browsing import link, name_of, press, start_client, visit
from tests.proxy.transport.running import Proxy
from tests.scene import Scene, blocks_in, call, command, read
from tests.security.test_tokens import AS_FOREIGN, new_token

pytestmark = pytest.mark.slow

MARKUP = '<img src="http://127.0.0.1:1/" onerror="document.title=1"><script>document.title=1</script>&amp;'


def printed_outcome(scene):
    """What `bili stats` says, in the words of the page's tile."""
    found = re.search(rf"{name_of(scene)}.* (saved|lost) (\S+ \(\S+\))", scene.bili.command("stats").stdout)
    return f"{found[1].capitalize()}, estimate*{found[2]}"


def test_a_new_user_is_told_how_to_start_and_sees_conversations_arrive_by_project_and_agent(tab, start_bili, strict):
    proxy = start_bili().proxy
    tab.goto(link(proxy))
    expect(tab.locator("main")).to_contain_text("No usage yet")
    assert tab.url == f"{proxy.url}/__bili/#/"

    for project, agent in (("/src/shop", "codex"), ("/src/site", "claude"), ("/src/shop", "claude")):
        start_client(proxy, strict, Anthropic, agent=agent, project=project).ask(f"{agent} in {project}")

    rows = ["shop", "claude", "claude in /src/shop", "codex", "codex in /src/shop"]
    rows += ["site", "claude", "claude in /src/site"]
    expect(tab.locator("#list :is(h2, h3, .name)")).to_have_text(rows)
    tab.get_by_label("Filter the conversations").fill("SHOP codex")
    expect(tab.locator("#list .name")).to_have_text(["codex in /src/shop"])


def test_a_conversation_follows_its_folds_and_its_money_and_keeps_what_the_user_opened(tab, scene):
    scene.ask("Begin. " + "Mind the details. " * 200, call("acp_status"))
    visit(tab, scene)
    expect(tab.locator("[data-tone=lost]")).to_contain_text(printed_outcome(scene))
    expect(tab.locator(".lead")).to_contain_text(re.compile(r"system prompt and tools \(about \d+K? tokens\)"))
    press(tab, "Show all")

    scene.bury(files=24)

    expect(tab.locator(".readout")).to_contain_text(f"of {len(scene.prompts)} ")
    expect(tab.locator(".row:has(.caption) .ref")).to_have_text(blocks_in(scene.last))
    expect(tab.locator(".tiles")).to_contain_text(printed_outcome(scene))
    expect(tab.locator(".row").first.get_by_role("button")).to_have_text("Show less")
    assert tab.locator("path.folds").get_attribute("d").count("z") >= 2


def test_the_keyboard_alone_leads_from_the_list_through_the_chart_and_a_block_to_an_original(tab, scene):
    scene.bury("Count the herons.")
    name_of(scene)
    tab.goto(link(scene.bili.proxy))
    expect(tab.locator("#list")).to_contain_text("Count the herons.")

    tab.keyboard.type("fcount the herons\n")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Count the herons.")
    for key in ("Escape", "Tab", "Tab", "Tab", "Tab", "Tab", "Home", "ArrowDown"):
        tab.keyboard.press(key)
    expect(tab.get_by_role("slider")).to_have_attribute("aria-valuetext", re.compile("folded into b1$"))
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("heading", level=1)).to_have_text("b1")
    for key in ("Tab", "Tab", "Enter"):
        tab.keyboard.press(key)

    expect(tab.locator("details .row").first).to_contain_text("file0.txt")


def test_a_block_opens_down_to_its_originals_and_going_back_finds_it_open(tab, scene):
    scene.bury()
    visit(tab, scene, "/blocks")

    tab.locator("summary", has_text="b1").click()
    tab.locator("summary", has_text="Originals").click()
    (original := tab.locator(".row > header a", has_text="m00003")).click()

    expect(tab.locator("main")).to_contain_text("Folded into b1")
    expect(tab.locator("main")).to_contain_text(fact("file0.txt"))
    tab.go_back()
    expect(original).to_be_in_viewport()


def test_the_gap_in_a_long_view_opens(tab, scene):
    scene.ask("Begin.", *(read(f"{number}.txt", 1) for number in range(45)))
    visit(tab, scene)
    expect(tab.get_by_role("link", name="m00010")).to_have_count(0)

    press(tab, "more messages in the view")

    expect(tab.locator(".row")).to_have_count(len(scene.client.history))


def test_a_search_leads_to_its_passage_in_a_huge_original_by_a_link_that_survives_a_reload(tab, scene):
    filler = "an ordinary 😀 line of the log\n" * 5000
    scene.client.outputs["build.log"] = f"{filler}the kestrel failed\n{filler}"
    scene.ask("Build it.", read("build.log"))
    visit(tab, scene)

    tab.keyboard.type("/kestrel\n")
    passage = tab.locator("article.hit .text").first.text_content()
    tab.locator("article.hit a").first.click()
    expect(tab.get_by_role("heading", level=1)).to_have_text("m00003")
    tab.reload()

    expect(tab.locator("mark").first).to_be_in_viewport()
    assert "".join(tab.locator(".found").all_text_contents()).strip() == passage.strip()
    assert tab.locator(".text").text_content() == scene.client.outputs["build.log"]
    tab.keyboard.type("/zzyzx\n")
    expect(tab.locator("main")).to_contain_text("Nothing matches")


def test_whatever_a_conversation_holds_is_shown_as_text(tab, scene):
    scene.client = start_client(scene.bili.proxy, scene.simulator, Anthropic, agent=MARKUP, project=f"/a/{MARKUP}")
    scene.client.model, scene.client.tools = f"{MARKUP}/claude-next", ["Read", "b"]
    scene.client.outputs["x"] = f"{MARKUP}\u202e\x1b"
    scene.ask(MARKUP, read("x"), Reply(MARKUP))
    scene.bury(MARKUP)
    name, is_inert = name_of(scene), tab.locator("#panes :is(img, script), dialog :is(img, script)")
    visit(tab, scene)

    for place in (f"/c/{name}", f"/c/{name}/b1", f"/c/{name}/m00003", "/", "/search?q=onerror+<img"):
        tab.goto(f"{scene.bili.proxy.url}/__bili/#{place}")
        tab.reload()
        expect(tab.locator("main")).to_contain_text(MARKUP)
        expect(is_inert).to_have_count(0)

    visit(tab, scene, "/m00003")
    expect(tab.locator(".text")).to_have_text(f"{MARKUP}\ufffd\u241b")
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.evaluate("document.body.innerHTML = '<b>'")


def test_compact_can_be_taken_back_and_else_reaches_the_model_with_its_instructions(tab, scene):
    scene.bury()
    visit(tab, scene)
    for is_meant in (False, True):
        press(tab, "Compact")
        tab.get_by_role("dialog").get_by_role("textbox").fill("Keep the herons.")
        press(tab, "Compact")
        expect(tab.get_by_role("status")).to_contain_text("on its next request")
        if is_meant:
            scene.simulator.summariser = lambda _: Reply("All the files had keepers.")
            scene.ask("Go on.")
        else:
            expect(tab.get_by_role("dialog")).to_have_count(0)
            press(tab, "Cancel")
        expect(tab.get_by_role("status")).to_be_hidden()

    assert sum("Keep the herons." in prompt.text for prompt in scene.simulator.summaries) == 1
    assert not any("Keep the herons." in prompt.text for prompt in scene.prompts)
    expect(tab.locator(".row:has(.caption)")).to_contain_text("All the files had keepers.")


def test_an_export_is_the_commands_and_a_capsule_imports(tab, scene, tmp_path):
    scene.bury("Ünïcode 😀 \x1b[2J")
    visit(tab, scene)

    def exported(choice):
        press(tab, "Export")
        tab.get_by_label(choice).check()
        with tab.expect_download() as started:
            press(tab, "Download")
        expect(tab.get_by_role("dialog")).to_have_count(0)
        return started.value.path()

    assert exported("Markdown, in full").read_text() == scene.bili.command("export", name_of(scene), "--full").stdout
    assert f"into conversation {name_of(scene)}" in command(tmp_path, "import", exported("Capsule")).stdout


def test_forget_says_what_will_go_and_then_leaves_nothing_in_any_file_or_tab(tab, scene):
    scene.bury("The password is zyqvoxhjkw.")
    other = tab.context.new_page()
    visit(other, scene, "/m00001")
    visit(tab, scene)

    press(tab, "Forget")
    expect(tab.get_by_role("dialog")).to_contain_text(f"{name_of(scene)} · {len(scene.client.history)} messages")
    tab.keyboard.press("Enter")  # which is on Cancel
    expect(tab.get_by_role("dialog")).to_have_count(0)
    press(tab, "Forget")
    expect(tab.get_by_role("dialog")).to_contain_text("The password is")
    press(tab, "Delete")

    expect(tab.get_by_role("heading", level=1)).to_have_text("All conversations")
    expect(other.locator("main")).to_contain_text("No conversation has the id")
    for each in (tab, other):
        expect(each.locator("body")).not_to_contain_text("zyqvoxhjkw")
    assert not any(b"zyqvoxhjkw" in file.read_bytes() for file in scene.bili.proxy.data.rglob("*") if file.is_file())
    assert scene.ask("Still there?") == "Done."


def test_the_theme_lasts_and_nothing_overflows_a_phone(tab, scene):
    scene.bury("Unbroken" * 30)
    tab.set_viewport_size({"width": 340, "height": 700})
    visit(tab, scene)
    light = tab.evaluate("getComputedStyle(document.body).backgroundColor")

    tab.keyboard.press("t")
    tab.reload()

    expect(tab.locator("body")).not_to_have_css("background-color", light)
    for key, content in (("v", ".row"), ("b", ".node"), ("h", "#list a")):
        expect(tab.locator("#pulse")).not_to_have_attribute("hidden", "")
        tab.keyboard.press(key)
        expect(tab.locator(content).first).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") == 340


def test_a_page_says_when_its_proxy_has_gone_and_unlocks_when_a_new_link_is_opened(tab, start_bili, strict):
    scene = Scene(start_bili(), strict, Anthropic)
    scene.ask("Begin here.")
    assert tab.goto(f"{scene.bili.proxy.url}/bili/{strict.url}/page.html").status == 403
    tab.goto(scene.bili.proxy.url)
    expect(tab.locator("main")).to_contain_text("This page is locked")
    visit(tab, scene)

    scene.bili.proxy.stop()
    expect(tab.get_by_role("alert")).to_contain_text("does not answer")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Begin here.")
    scene.bili.restart()
    expect(tab.locator("main")).to_contain_text("The proxy has restarted")
    tab.context.new_page().goto(link(scene.bili.proxy))

    expect(tab.get_by_role("heading", level=1)).to_have_text("Begin here.")


def test_beyond_loopback_the_page_asks_for_a_token_and_shows_only_its_archive(tab, tmp_path, strict):
    tokens = {name: new_token(tmp_path, name) for name in ("ann", "bob")}
    proxy = Proxy(tmp_path, prelude=AS_FOREIGN, gateway={"allowedHosts": ["127.0.0.1"]})
    try:
        for name, token in tokens.items():
            Anthropic(f"{proxy.url}/bili/~{token}/{strict.url}").ask(f"I am {name}.")
        tab.goto(f"{proxy.url}/__bili/")
        for token, words in ((tokens["ann"][:-1], "does not take that token"), (tokens["ann"], "I am ann.")):
            tab.get_by_label("your token").fill(token)
            press(tab, "Open")
            expect(tab.locator("main")).to_contain_text(words)
        expect(tab.locator("#list .name")).to_have_text(["I am ann."])

        elsewhere = {"Host": "server.test:8787", "Origin": "http://server.test:8787"}
        with proxy.direct(headers=elsewhere) as client:
            assert client.get("/__bili/static/app.js").status_code == 200
            assert client.post("/__bili/page/ask/conversations", json={}).status_code == 401
            client.headers["Authorization"] = f"Bearer {tokens['bob']}"
            assert client.post("/__bili/page/ask/search", json={"query": "ann"}).json() == []
            assert client.post("/__bili/page/ticket").status_code == 401
    finally:
        proxy.stop()
