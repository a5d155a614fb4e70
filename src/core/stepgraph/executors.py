"""The contract of an executor."""

from typing import TYPE_CHECKING, Any

from stepgraph._effects.executor import BaseExecutor

__all__ = ["BaseExecutor", "Job"]

if TYPE_CHECKING:
    from stepgraph._run.remote.job import Job
else:

    def __getattr__(name: str) -> Any:  # only remote executors pay for importing it
        if name != "Job":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from stepgraph._run.remote.job import Job

        return Job
