"""The part that runs on Dask's scheduler: it holds nodes' code, and passes their messages on.

As a dependency of the tasks, code would draw them all to the one worker that had it. As Dask events,
messages would stay in the scheduler's log for good.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from distributed import Scheduler, SchedulerPlugin

TOPIC = "stepgraph"
"""A client hears its jobs' messages as events of this topic."""


@dataclass
class _Entry:
    data: bytes
    client: str
    workers: set[str] = field(default_factory=set)


class Exchange(SchedulerPlugin):
    """Keeps each piece of code until the client that sent it drops it or goes away."""

    name = "stepgraph-exchange"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._entries: dict[str, _Entry] = {}
        scheduler.handlers.update(stepgraph_put=self._put, stepgraph_get=self._get, stepgraph_drop=self._drop)
        scheduler.stream_handlers["stepgraph-relay"] = self._relay

    def _relay(self, client: str, key: str, data: bytes, worker: str) -> None:
        """Pass a message on, if the client still wants its task.

        A client that lost its connection comes back under the same id, and wants nothing. If any message
        reaches it together with the scheduler's greeting, it fails an assertion and never connects again.
        """
        listener = self._scheduler.clients.get(client)
        if listener is not None and self._scheduler.tasks.get(key) in listener.wants_what:
            self._scheduler.client_send(client, {"op": "event", "topic": TOPIC, "event": (key, data)})

    def _put(self, token: str, data: bytes, client: str) -> None:
        """Refuses a client that has gone, whose code would stay for good, and one that would hear no result.

        The scheduler can delete a client's new stream while it clears up after the old one.
        """
        if client not in self._scheduler.clients or client not in self._scheduler.client_comms:
            raise ConnectionError("The Dask scheduler has lost its connection to the client.")
        self._entries.setdefault(token, _Entry(data, client)).client = client

    def _get(self, token: str, worker: str) -> bytes | None:
        if (entry := self._entries.get(token)) is None:
            return None
        entry.workers.add(worker)
        return entry.data

    def _drop(self, token: str) -> None:
        if entry := self._entries.pop(token, None):
            for worker in entry.workers.intersection(self._scheduler.workers):
                self._scheduler.worker_send(worker, {"op": "stepgraph-drop", "token": token})

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for token in [token for token, entry in self._entries.items() if entry.client == client]:
            self._drop(token)
