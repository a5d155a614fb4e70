"""Lets a new run wait for one whose reader has left.

Breaking out of ``async for`` does not close a stream at once: the event loop does that a little later.
Until then its run has its last save to make, which would race with whatever the reader does next.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextvars import Context, ContextVar
from typing import Any
from weakref import ref

from stepgraph._effects import Steps, T, aio

_Key = tuple[int, str | None]
"""An event loop's id, and a thread's."""
_OPEN: dict[_Key, dict[asyncio.Future[None], Callable[[], object]]] = {}
"""For each stream that has begun, a future that ends with it, and a weak reference to what its reader holds."""
_INSIDE: ContextVar[tuple[object, ...]] = ContextVar("stepgraph_streams", default=())
"""Those references, for the streams whose nodes the calling code is part of. Such a stream waits for that code."""


def watched_stream(
    thread_id: str | None, steps: Steps[Any], chunks: deque[Any], context: Context
) -> AsyncGenerator[Any, None]:
    """The stream of a run's steps. Python drops weak references to it as soon as its reader lets it go.

    The run's nodes start from ``context``.
    """

    def watched() -> Steps[Any]:
        loop = asyncio.get_running_loop()
        key, ended = (id(loop), thread_id), loop.create_future()
        _OPEN.setdefault(key, {})[ended] = reader
        try:
            return (yield from steps)
        finally:
            del _OPEN[key][ended]
            if not _OPEN[key]:
                del _OPEN[key]
            if not loop.is_closed():
                ended.set_result(None)

    stream = aio.iterate(watched(), chunks)
    reader = ref(stream)
    context.run(_INSIDE.set, (*context.get(_INSIDE, ()), reader))
    return stream


def outwait_abandoned_streams(thread_id: str | None) -> Steps[None]:
    """Wait until every stream of this thread, on this loop, that has lost its reader has made its last save."""
    streams = _OPEN.get((id(asyncio.get_running_loop()), thread_id), {})
    if closing := [ended for ended, reader in streams.items() if reader() is None and reader not in _INSIDE.get()]:
        yield asyncio.wait, asyncio.wait, (closing,)


def after_left_streams(steps: Steps[T], *thread_ids: object) -> Steps[T]:
    """These steps, after the last save of any stream of those threads that was just left."""
    for thread_id in thread_ids:
        yield from outwait_abandoned_streams(None if thread_id is None else str(thread_id))
    return (yield from steps)
