"""On every wire, a summary request goes beside the conversation: no client waits for it, or has to stay for it."""

from threading import Event

from bili_mitm.simulator import Reply
from tests.proxy.transport.running import eventually
from tests.proxy.transport.servers import PATIENCE
from tests.scene import read

DIGEST = "The herons are fed, and the otters are next."


def test_the_client_goes_on_meanwhile_and_a_digest_that_comes_after_it_has_left_is_used(scene):
    asked, release, scene.awaits_digests = Event(), Event(), False
    scene.simulator.summariser = lambda _: asked.set() or Reply(DIGEST, delay=release)
    base, launch = scene.client.base, scene.launch()
    own = scene.bili.stats()["spending"]["total"]["of_which_bilis_own"]["requests"]

    assert scene.ask("Read on.", *(read(f"file{number}.txt", 3000) for number in range(12))) == "Done."
    assert asked.wait(PATIENCE) and len(scene.simulator.summaries) == 1
    assert scene.bili.proxy.finish(launch)["problems"] == []

    release.set()
    eventually(lambda: scene.bili.stats()["spending"]["total"]["of_which_bilis_own"]["requests"] > own)
    scene.awaits_digests = True
    scene.client.base, scene.simulator.summariser = base, lambda _: Reply("")
    scene.bury(name="later")
    assert any(DIGEST in prompt.text for prompt in scene.prompts)
