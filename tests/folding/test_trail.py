"""A block reads as an account of the work, with no digest beside it."""

import random

import pytest

from bili_mitm.folding.layout import Block, Layout, Note, Topic
from bili_mitm.folding.trail import prose
from tests.folding.story import Story

FILLER = "Here is one more remark about the general lie of the land. "


@pytest.fixture
def story():
    return Story(mode="engine")


def test_an_answer_stays_with_its_question_when_little_else_does():
    story = Story(mode="engine", fidelity=0.05)
    story.answer("Hello.", then="Which port does the exporter use?")
    story.answer(f"Yes. The exporter listens on the port that the mesh gives it. {FILLER * 30}")

    folded = story.fold()

    assert folded.index("Which port") < folded.index(
        "Yes. The exporter listens on the port that the mesh gives it. […]"
    )


@pytest.mark.parametrize(
    ("reply", "meant"),
    [("ok, let's do this", "I would move the queue to the replica."), ("go with 2", "2. Shard the table by tenant")],
)
def test_what_a_few_words_accepted_stays(reply, meant):
    story = Story(mode="engine", fidelity=0.12)
    options = "\n\n".join(["1. Add an index on the column", "2. Shard the table by tenant", FILLER * 20])
    story.answer(
        f"The query is slow on large tenants. {FILLER * 20}\n\n{options}\n\nI would move the queue to the replica.",
        reply,
    )

    folded = story.fold()

    assert meant in folded and folded.count(FILLER.strip()) < 15


def test_a_cause_stays_wherever_it_stands_and_narration_goes(story):
    cause = "The job fails because `rotate_keys` runs before the lock is taken."
    story.run("ls", saying=f"Let me look at the next few files in the tree. {cause} Now I'll open the other one too.")
    story.run("ls -l", saying="The build is still running, so I am waiting for it.")

    folded = story.fold()

    assert f"[…] {cause} […]" in folded and "Let me look" not in folded and "still running" not in folded


def test_lists_and_tables_keep_their_lines(story):
    text = "Two things were wrong with the export:\n- header\n- quoting\n\n| a | b |\n|---|---|\n| 1 | 20 |"
    story.answer(text)

    assert text in story.fold()


@pytest.mark.parametrize("seed", range(40))
def test_sentences_are_the_text_itself_in_order(seed):
    bits = [
        "It works. ",
        "Why? ",
        "e.g. this ",
        "\n",
        "\n\n",
        "- item\n",
        "1. One. ",
        "```\n",
        "| a |\n",
        "# Head\n",
        "so:\n",
    ]
    text = "".join(random.Random(seed).choices([*bits, FILLER, "原因是锁。", " "], k=60)) + "End."

    found = prose.sentences(text)

    assert prose.joined((sentence[:2] for sentence in found), len(text)) == text
    assert len(prose.abridged(text, 300).replace(" […]", "").replace("[…]", "")) <= 300 + len(found)


def test_the_command_that_worked_stays_with_the_one_that_failed(story):
    story.run("npm run serve", "Error: port 3000 is in use", error=True)
    story.run("npm run serve -- --port 3001", "listening\n" * 50)
    story.run("./deploy.sh", "uploading\nfatal: bucket is read-only\nbye", error=True)

    folded = story.fold()

    assert "npm run serve → failed, and m00005 then worked\n| Error: port 3000 is in use" in folded
    assert "m00005 Bash npm run serve -- --port 3001" in folded
    assert "./deploy.sh → failed\n| fatal: bucket is read-only" in folded
    assert "read-only" not in story.in_the_users_role


def test_a_test_run_is_told_by_its_verdict_even_behind_a_pipe_or_polls(story):
    story.run("pytest -q | tail -30", "....\n" * 28 + "FAILED test_a.py::test_b\n1 failed, 7 passed")
    header = "Chunk ID: 1\nWall time: 1 seconds\nProcess {}\nOutput:\n"
    story.call("exec_command", header.format("running with session ID 7"), cmd="go test ./...")
    story.call("write_stdin", header.format("running with session ID 7"), session_id=7)
    story.call("write_stdin", header.format("exited with code 0") + "ok  example/api 0.4s", session_id=7)

    folded = story.fold()

    assert "| FAILED test_a.py::test_b\n| 1 failed, 7 passed" in folded
    assert "go test ./... → ended\n| ok  example/api 0.4s" in folded and "write_stdin" not in folded


def test_edits_commits_and_reports_say_what_came_of_them(story):
    story.call(
        "Edit",
        file_path="src/tax.py",
        old_string="def old_rate():\n    pass",
        new_string="def rate_for(region):\n    pass",
    )
    story.call(
        "apply_patch",
        input="*** Begin Patch\n*** Update File: a.toml\n@@\n-retries = 3\n+retries = 5  # flaky\n*** End Patch",
    )
    story.run(
        "git add -A && git commit -m 'Rate by region'", "hook ran\n[main 3fa9c21] Rate by region\n 2 files changed"
    )
    story.call(
        "Agent", f"{FILLER * 30}The leak is caused by `Pool.close` never being called. {FILLER * 30}", prompt="Find it"
    )

    folded = story.fold()

    assert "edited src/tax.py: +1 -1; adds rate_for; removes old_rate" in folded
    assert "edited a.toml: +1 -1; writes `retries = 5 # flaky`" in folded
    assert "| [main 3fa9c21] Rate by region" in folded
    assert "The leak is caused by `Pool.close` never being called." in folded
    assert "more calls are left out" in folded


def test_one_table_shows_the_tasks_as_they_now_stand_however_the_blocks_merge(story):
    for number in range(1, 21):
        story.call("TaskCreate", f"Task #{number} created successfully", subject=f"chore {number}")
    for number in range(1, 20):
        story.call("TaskUpdate", taskId=str(number), status="completed")
        for _ in range(8):
            story.answer(f"It failed because of part {number} and {len(story)}. " * 30)
        folded = story.fold()

    assert any(block.sources for block in story.layout.blocks)
    assert folded.count("<bili-tasks") == 1 and folded.count("[pending]") == 1
    assert "[pending] #20 chore 20" in folded and "[completed] #19 chore 19" in folded and "chore 3\n" not in folded


def test_a_block_of_archive_format_1_is_made_anew_with_its_quotes_in_the_tool_role(story):
    story.run("make", "Error: no rule", error=True)
    story.work(3)
    notes = (
        Note(Topic.LINE, 3, "m00003 Bash make → failed\n| Error: no rule", 5),
        Note(Topic.FILE, 3, "src/a.py", 6),
        Note(Topic.USER, 3, "Keep port 48113.", 1),
    )
    story.layout = Layout((Block(1, 0, 1, 3, 2, 3, (), notes, "<bili-block>…</bili-block>", 50, 100),))

    assert story.plan() and not story.plan()

    assert "Keep port 48113." in story.in_the_users_role and "no rule" not in story.in_the_users_role
    assert "→ failed\n| Error: no rule" in story.folded and "edited src/a.py" in story.folded
    assert story.layout.blocks[0].sources == (1,)


def test_polling_takes_one_line_and_an_error_stays_until_it_is_put_right(story):
    for _ in range(5):
        story.run("./status.sh", "busy")
    for command in ("./mended.sh", "./broken.sh"):
        story.run(command, "Error: disk quota exceeded", error=True)
    story.run("./mended.sh")

    folded = story.fold()

    assert folded.count("Bash ./status.sh") == 1 and "(last of 5)" in folded
    assert "./broken.sh → failed\n| Error: disk quota exceeded" in folded and "./mended.sh → failed" not in folded


def test_fidelity_moves_between_cheaper_and_more_faithful():
    sizes = []
    for story in (Story(fidelity=0.2), Story(fidelity=4)):
        for number in range(40):
            story.answer(f"Part {number} is slow because of the lock. " * 20)
        sizes.append(len(story.fold()))

    assert sizes[0] * 2 < sizes[1]
