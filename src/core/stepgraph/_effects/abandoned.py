"""Lets a new run wait for one whose reader has left.

Breaking out of ``async for`` does not close a stream at once: the event loop does that a little later.
Until then its run has its last save to make, which would race with whatever the reader does next.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextvars import Context, ContextVar
from functools import partial
from typing import Any
from weakref import ref

from stepgraph._effects import Steps, T, aio

_PATIENCE = 10.0
"""In seconds. A node that is cleaning up may be waiting for the very task that would wait for it."""


class _Watch:
    """One stream. Python drops weak references to it as soon as its reader lets it go."""

    stream: Callable[[], object]
    ended: asyncio.Future[None] | None = None
    """Set once it has begun."""

    @property
    def is_closing(self) -> bool:
        return self.stream() is None and self.ended is not None and not self.ended.done()


_OPEN: dict[tuple[int, str | None], set[_Watch]] = {}
"""The streams that have begun, by the ids of their event loop and their thread."""
_INSIDE: ContextVar[tuple[_Watch, ...]] = ContextVar("stepgraph_streams", default=())
"""The streams that wait for the calling code: it is part of their nodes, or of their last save."""


def watched_stream(
    thread_id: str | None, steps: Steps[Any], chunks: deque[Any], context: Context
) -> AsyncGenerator[Any, None]:
    """The stream of a run's steps. The run's nodes start from ``context``."""
    watch = _Watch()

    def watched() -> Steps[Any]:
        loop = asyncio.get_running_loop()
        key = id(loop), thread_id
        ended = watch.ended = loop.create_future()
        _OPEN.setdefault(key, set()).add(watch)
        try:
            return (yield from steps)
        finally:
            _OPEN[key].remove(watch)
            if not _OPEN[key]:
                del _OPEN[key]
            if not loop.is_closed():
                ended.set_result(None)

    def leaving() -> None:
        if watch.is_closing:  # so this is a task that the loop has made to close it
            _INSIDE.set((watch,))

    stream = aio.iterate(watched(), chunks, leaving)
    watch.stream = ref(stream)
    context.run(_INSIDE.set, (*context.get(_INSIDE, ()), watch))
    return stream


def _outwait(streams: Iterable[_Watch]) -> Steps[None]:
    """Code that a closing stream waits for does not wait for any, or two of them could wait for each other."""
    closing = [watch.ended for watch in streams if watch.is_closing]
    if closing and not any(watch.is_closing for watch in _INSIDE.get()):
        wait = partial(asyncio.wait, timeout=_PATIENCE)
        yield wait, wait, (closing,)


def outwait_abandoned_streams(thread_id: str | None) -> Steps[None]:
    """Wait until every stream of this thread, on this loop, that has lost its reader has made its last save."""
    return _outwait(_OPEN.get((id(asyncio.get_running_loop()), thread_id), ()))


def outwait_all_abandoned_streams() -> Steps[None]:
    """The same for every thread, before a saver is closed. A run may reach that through another, which wraps it."""
    try:
        loop = id(asyncio.get_running_loop())
    except RuntimeError:  # the block is trio's, say
        return
    yield from _outwait([watch for key, streams in _OPEN.copy().items() if key[0] == loop for watch in streams])


def after_left_streams(steps: Steps[T], *thread_ids: object) -> Steps[T]:
    """These steps, after the last save of any stream of those threads that was just left."""
    for thread_id in thread_ids:
        yield from outwait_abandoned_streams(None if thread_id is None else str(thread_id))
    return (yield from steps)
