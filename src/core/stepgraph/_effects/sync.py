"""The synchronous driver."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any

from stepgraph._effects import FLUSH, Steps, Stopped, T
from stepgraph._effects.executor import BaseExecutor


def drive(steps: Steps[T], thrown: BaseException | None = None) -> T:
    """Carry out effects until the generator ends or yields FLUSH, which is then the result."""
    resume: Callable[[Any], Any] = steps.send if thrown is None else steps.throw
    value: Any = thrown
    while True:
        try:
            call, _, args = resume(value)
            if call is None:
                return FLUSH  # type: ignore[return-value]
            value, resume = call(*args), steps.send
        except BaseException as error:
            if steps.gi_suspended:  # type: ignore[attr-defined]
                value, resume = error, steps.throw
            elif isinstance(error, StopIteration):
                return error.value  # type: ignore[no-any-return]
            else:
                raise


def finish(steps: Steps[T]) -> T:
    """Drive a generator to its end, for a caller that iterates over nothing."""
    outcome = drive(steps)
    while outcome is FLUSH:
        outcome = drive(steps)
    return outcome


def iterate(steps: Steps[BaseException | None], items: deque[T]) -> Generator[T, None, None]:
    """Yield what the generator puts in ``items``, then raise the error that it returns, if any."""
    outcome: Any = FLUSH
    try:
        while outcome is FLUSH:
            outcome = drive(steps)
            while items:
                yield items.popleft()
    finally:
        # A closed generator could not yield its last save, so leaving early is sent in as an event.
        if steps.gi_suspended:  # type: ignore[attr-defined]
            with suppress(Stopped):
                if drive(steps, Stopped()) is FLUSH:  # type: ignore[comparison-overlap]
                    finish(steps)
    if outcome is not None:
        raise outcome


def launch(executor: BaseExecutor, steps: Steps[None]) -> None:
    """Drive a generator beside the caller, on one of the executor's threads."""
    executor.spawn(partial(drive, steps))
