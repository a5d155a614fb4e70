"""One body of code for sync and async connections.

psycopg's two flavours have the same method names, so a generator can say ``rows = yield
cursor.fetchall()``. What it yields is either the result already, or something to await for it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from contextlib import suppress
from inspect import isawaitable
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[Any, Any, T]


def drive(steps: Steps[T]) -> T:
    """Finish a generator whose calls block."""
    value = None
    try:
        while True:
            value = steps.send(value)
    except StopIteration as done:
        result: T = done.value
        return result


async def drive_in_thread(steps: Steps[T]) -> T:
    """``drive`` for an event loop. A thread cannot be cancelled, so a cancellation waits for its write to land."""
    work = asyncio.ensure_future(asyncio.to_thread(drive, steps))
    try:
        await asyncio.wait([work])
    except asyncio.CancelledError:
        with suppress(Exception):
            await work
        raise
    return work.result()


async def adrive(steps: Steps[T]) -> T:
    """Finish a generator whose calls are awaited."""
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            pending = resume(value)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            value, resume = await pending if isawaitable(pending) else pending, steps.send
        except BaseException as error:
            value, resume = error, steps.throw
