"""On every wire, whatever bili wrongly believes: every instruction in force reaches the provider, and a request that
the provider would take directly succeeds through bili with its newest exchange whole."""

import os
from random import Random

import pytest

from bili_mitm.simulator import Reply, Rules
from tests import injections
from tests.clients import Responses, contents
from tests.engine.rig import Rig, picture
from tests.scene import FOLDED, call, read

SEEDS = range(2 * int(os.environ.get("BILI_FUZZ", "1")))
STEPS = 22


def wrong_beliefs(random):
    """The window is a share of the model's, which is a guess, and not a number of tokens that the user vouches for."""
    return {
        "model_context_share": random.choice(["0.5%", "1%", "3%", "10%", "100%"]),
        "cache_read_price": random.choice([0.01, 0.1, 1]),
        "cache_write_price": random.choice([1, 1.25, 4]),
        "mode": random.choice(["hybrid", "hybrid", "engine", "model"]),
    }


def provider_rules(random, client):
    return Rules(
        most_bytes=random.choice([None, None, 70_000]),
        most_images=random.choice([None, 2]),
        most_tools=None if isinstance(client, Responses) else random.choice([None, None, 1, 2]),  # its items add tools
        overflow_status=random.choice([400, 400, 500]),
        vertex_wording=random.random() < 0.2,
    )


def erratic_model(random):
    def reply(prompt):
        usage = random.choice([None, None, 1, int(prompt.tokens * random.uniform(0.2, 3))])
        if "search_context" in prompt.tools and random.random() < 0.1:
            return call("search_context", query="keeper")
        return Reply("Noted.", read("a.txt").calls if random.random() < 0.6 else (), input_tokens=usage)

    return reply


@pytest.mark.parametrize("seed", SEEDS)
def test_instructions_arrive_and_nothing_fails_that_works_directly(new_engine, dialect, seed):
    random = Random(f"{dialect.__name__} {seed}")
    rig = Rig(new_engine(), dialect, **wrong_beliefs(random))
    client, provider = rig.client, rig.provider
    provider.window, provider.rules = random.choice([14_000, 20_000, 60_000]), provider_rules(random, client)
    provider.model = erratic_model(random)
    client.history.append(client.user("Begin."))
    in_force = []

    for step in range(STEPS):
        for inject in (injections.inject_instruction, injections.inject_unknown):
            in_force += [inject(client, random)] if random.random() < 0.25 else []
        newest = contents(f"step{step}", random.choice([50, 50, 1500, 1500, 4000, 8000]))
        injections.exchange(client, newest)
        asked = len(provider.prompts)

        answer = client.step()

        for prompt in provider.prompts[asked:]:
            assert [text for text in in_force if text.encode() not in prompt.raw] == []
        whole = any(result.text.count("ordinary") == newest.count("ordinary") for result in rig.last.results[::-1])
        assert whole or (not rig.works_directly(rig.sent) and any("shortened" in problem for problem in rig.problems))
        assert f"keeper of step{step} " in rig.last.text or not rig.works_directly(rig.sent)
        if not answer.calls:
            client.history.append(client.image(picture(2000)) if random.random() < 0.4 else client.user("Go on."))

    assert not [problem for problem in rig.problems if "could not" in problem]
    assert any(FOLDED in prompt.text for prompt in provider.prompts) or rig.works_directly()
