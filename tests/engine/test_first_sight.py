"""A long history that bili has not seen lets other conversations go ahead of it."""

import asyncio
from threading import Event

from bili_mitm.archive import Archive
from bili_mitm.engine.events import Send
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.models import counting
from bili_mitm.proxy.turns.worker import Worker
from bili_mitm.wires import wire_for
from bili_mitm.wires.splitter import Splitter
from tests import injections
from tests.clients import contents
from tests.engine.rig import Rig


def test_other_conversations_can_step_wherever_it_gives_way(tmp_path, wire):
    pauses = []

    def give_way():
        pauses.append(len(archive.database.rows("SELECT 1 FROM originals")))
        if len(pauses) % 25 == 1:
            assert bystander.ask("Go on.") == "Done."

    with Archive(tmp_path) as archive:
        engine = Engine(archive, counting.Counter(), give_way)
        bystander, long = Rig(engine, wire), Rig(engine, wire, model_context_limit=40_000)
        long.client.history.append(long.client.user("Begin."))
        for number in range(60):
            injections.exchange(long.client, contents(f"file{number}", 2000))
        api, headers = wire_for(long.url), long.client.headers
        request = Splitter().read(api, long.url, headers, long.body())

        runner = engine.begin(api, request, Origin(long.url, headers, long.config))

        assert isinstance(runner.command, Send) and runner.turn.layout.blocks
        assert long.post(runner).status_code == 200 and not long.problems + bystander.problems
        assert len(set(pauses)) > 10  # it was stored a little at a time


def test_the_worker_runs_waiting_jobs_within_a_long_one():
    async def run():
        worker, done = Worker(), Event()

        def long_job():
            while not done.is_set():
                worker.give_way()
            return "long"

        return await asyncio.gather(worker.run(long_job), worker.run(done.set))

    assert asyncio.run(run()) == ["long", None]
