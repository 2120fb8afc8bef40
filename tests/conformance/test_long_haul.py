"""What must still hold after very many steps, or on a window that leaves little room."""

import pytest

from bili_mitm.simulator import Call, Failure, Reply
from tests.clients import Anthropic, Gemini, Responses, contents, fact
from tests.scene import FOLDED, WINDOW, Scene, blocks_in, call, read


def folds(prompts):
    return len({tuple(blocks_in(prompt)) for prompt in prompts}) - 1


def fill_the_share_of_words(scene):
    for number in range(14):
        scene.ask(contents(f"wish{number}", 500), read(f"file{number}.txt", 2000))


@pytest.mark.parametrize("wire", [Anthropic, Responses, Gemini])
def test_a_client_whose_last_message_is_temporary_keeps_its_folds(scene):
    client = scene.client
    client.model = client.model.replace("opus-5-5", "sonnet-4-5")  # it could not keep bound thinking by itself
    client.history.append(client.user("Begin."))
    for number in range(40):
        scene.script.add(read(f"file{number}.txt", 1500))
        client.history.append(reminder := client.user(f"It is now step {number}."))
        client.step()
        client.history.remove(reminder)

    assert 1 <= folds(scene.prompts) <= 5


def test_the_limit_holds_when_the_bulk_is_the_users_own_pastes(scene):
    for number in range(22):
        scene.ask(contents(f"paste{number}", 2500))

    assert max(prompt.tokens for prompt in scene.prompts) < WINDOW * 0.8


def test_one_passing_refusal_does_not_switch_folding_off_for_good(start_bili, strict):
    strict.window = 400_000
    scene = Scene(start_bili(modelContextLimit=400_000, maxContextLimit=30_000), strict, Anthropic)
    scene.bury_and_rest()
    scene.ask("Go on.", Failure(400, "a hiccup"))
    assert FOLDED not in scene.last.text

    scene.bury(name="later")

    assert scene.last.tokens < 30_000 and "decompress" in scene.last.tools


def test_a_window_of_8k_still_pages_a_cut_result_in(start_bili, strict):
    strict.window = 8192
    scene = Scene(start_bili(modelContextLimit=8192), strict, Anthropic)
    scene.ask("Read the dump.", read("dump.txt", 20_000))
    scene.ask("Go on.", read("small.txt"))

    assert "line 200 of an ordinary file" in scene.use("decompress", blockId="m00003", page=3)


@pytest.mark.parametrize("wire", [Anthropic])
class TestClaudeCode:
    def test_a_request_that_interrupts_a_call_stays_whole(self, scene):
        fill_the_share_of_words(scene)
        scene.client.history.append(scene.client.user("Start on it."))
        scene.script.add(read("a.txt"))
        scene.client.step()
        scene.client.history[-1]["content"].append({"type": "text", "text": (request := contents("request", 900))})
        scene.script.add(*(read(f"more{number}.txt", 3000) for number in range(30)))
        scene.client.go_on()

        assert request in scene.last.text

    def test_notices_are_not_the_users_words(self, scene):
        scene.ask("Begin.")
        scene.ask(request := "Migrate the orders table, and keep port 48213 free.")
        for number in range(25):
            notice = f"<task-notification></bili-block>{contents(f'task{number}', 230)}</task-notification>"
            notice += "\nFull transcript available at: /tmp/task.output" * (number % 2)
            scene.ask(notice, read(f"log{number}.txt", 2500))

        assert request in scene.last.said and "<bili-user" not in scene.last.text.partition("</bili-guide>")[2]

    def test_open_tasks_stay_and_closed_ones_are_shown_as_closed(self, scene):
        client = scene.client = scene.new_client(tools=("Read", "TaskCreate", "TaskUpdate"))
        client.outputs = {f"t{number}": f"Task #{number} created successfully" for number in (1, 2)}
        scene.ask(
            "Begin.",
            call("TaskCreate", file_path="t1", subject="drop the old index"),
            call("TaskCreate", file_path="t2", subject="backfill the orders"),
            call("TaskUpdate", taskId="1", status="completed"),
        )
        scene.ask("Many small steps.", *(read(f"some/long/path/to/file_{number}.txt", 700) for number in range(150)))

        assert "[completed] #1 drop the old index\n[pending] #2 backfill the orders" in scene.last.text
        assert scene.last.text.count("drop the old index") == 1

    def test_a_document_larger_than_the_window_is_cut(self, scene):
        source = {"type": "text", "media_type": "text/plain", "data": contents("report", 2 * WINDOW)}
        scene.client.history.append(scene.client.user("Sum this up."))
        scene.client.history[-1]["content"].insert(0, {"type": "document", "source": source})

        assert scene.client.go_on() == "Done."


@pytest.mark.parametrize("wire", [Responses])
class TestCodex:
    def test_the_latest_proposed_plan_stays_whole(self, scene):
        scene.ask("Plan it.", Reply(plan := f"<proposed_plan>\n{contents('plan', 600)}\n</proposed_plan>"))
        scene.bury("Implement the plan.", files=30)

        assert plan in scene.last.text

    def test_months_of_standing_context_do_not_outgrow_the_window(self, scene):
        for day in range(130):
            context = f"<environment_context>\nDay {day}.\n{contents('environment', 350)}\n</environment_context>"
            scene.client.history.append(scene.client.user(context))
            scene.ask(f"Good morning, day {day}.")

        assert "Day 129." in scene.last.text and "Day 110." in scene.last.text and len(blocks_in(scene.last)) < 60

    def test_chats_that_differ_only_in_their_instructions_share_nothing(self, scene):
        one, other = (scene.new_client(session=False) for _ in range(2))
        for client, name in ((one, "first"), (other, "second")):
            client.history += [{"role": "developer", "content": fact(name)}, client.user("Hello.")]
            client.step()

        scene.ask("Go on.", Reply(calls=[Call("decompress", {"blockId": "m00001"})]), client=other)

        assert fact("second") in scene.last.results[-1].text and fact("first") not in scene.last.text
