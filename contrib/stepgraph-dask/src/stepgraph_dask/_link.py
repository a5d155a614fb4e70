"""The caller's side of a cluster: it sends code and jobs, and follows each job to its end.

Jobs are followed on the client's own event loop, so blocking and asynchronous clients work alike.
"""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker

from stepgraph.errors import SerializationError
from stepgraph.executors import Job
from stepgraph_dask._client import OwnClient, connect
from stepgraph_dask._pickling import Classes, copied_modules, copy_from_now_on, dumps, loads
from stepgraph_dask._scheduler import TOPIC, Exchange
from stepgraph_dask._waiting import shielded, start
from stepgraph_dask._worker import Order, Refusal, run_job

_listeners: dict[str, Callable[[bytes], None]] = {}
"""By the key of a Dask task. A client has one handler for a topic, however many executors share it."""


def _hear(event: tuple[str, bytes]) -> None:
    key, data = event
    if listener := _listeners.get(key):
        listener(data)


@dataclass
class _Code:
    data: bytes
    classes: Classes
    modules: frozenset[str]
    """The modules that were being copied when it was pickled."""
    token: str = field(default_factory=lambda: uuid4().hex)
    connection: object = None
    """The connection to the scheduler during which it was sent there."""


@dataclass
class _Parcel:
    """A job, ready to go."""

    node: str
    code: _Code
    data: bytes
    classes: Classes


class Link:
    """Shared by an executor and those derived from it. It connects when the first job comes."""

    def __init__(self, client: Client | None, address: str | None) -> None:
        self._client, self._address, self._owns = client, address, client is None
        self._lock = Lock()
        self._failure: OSError | None = None
        self._codes: weakref.WeakKeyDictionary[Any, _Code] = weakref.WeakKeyDictionary()
        self._code_lock = Lock()
        self._sending = asyncio.Lock()
        self._connection: object = None

    def submit(self, job: Job, relay: Callable[[Any], None], resources: dict[str, float]) -> Future[Any]:
        """See ``BaseExecutor.submit``."""
        parcel, failure = self._pack(job), self._failure
        with self._lock:  # held until the job is on the client's loop, which stops when the client is replaced
            # Tasks that waited while an attempt failed share its failure, instead of each waiting in turn.
            if self._owns and (self._client is None or self._client.status != "running") and failure is self._failure:
                self._replace_client()
            client = self._usable_client(job.node)
            work = self._follow(client, job, parcel, relay, resources)
            return start(work, _loop_of(client), partial(_lost, job.node))

    def _replace_client(self) -> None:
        self._discard_client()
        try:
            self._client = connect(self._address)
            self._sending = asyncio.Lock()  # the new client has a new loop
        except OSError as error:
            self._failure = error

    def _discard_client(self) -> None:
        if isinstance(client := self._client, OwnClient):
            self._client = None
            client.discard()

    def _usable_client(self, node: str) -> Client:
        client = self._client
        if client is None:
            raise ConnectionError(
                f"Node {node!r} cannot run: no Dask scheduler answers at {self._address}. "
                "Start one with `dask scheduler`, or correct the address."
            ) from self._failure
        if not self._owns and client.status in ("closing", "closed"):
            raise RuntimeError(f"Node {node!r} cannot run: the Dask client of its executor has been closed.")
        return client

    def _pack(self, job: Job, stale: _Code | None = None) -> _Parcel:
        with self._code_lock:
            code = self._codes.get(job.function)
            if code is None or code is stale:
                modules = copied_modules()
                code = self._codes[job.function] = _Code(*dumps(job.function, {}, job.node, "code"), modules)
                weakref.finalize(job.function, self._drop, code.token).atexit = False
        return _Parcel(job.node, code, *dumps(job, code.classes, job.node, "input, config or context"))

    def _drop(self, token: str) -> None:
        async def drop(client: Client) -> None:
            with suppress(OSError, RuntimeError):  # the scheduler drops it anyway once the client has gone
                await _scheduler_of(client).stepgraph_drop(token=token)

        if (client := self._client) and client.status == "running" and self._connection is not None:
            asyncio.run_coroutine_threadsafe(drop(client), _loop_of(client))

    async def _follow(
        self, client: Client, job: Job, parcel: _Parcel, relay: Callable[[Any], None], resources: dict[str, float]
    ) -> Any:
        try:
            while not isinstance(result := await self._run(client, parcel, relay, resources), bytes):
                if result is None:  # the scheduler has dropped the code, so it is sent again
                    parcel.code.connection = None
                    continue
                # A file that the workers cannot import is sent to them inside the pickles.
                if not result.missing or result.missing in parcel.code.modules or not copy_from_now_on(result.missing):
                    raise SerializationError(result.message)
                parcel = self._pack(job, stale=parcel.code)
            return loads(result, parcel.classes, job.node, "result, interrupt or exception")[0]
        except KilledWorker as error:
            raise RuntimeError(
                f"Node {job.node!r} was given up after {error.allowed_failures + 1} Dask workers died while they "
                f"had it, the last at {error.last_worker.address}. It may use too much memory, or crash Python."
            ) from error
        except SerializationError:
            raise
        except Exception as error:
            # What a client raises while it closes depends on how far it has got.
            if isinstance(error, CancelledError | OSError) or client.status != "running":
                raise _lost(job.node) from error
            raise

    async def _run(
        self, client: Client, parcel: _Parcel, relay: Callable[[Any], None], resources: dict[str, float]
    ) -> bytes | Refusal | None:
        await self._send_code(client, parcel)
        # A key of its own keeps equal inputs apart, and its first part groups a node's tasks on the dashboard.
        key = f"{parcel.node}-{uuid4().hex}"
        order = Order(parcel.node, parcel.code.token, parcel.data, client.id)
        future: Any = client.submit(run_job, order, key=key, resources=resources or None)
        failures: list[Exception] = []

        def listen(data: bytes) -> None:
            try:
                relay(loads(data, parcel.classes, parcel.node, "chunk")[0])
            except Exception as error:
                failures.append(error)
                del _listeners[key]
                future.release()

        # Messages and the news of the task's end share one ordered stream, so none can come late.
        _listeners[key] = listen
        try:
            # A client fetches many results in one request, which a cancelled waiter would cancel for them all.
            result: bytes | Refusal | None = await shielded(future.result())
        except CancelledError:
            if not failures:
                raise
        finally:
            _listeners.pop(key, None)
            future.release()  # this cancels a task that is still under way, and ends the shielded wait
        if failures:
            raise failures[0]
        return result

    async def _send_code(self, client: Client, parcel: _Parcel) -> None:
        """A scheduler forgets a client that loses its connection, so everything is sent again after that."""
        async with self._sending:
            connection, code = client.scheduler_comm, parcel.code
            _require(client, connection)
            if self._connection is not connection:
                try:
                    await client.register_plugin(Exchange())
                except ImportError as error:
                    raise RuntimeError(
                        f"Node {parcel.node!r} cannot run: install stepgraph-dask on the Dask scheduler and workers."
                    ) from error
                client.subscribe_topic(TOPIC, _hear)
                self._connection = connection
            if code.connection is not connection:
                await _scheduler_of(client).stepgraph_put(token=code.token, data=code.data, client=client.id)
                code.connection = connection
            # A client fails only the tasks that it had when it was cut off. A later one could wait for good.
            _require(client, connection)

    def close(self) -> None:
        """Close a client that was made here. One that was given stays open."""
        with self._lock:
            self._discard_client()


def _lost(node: str) -> ConnectionError:
    return ConnectionError(
        f"Node {node!r} was lost: its Dask client was closed or cut off, or the cluster was restarted."
    )


def _require(client: Client, connection: object) -> None:
    if client.status != "running" or client.scheduler_comm is not connection:
        raise ConnectionError(f"The Dask client lost its connection, and is {client.status}.")


def _loop_of(client: Client) -> asyncio.AbstractEventLoop:
    loop: Any = client.loop
    return loop.asyncio_loop  # type: ignore[no-any-return]


def _scheduler_of(client: Client) -> Any:
    if client.scheduler is None:
        raise ConnectionError("The Dask client is closed.")
    return client.scheduler
