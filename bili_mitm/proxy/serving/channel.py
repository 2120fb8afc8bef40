"""Calls between a worker and its parent, in both directions, over a socket pair that no other process has."""

import asyncio
import inspect
import itertools
import logging
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

logger = logging.getLogger(__name__)

LENGTH_BYTES = 4
ANSWER, FAILURE = "(answer)", "(failure)"  # in the place of a function's name


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._running: set[asyncio.Task[None]] = set()

    def tell(self, name: str, *arguments: object) -> None:
        """Call a function of the other side, and do not wait for it."""
        self._send(name, 0, arguments)

    async def ask(self, name: str, *arguments: object) -> Any:
        """Raises ConnectionError if the other side has gone, or its function fails."""
        if self._writer.is_closing():
            raise ConnectionError("the other process has ended")
        number = next(self._numbers)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(name, number, arguments)
            return await answer
        finally:
            del self._waiting[number]

    async def receive(self) -> tuple[str, int, Any]:
        length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
        name, number, content = pickle.loads(await self._reader.readexactly(length))
        return name, number, content

    async def serve(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        """Answers calls until either side closes the channel."""
        with suppress(EOFError, ConnectionError):
            while True:
                name, number, content = await self.receive()
                if name not in (ANSWER, FAILURE):
                    self._running.add(task := asyncio.create_task(self._run(functions[name], number, content)))
                    task.add_done_callback(self._running.discard)
                elif (answer := self._waiting.get(number)) and not answer.done():
                    if name == ANSWER:
                        answer.set_result(content)
                    else:
                        answer.set_exception(ConnectionError(content))
        self.close()

    def close(self) -> None:
        self._writer.close()
        for task in self._running:
            task.cancel()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(ConnectionError("the other process has ended"))

    async def _run(self, function: Callable[..., Any], number: int, arguments: tuple[object, ...]) -> None:
        try:
            result = function(*arguments)
            kind, result = ANSWER, await result if inspect.isawaitable(result) else result
        except Exception as error:
            logger.exception("A call between a worker and its parent failed")
            kind, result = FAILURE, type(error).__name__
        if number:
            self._send(kind, number, result)

    def _send(self, name: str, number: int, content: object) -> None:
        if not self._writer.is_closing():
            message = pickle.dumps((name, number, content))
            self._writer.write(len(message).to_bytes(LENGTH_BYTES) + message)
