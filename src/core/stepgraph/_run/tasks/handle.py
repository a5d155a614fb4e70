"""What an adapter can do for a running node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from stepgraph._complaints import suggest
from stepgraph._effects import Stopped
from stepgraph._program.adapters import Adapter
from stepgraph._program.drafts import complain
from stepgraph.errors import InvalidUpdateError, PluginError

if TYPE_CHECKING:
    from stepgraph._types.runtime import Runtime


class TaskHandle:
    """One attempt of a task. Any thread may use it."""

    def __init__(self, attempt: Any) -> None:
        self._attempt = attempt

    def __deepcopy__(self, memo: object) -> TaskHandle:
        return self  # users copy configs, and a config holds its methods

    @property
    def runtime(self) -> Runtime[Any]:
        """What the node's ``runtime`` parameter gets."""
        return self._attempt.runtime  # type: ignore[no-any-return]

    def read(self, keys: Iterable[str], *, fresh: bool = False) -> dict[str, Any]:
        """Those of these state keys that had a value as the step began. ``fresh`` applies the attempt's own writes."""
        attempt = self._attempt
        known = attempt.run.program.state_view.names
        names = [key for key in keys if key in known]
        values: dict[str, Any] = attempt.state.preview(names, attempt.writes[:]) if fresh else attempt.state.read(names)
        return values

    def write(self, writes: Iterable[tuple[str, Any]]) -> None:
        """Add ``(key, value)`` writes in front of the node's result. They count only if the attempt finishes."""
        attempt = self._attempt
        if attempt.stopped:
            raise Stopped
        if attempt.succeeded or attempt.task.is_call:
            why = "is a @task function, which has only its result" if attempt.task.is_call else "has already finished"
            raise InvalidUpdateError(f"{attempt.label!r} cannot write to the state: it {why}.")
        known = attempt.run.program.state_view.names
        for key, value in writes:
            if key in known:
                attempt.write_aside(key, value)
            else:
                message = f"{attempt.label!r} wrote {key!r}, which is not a state key. {suggest(key, known)}"
                complain(message, attempt.strict)


def adapters_entries(attempt: Any, adapters: Iterable[Adapter]) -> Mapping[str, Any]:
    """What these adapters add to the attempt's ``configurable``."""
    entries: dict[str, Any] = {}
    for adapter in adapters:
        added = adapter.plugin.configurable(TaskHandle(attempt))
        if wrong := [key for key in added if not key.startswith("__")]:
            raise PluginError(
                f"{type(adapter.plugin).__name__}.configurable gave the key {wrong[0]!r}. Start it with '__'."
            )
        entries.update(added)
    return entries
