"""Money and tokens from the provider's reported usage, and the estimate for the agent alone."""

import json

import pytest

from bili_mitm import agents
from bili_mitm.accounting import baseline, stats
from bili_mitm.accounting.bills import Bill, Kind
from bili_mitm.accounting.prices import tariff_for
from bili_mitm.archive import Archive
from bili_mitm.config import Compress, Config
from bili_mitm.simulator import Reply, Simulator
from bili_mitm.wires.base import Usage
from tests import clients
from tests.scene import WINDOW, Scene, Script, call, command, read

# Each with the name of its wire, and the model's dollars for a million tokens of input.
PRICED = [(clients.Anthropic, "anthropic", 4), (clients.Responses, "responses", 5)]


def spent(scene):
    """The newest conversation's figures."""
    return scene.bili.stats()["spending"]["conversations"][0]


def work(client, simulator, compacts_at=None):
    """Four prompts of twelve reads each. The cache lapses before the third."""
    for step in range(52):
        now = step * 20 + (5000 if step >= 26 else 0)
        simulator.clock, client.headers["x-bili-replay-time"] = lambda now=now: now, str(now + 1)
        if step % 13 == 0:
            client.history.append(client.user(f"Read batch {step}."))
        if compacts_at and step > 1 and client.answers[-1].input_tokens + 2000 > compacts_at and step % 13:
            compact(client, simulator)
        simulator.model.add(Reply("Done.") if step % 13 == 12 else read(f"file{step}.txt", 2000))
        client.step()


def compact(client, simulator):
    newest = len(client.history) - len(client.answers[-1].items) - 1
    client.history, kept = [*client.history[:newest], client.user("Summarise.")], client.history[newest:]
    simulator.model.add(Reply("sum " * baseline.summary_tokens(WINDOW)))
    for item in kept:  # thinking is bound to the history that has gone
        if item.get("role") == "assistant":
            item["content"] = item["content"][1:]
    client.history = [client.user(client.send().text), *kept]


@pytest.mark.parametrize(("kind", "name", "price"), PRICED)
def test_the_bill_is_the_providers_and_the_estimate_is_near_that_of_the_agent_alone(
    shared_bili, strict, kind, name, price
):
    scene = Scene(shared_bili, strict, kind)
    work(scene.client, strict)
    with Simulator(Script(), window=WINDOW) as direct:
        work(kind(direct.url), direct, agents.compacts_at(name, WINDOW))

    figures = spent(scene)

    assert direct.bill.requests > 52 and not direct.rejections
    assert figures["with_bili"]["input_tokens"] == strict.bill.input_tokens
    assert figures["with_bili"]["cache_read_tokens"] == sum(p.cached_tokens for p in strict.prompts + strict.summaries)
    assert figures["with_bili"]["dollars"] == pytest.approx(strict.bill.cost * price / 1e6, abs=1e-5)
    assert figures["estimate_without_bili"]["dollars"] == pytest.approx(direct.bill.cost * price / 1e6, rel=0.1)


def test_a_round_for_bilis_tools_is_billed_to_bili_alone_and_shows_as_a_loss(scene):
    scene.ask("Read it.", read("one.txt", 3000), call("search_context", query="herons"), Reply("Done."))

    figures = spent(scene)

    bills = ("with_bili", "of_which_bilis_own", "estimate_without_bili")
    assert [figures[name]["requests"] for name in bills] == [3, 1, 2]
    assert figures["with_bili"]["input_tokens"] == scene.simulator.bill.input_tokens
    assert figures["estimated_saved_share"] < 0


def test_a_call_over_mcp_and_the_tools_definitions_are_left_out_of_the_estimate(shared_bili, strict):
    scene, search = Scene(shared_bili, strict, clients.Anthropic), "mcp__bili__search_context"
    client = scene.new_client(tools=("Read", search))
    steps = read("one.txt", 3000), call(search, tokens=5000), read("two.txt", 3000)
    scene.ask("Read them.", *steps, client=client)

    figures = spent(scene)

    assert figures["of_which_bilis_own"]["requests"] == 1 and figures["estimate_without_bili"]["requests"] == 3
    assert figures["estimate_without_bili"]["peak_tokens"] < figures["with_bili"]["peak_tokens"] - 5000


def test_the_command_names_conversations_and_counts_summaries_but_the_route_holds_no_words(start_bili, strict):
    scene = Scene(start_bili(), strict, clients.Anthropic)
    scene.bury("Tend the \x1b[2J heronry.", files=8)
    scene.bili.command("compact")
    scene.ask("Go on.")

    served = scene.bili.stats()["spending"]
    printed = scene.bili.command("stats").stdout

    assert served["total"]["of_which_bilis_own"]["requests"] == len(strict.summaries) > 0
    requests = len(strict.prompts + strict.summaries)
    daily = [day["with_bili"]["requests"] for day in served["days"]]  # two, if midnight has passed
    assert served["total"]["with_bili"]["requests"] == sum(daily) == requests
    assert "heron" not in json.dumps(served)
    assert scene.bili.proxy.admin.get("/stats?spending=no").json()["spending"] is None
    assert json.loads(scene.bili.command("stats", "--json").stdout) == served
    assert "Tend the \\x1b[2J heronry." in printed and "lost $" in printed and "An estimate" in printed


def test_with_no_usage_the_command_says_how_to_get_some(tmp_path):
    assert "No usage yet" in command(tmp_path, "stats").stdout


def test_a_price_given_later_fills_in_what_was_unknown(tmp_path):
    bill = tariff_for("homegrown", Compress()).bill(Usage(1_000_000, cache_read=500_000, output=1000))
    with Archive(tmp_path) as archive:
        for _ in range(2):
            archive.spending.add("one", "https://example.com", "homegrown", {Kind.AGENT: bill, Kind.BASELINE: Bill()})
        unknown = stats.read(archive, Config()).total.public()
        priced = stats.read(archive, Config(compress=Compress(input_price=2, output_price=10))).total.public()

    assert (unknown["with_bili"]["dollars"], unknown["unpriced_models"]) == (None, ["homegrown"])
    assert (priced["with_bili"]["dollars"], priced["unpriced_models"]) == (2 * (1.1 + 0.01), [])
    assert priced["with_bili"]["peak_tokens"] == 1_000_000


def test_a_long_request_bears_its_surcharge_on_input_and_output():
    tariff = tariff_for("gemini-3.1-pro-preview", Compress())

    assert tariff.bill(Usage(200_000, output=1000)).dollars == pytest.approx(0.4 + 0.012)
    assert tariff.bill(Usage(400_000, output=1000)).dollars == pytest.approx(1.6 + 0.018)
