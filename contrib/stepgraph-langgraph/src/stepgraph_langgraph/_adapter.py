"""Puts into each task's config the entries through which libraries reach LangGraph's engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from stepgraph import hookimpl
from stepgraph.adapters import BaseAdapter, TaskHandle
from stepgraph_langgraph._names.constants import CONFIG_KEY_READ, CONFIG_KEY_RUNTIME, CONFIG_KEY_SEND


class LangGraphAdapter(BaseAdapter):
    """It takes no events, so a task that never reads its config pays nothing for it."""

    spare_keys = ("ag-ui", "copilotkit", "tools", "removal_schema")
    """ag-ui-langgraph puts the first three in its input, and a node of trustcall returns the last."""

    def configurable(self, task: TaskHandle) -> Mapping[str, Any]:
        return {
            CONFIG_KEY_READ: partial(_read, task),
            CONFIG_KEY_SEND: task.write,
            CONFIG_KEY_RUNTIME: task.runtime,
            "__trace_results": True,  # readers of astream_events tell a node's Command from its dict
        }


def _read(task: TaskHandle, select: str | Iterable[str], fresh: bool = False) -> Any:
    """One key's value, which is None if it has none, or a dict of several."""
    if isinstance(select, str):
        return task.read([select], fresh=fresh).get(select)
    return task.read(select, fresh=fresh)


@hookimpl
def stepgraph_adapters() -> dict[str, type]:
    return {"langgraph": LangGraphAdapter}
