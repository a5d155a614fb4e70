"""The call of a node as a self-contained job, which an executor can run in another process.

The job carries what the node can ask its attempt for, and the stored records of any subgraph or
``@task`` call inside it. Its report carries back the records that those wrote. Only the caller
ever touches the checkpointer.
"""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from stepgraph._effects import sync
from stepgraph._program.actions import Action
from stepgraph._run.remote.briefs import Brief, Post, Records
from stepgraph._run.remote.worker import Worker
from stepgraph._run.tasks.attempt import Attempt

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_LOCK = threading.Lock()


@cache
def _event_loop(pid: int) -> AbstractEventLoop:
    """One loop for all of a process's jobs, as async clients that nodes keep are tied to their first loop."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="stepgraph", daemon=True).start()
    return loop


class Job:
    """One attempt at calling a node. Pickling it leaves ``function`` behind, to be sent only once."""

    def __init__(self, task: Attempt, action: Action, value: Any, records: Records, *, again: bool = False) -> None:
        self.node: str = task.name
        """The node's name, for error messages."""
        self.function: object = action
        """The node's code: the same object for every job of that node, which can be weakly referenced."""
        self._brief = Brief.of(task, value, records, again=again)
        self._worker: Worker | None = None
        self._cancelled = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "function": None}

    def cancel(self) -> None:
        """On the worker: stop the node at its next await, stream chunk, heartbeat or subgraph step."""
        self._cancelled = True
        if self._worker:
            self._worker.cancel()

    def run(self, function: Any, send: Post) -> object:
        """Call the node, and return what the executor's future must give. Raises nothing for the node.

        ``str()`` of that says what it holds, for error messages: "result", "interrupt" or "exception ...".
        """
        asynchronous = self._brief.asynchronous or function.needs_loop
        worker = self._worker = Worker(self._brief, function, send, asynchronous=asynchronous)
        if self._cancelled:
            worker.cancel()
        if not asynchronous:
            return sync.drive(worker.work())
        import asyncio

        from stepgraph._effects import aio

        with _LOCK:
            loop = _event_loop(os.getpid())
        return asyncio.run_coroutine_threadsafe(aio.drive(worker.work()), loop).result()
