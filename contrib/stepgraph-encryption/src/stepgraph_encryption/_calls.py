"""Calls of the wrapped saver. An operation yields them, so it is written once for sync and async."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[tuple[Any, ...], Any, T]
"""Yields a method's name followed by its arguments, and is sent the result or thrown the error."""


def has_twin(saver: Any, method: str) -> bool:
    """Whether the method has a native async form. One that a proxy only forwards would bypass the proxy's own."""
    twin = getattr(saver, f"a{method}", None)
    return twin is not None and (getattr(twin, "__self__", saver) is saver or not hasattr(type(saver), method))


def has_index(saver: Any) -> bool:
    """Whether its ``tokens_by_mark`` applies. One from a base class does not, if a subclass has changed ``logs``."""
    owners = (vars(owner) for owner in type(saver).__mro__)
    return next(("tokens_by_mark" in own for own in owners if "tokens_by_mark" in own or "logs" in own), False)


def run(saver: Any, steps: Steps[T]) -> T:
    """Carry out an operation."""
    resume, reply = steps.send, None
    while True:
        try:
            method, *arguments = resume(reply)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            resume, reply = steps.send, getattr(saver, method)(*arguments)
        except Exception as error:
            resume, reply = steps.throw, error


async def arun(saver: Any, steps: Steps[T]) -> T:
    """``run``, without blocking the event loop."""
    from asyncio import to_thread

    resume, reply = steps.send, None
    while True:
        try:
            method, *arguments = resume(reply)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            if has_twin(saver, method):
                resume, reply = steps.send, await getattr(saver, f"a{method}")(*arguments)
            else:
                resume, reply = steps.send, await to_thread(getattr(saver, method), *arguments)
        except Exception as error:
            resume, reply = steps.throw, error
