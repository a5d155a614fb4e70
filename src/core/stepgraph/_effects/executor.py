"""The contract of an executor plugin."""

from __future__ import annotations

from collections.abc import Callable
from threading import Thread
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from concurrent.futures import Future


class BaseExecutor:
    """Decides how many of a step's tasks overlap, and where they run.

    A local executor overrides ``spawn``. A remote one sets ``remote`` and overrides ``submit``.
    Planning, routing, retries and commits always stay in the calling process.
    """

    concurrency: int = 64
    """How many tasks of one step may be under way at once, unless ``max_concurrency`` says."""
    remote: bool = False
    """Whether nodes are called through ``submit``."""

    def spawn(self, work: Callable[[], object]) -> None:
        """Call ``work`` soon, on another thread of this process. It never raises."""
        Thread(target=work, name="stepgraph", daemon=True).start()

    def submit(self, job: Any, relay: Callable[[Any], None]) -> Future[Any]:
        """Have ``job.run(function, send)`` called elsewhere, and give a future of its result.

        ``job`` is a ``stepgraph.executors.Job``. ``function`` is ``job.function``, which travels apart from it so
        that it can be sent once. Every message given to ``send`` there must reach ``relay`` here, in order,
        before the future completes. Cancelling the future asks for the job to stop.
        """
        raise NotImplementedError(f"{type(self).__name__} sets remote = True, so it must define submit().")

    def close(self) -> None:
        """Release whatever the executor holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
