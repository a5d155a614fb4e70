"""Run stepgraph's nodes on a Dask cluster."""

from stepgraph import hookimpl
from stepgraph_dask._executor import DaskExecutor

__all__ = ["DaskExecutor"]


@hookimpl
def stepgraph_executors() -> dict[str, type]:
    return {"dask": DaskExecutor}
