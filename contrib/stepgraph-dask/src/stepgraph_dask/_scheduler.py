"""The part that runs on Dask's scheduler: it holds nodes' code for workers to fetch.

As a dependency of the tasks, code would draw them all to the one worker that had it, and be lost
with that worker.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from distributed import Scheduler, SchedulerPlugin


@dataclass
class _Entry:
    data: bytes
    client: str
    workers: set[str] = field(default_factory=set)


class CodeLibrary(SchedulerPlugin):
    """Keeps each piece of code until the client that sent it drops it or goes away."""

    name = "stepgraph-code"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._entries: dict[str, _Entry] = {}
        scheduler.handlers.update(stepgraph_put=self._put, stepgraph_get=self._get, stepgraph_drop=self._drop)

    def _put(self, token: str, data: bytes, client: str) -> None:
        self._entries[token] = _Entry(data, client)

    def _get(self, token: str, worker: str) -> bytes:
        entry = self._entries[token]
        entry.workers.add(worker)
        return entry.data

    def _drop(self, token: str) -> None:
        if entry := self._entries.pop(token, None):
            for worker in entry.workers.intersection(self._scheduler.workers):
                self._scheduler.worker_send(worker, {"op": "stepgraph-drop", "token": token})

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for token in [token for token, entry in self._entries.items() if entry.client == client]:
            self._drop(token)
