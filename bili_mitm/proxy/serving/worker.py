"""One of the processes of `bili start --workers N`. It serves the connections that its parent hands it."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress

from bili_mitm.daemon.launch import Tally
from bili_mitm.proxy import logs
from bili_mitm.proxy.access.limits import Exceeded
from bili_mitm.proxy.serving.channel import Channel
from bili_mitm.proxy.serving.figures import Figures
from bili_mitm.proxy.serving.instance import POLL_SECONDS, Instance
from bili_mitm.proxy.transport.tuning import tune


class Parent:
    """What only the parent knows: the sums over all workers, and how much of its limits each token has used."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def figures(self) -> Figures:
        figures: Figures = await self._channel.ask("figures")
        return figures

    async def total(self, tenant: str) -> Tally:
        total: Tally = await self._channel.ask("total", tenant)
        return total

    async def enter(self, tenant: str) -> Exceeded | None:
        with suppress(ConnectionError):  # without a parent this process is ending
            exceeded: Exceeded | None = await self._channel.ask("enter", tenant)
            return exceeded
        return None

    def leave(self, tenant: str) -> None:
        self._channel.tell("leave", tenant)


class Intake:
    """Takes the connections that the parent has accepted."""

    def __init__(self, source: socket.socket, instance: Instance) -> None:
        self._source, self._instance = source, instance
        self._loop = asyncio.get_running_loop()
        source.setblocking(False)
        self._loop.add_reader(source, self._take)

    def _take(self) -> None:
        with suppress(BlockingIOError):
            while (message := socket.recv_fds(self._source, 1, 1))[0]:
                for descriptor in message[1]:  # none if this process has run out of them
                    self._instance.take(descriptor)
            self._loop.remove_reader(self._source)

    async def finish(self) -> None:
        self._take()
        await self._instance.finish()


async def _tell_when_ready(channel: Channel, instance: Instance) -> None:
    knows_tokens = await instance.gate.knows_tokens()
    channel.tell("ready", knows_tokens)
    if not knows_tokens:
        while not await instance.gate.knows_tokens():
            await asyncio.sleep(POLL_SECONDS)
        channel.tell("knows_tokens")


async def _serve(calls: socket.socket, connections: socket.socket) -> None:
    channel = Channel(*await asyncio.open_connection(sock=calls))
    _, _, (setup,) = await channel.receive()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, channel.tell, "retire")
    instance = Instance(setup, Parent(channel))
    async with instance.running():
        while instance.is_starting:
            await asyncio.sleep(POLL_SECONDS)
        intake = Intake(connections, instance)
        telling = asyncio.create_task(_tell_when_ready(channel, instance))
        functions = instance.figures, instance.total, instance.begin_draining, intake.finish
        await channel.serve({function.__name__: function for function in functions})  # until the parent ends
        telling.cancel()


def main() -> None:
    tune()
    logs.start_in_worker()
    with suppress(EOFError):  # the parent has ended already
        asyncio.run(_serve(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])))


if __name__ == "__main__":
    main()
