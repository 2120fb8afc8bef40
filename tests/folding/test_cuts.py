"""What becomes of the client's instructions when an item is cut, restored or folded."""

from bili_mitm.folding import patches, squeeze
from tests.folding.story import Story

PLAN_MODE = "<system-reminder>\nPlan mode is active. " + "Make no edits. " * 200 + "\n</system-reminder>"


def test_a_restored_file_does_not_bring_back_what_the_client_said_beside_it():
    story = Story()
    story.call("Read", f"1\tretries = 3\n\n{PLAN_MODE}", file_path="settings.py")
    story.fold()
    story.call("Read", "File unchanged since last read.", file_path="settings.py")
    story.plan()

    [patch] = story.layout.patches
    assert patch.text.endswith("retries = 3")


def test_a_paste_is_cut_and_the_instruction_beside_it_is_not():
    story = Story()
    story.add("assistant", {"type": "text", "text": "Go on."})
    story.add("user", {"type": "text", "text": PLAN_MODE}, {"type": "text", "text": "a pasted log " * 500})

    assert [patch.part for patch in patches.clip(story.shape, [2], 5000).patches] == [1]


def test_a_result_that_looks_like_one_huge_instruction_can_be_cut_to_fit():
    story = Story()
    story.run("cat notes", "notes\n<system-reminder>\n" + "word " * 300_000 + "\n</system-reminder>")
    layout, losses = squeeze.cut(story.shape, story.budget, story.context(pressed=True), retrievable=True)

    assert story.shape.under(layout).size <= story.budget.ceiling and losses == ["shortened m00003"]


def test_the_reason_for_a_refusal_stays_whole_and_in_the_tool_role_where_no_flag_marks_it():
    story, reason = Story(), "Leave billing alone, since finance owns it. " * 10 + "Use port 8443."
    refusal = "The user rejected permission to use this specific tool call with the following feedback: "
    story.call("edit", refusal + reason, filePath="billing.py", oldString="a", newString="b")

    assert reason in story.fold() and "8443" not in story.in_the_users_role
