"""Sends commands for sync and async callers, and outlasts lost connections.

An operation is a generator that yields each ``Command`` and is sent its reply, so it is written once for both.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import redis
from redis.client import NEVER_DECODE

from stepgraph.errors import StorageError
from stepgraph_redis._clients import Clients, Server

T = TypeVar("T")

IN_DOUBT = "The change may or may not have been stored: read before you repeat it."
PAGE = 500
"""The most items that one command reads, so that the server is never kept from its other clients for long."""
_PAUSE = 0.1
"""Seconds between attempts to reach the server."""
_AS_BYTES = {NEVER_DECODE: True}
"""Overrides a user's ``decode_responses=True``."""


class Command(NamedTuple):
    """It is sent again if its reply is lost, so it must be safe to repeat."""

    words: Sequence[Any]
    changes: bool = False
    again: Sequence[Any] | None = None
    """What to send in place of ``words`` from the second attempt on."""


Steps = Generator[Command, Any, T]


class Unavailable(StorageError):
    """The server cannot be reached, or has no room."""


def script(lua: str, keys: Sequence[bytes], *arguments: Any, changes: bool = False) -> Command:
    """A call of a Lua script, which the server runs with nothing else in between."""
    return Command(("EVAL", lua, len(keys), *keys, *arguments), changes)


def encode(text: str) -> bytes:
    """Any text as bytes, none of which is 0xFE or 0xFF. Those two can therefore join names."""
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    """The reverse of ``encode``."""
    return data.decode("utf-8", "surrogatepass")


def pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """The items, ``PAGE`` at a time."""
    return (items[at : at + PAGE] for at in range(0, len(items), PAGE))


class Link:
    """The way to one server."""

    def __init__(self, server: Server, patience: float) -> None:
        if not patience >= 0:
            raise ValueError(f"reconnect_timeout is a number of seconds, 0 or more, not {patience!r}.")
        self.clients, self._patience = Clients(server), patience
        self._has_answered = False

    def run(self, subject: str, steps: Steps[T]) -> T:
        """Carry out an operation. Errors are about ``subject``."""
        attempts = self._attempts(subject, steps)
        reply: Any = None
        try:
            while True:
                if (words := attempts.send(reply)) is None:
                    time.sleep(_PAUSE)
                    continue
                try:
                    reply = self.clients.sync().execute_command(*words, **_AS_BYTES)  # type: ignore[no-untyped-call]
                except redis.RedisError as error:
                    reply = error
        except StopIteration as done:
            result: T = done.value
            return result

    async def arun(self, subject: str, steps: Steps[T]) -> T:
        """``run``, without blocking the event loop."""
        if (client := await self.clients.native()) is None:
            return await self._in_a_thread(subject, steps)
        attempts = self._attempts(subject, steps)
        reply: Any = None
        try:
            while True:
                if (words := attempts.send(reply)) is None:
                    await asyncio.sleep(_PAUSE)
                    continue
                try:
                    reply = await client.execute_command(*words, **_AS_BYTES)  # type: ignore[no-untyped-call]
                except redis.RedisError as error:
                    reply = error
        except StopIteration as done:
            result: T = done.value
            return result

    async def _in_a_thread(self, subject: str, steps: Steps[T]) -> T:
        work = asyncio.ensure_future(asyncio.to_thread(self.run, subject, steps))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:  # the thread goes on, and its write must not land after the caller's next
            with suppress(Exception):
                await work
            raise

    def _attempts(self, subject: str, steps: Steps[T]) -> Generator[Sequence[Any] | None, Any, T]:
        """Yields words to send, or None for a pause. It is sent the reply or redis-py's error."""
        try:
            command = next(steps)
            while True:
                try:
                    reply = yield from self._deliver(subject, command)
                except StorageError as error:
                    command = steps.throw(error)
                else:
                    command = steps.send(reply)
        except StopIteration as done:
            result: T = done.value
            return result

    def _deliver(self, subject: str, command: Command) -> Generator[Sequence[Any] | None, Any, Any]:
        words, deadline, doubt = command.words, None, False
        while isinstance(reply := (yield words), redis.RedisError):
            lost = isinstance(reply, redis.ConnectionError | redis.TimeoutError)
            lost = lost and not isinstance(reply, redis.AuthenticationError)
            doubt = doubt or (lost and command.changes and self._has_answered)
            deadline = deadline or time.monotonic() + self._patience
            # A server that has never answered is not waited for: a wrong address should fail at once.
            if not (lost and self._has_answered and time.monotonic() < deadline):
                kind = Unavailable if lost or isinstance(reply, redis.OutOfMemoryError) else StorageError
                cause = str(reply).partition(" script: ")[0].rstrip(".")
                raise kind(f"Cannot use Redis for {subject}: {cause}.{f' {IN_DOUBT}' * doubt}") from reply
            words = command.again or words
            yield None
        self._has_answered = True
        return reply
