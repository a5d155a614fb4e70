"""The part that runs on a Dask worker."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from threading import Lock
from typing import Any, TypeVar

from distributed import Reschedule, Worker, WorkerPlugin, get_worker

from stepgraph.errors import SerializationError
from stepgraph.executors import Job
from stepgraph_dask._pickling import Classes, dumps, loads

T = TypeVar("T")


@dataclass(frozen=True)
class Order:
    """The argument of a Dask task."""

    node: str
    code: str
    """The token under which the scheduler holds the node's code."""
    job: bytes
    client: str
    """The id of the client that listens for the job's messages."""

    def __repr__(self) -> str:
        return f"<job of node {self.node!r}>"  # Dask logs arguments, and these hold the graph's state


@dataclass(frozen=True)
class Refusal:
    """The result of a task whose job or outcome could not travel."""

    message: str
    missing: str | None
    """The module that the worker lacks, if the node has not run for that reason."""


class _Code:
    """A node's code, which the first job that needs it fetches and loads."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.loaded: tuple[Any, Classes] | None = None
        self.data: bytes | None = None


class _Ticket:
    """Carries a cancellation to a job, which may not have been loaded yet."""

    job: Job | None = None
    cancelled = False

    def cancel(self) -> None:
        self.cancelled = True
        if self.job:
            self.job.cancel()


class _Host(WorkerPlugin):
    """Keeps code, and stops a node once Dask has let go of its task, as it does when a caller dies."""

    name = "stepgraph-jobs"

    def setup(self, worker: Worker) -> None:
        self.codes: dict[str, _Code] = {}
        self.tickets: dict[Any, _Ticket] = {}
        worker.stream_handlers["stepgraph-drop"] = lambda token: self.codes.pop(token, None)

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        if finish in ("cancelled", "released") and (ticket := self.tickets.get(key)):
            ticket.cancel()


async def _admit(worker: Worker, key: Any, ticket: _Ticket) -> _Host:
    """On the worker's loop, where no cancellation can slip between the look at the task and the ticket."""
    if _Host.name not in worker.plugins:
        await worker.plugin_add(_Host(), catch_errors=False)
    host = worker.plugins[_Host.name]
    assert isinstance(host, _Host)
    host.tickets[key] = ticket
    ticket.cancelled = worker.state.tasks[key].state == "cancelled"
    return host


def _on_loop(worker: Worker, work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, worker.loop.asyncio_loop).result()  # type: ignore[attr-defined]


def _load_code(worker: Worker, host: _Host, order: Order) -> tuple[Any, Classes] | None:
    code = host.codes.setdefault(order.code, _Code())
    with code.lock:
        if code.loaded is None:
            if code.data is None:
                fetch = worker.scheduler.stepgraph_get(token=order.code, worker=worker.address)
                code.data = _on_loop(worker, fetch)
            if code.data is None:
                host.codes.pop(order.code, None)
                return None
            code.loaded, code.data = loads(code.data, {}, order.node, "code"), None
        return code.loaded


def run_job(order: Order) -> bytes | Refusal | None:
    """The Dask task. It gives the job's pickled outcome, or ``None`` if the scheduler has dropped the node's code."""
    worker, ticket = get_worker(), _Ticket()
    key = worker.get_current_task()
    host = _on_loop(worker, _admit(worker, key, ticket))

    def send(message: Any) -> None:
        data, _ = dumps(message, classes, order.node, "chunk")
        relayed = {"op": "stepgraph-relay", "client": order.client, "key": key, "data": data}
        worker.loop.add_callback(worker.batched_send, relayed)

    try:
        if (code := _load_code(worker, host, order)) is None:
            return None
        function, classes = code
        job, classes = loads(order.job, classes, order.node, "input")
        ticket.job = job
        if ticket.cancelled:
            job.cancel()
        outcome = job.run(function, send)
    except SerializationError as error:
        cause = error.__cause__
        return Refusal(str(error), cause.name if isinstance(cause, ModuleNotFoundError) else None)
    finally:
        del host.tickets[key]
    if ticket.cancelled:
        raise Reschedule  # Dask ignores this, unless it has come to want the task again
    try:
        return dumps(outcome, classes, order.node, str(outcome))[0]
    except SerializationError as error:
        return Refusal(str(error), None)
