"""The executor that users hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

import dask.config
from distributed import Client

import stepgraph
from stepgraph.executors import BaseExecutor, Job
from stepgraph_dask._link import Link


class DaskExecutor(BaseExecutor):
    """Runs nodes on the workers of a Dask cluster, for ``compile(executor=...)`` or ``add_node(executor=...)``.

    Give it a scheduler's ``address`` or a ``client``. With neither, it takes the address from Dask's
    configuration (``DASK_SCHEDULER_ADDRESS``). It connects when its first node runs, and never starts
    a cluster. ``concurrency`` is how many tasks of one step are handed to Dask at once.
    """

    remote = True

    def __init__(self, address: str | None = None, *, client: Client | None = None, concurrency: int = 256) -> None:
        if not isinstance(address, str | None):
            raise TypeError(
                f"address takes text such as 'tcp://127.0.0.1:8786', not a {type(address).__name__}. "
                "Pass a Client as client=..., and a cluster as address=cluster.scheduler_address."
            )
        if not isinstance(client, Client | None):
            raise TypeError(f"client takes a distributed.Client, not a {type(client).__name__}.")
        if client is not None and address is not None:
            raise ValueError("Give the Dask executor an address or a client, not both.")
        if client is None and not (address := address or dask.config.get("scheduler-address", None)):
            raise ValueError(
                "The Dask executor needs a cluster. Pass address='tcp://HOST:8786' or client=..., "
                "or set DASK_SCHEDULER_ADDRESS."
            )
        if not (isinstance(concurrency, int) and concurrency >= 1):
            raise ValueError(f"concurrency must be a whole number from 1 up, not {concurrency!r}.")
        self.concurrency = concurrency
        self._link = Link(client, address)
        self._resources: dict[str, float] = {}

    def with_resources(self, **resources: float) -> Self:
        """An executor on the same connection whose tasks each also hold these worker resources, such as ``GPU=1``.

        Such a task waits until a worker that was started with enough of them has them free.
        """
        for name, amount in resources.items():
            if not (isinstance(amount, int | float) and 0 < amount < math.inf):
                raise ValueError(f"The amount of the resource {name!r} must be a number above 0, not {amount!r}.")
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _resources=self._resources | resources)
        return twin

    def submit(self, job: Job, relay: Callable[[Any], None]) -> Future[Any]:
        return self._link.submit(job, relay, self._resources)

    def close(self) -> None:
        """Close the connection that it made, if any. A client that it was given stays open."""
        self._link.close()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    __copy__ = with_resources

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph that a remote node calls is already on a worker, and its nodes stay there."""
        return stepgraph.executor, ("threads",)
