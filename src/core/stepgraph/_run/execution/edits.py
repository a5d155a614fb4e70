"""The strict check that a node returns whatever it edits."""

from __future__ import annotations

from collections import deque
from typing import Any

from stepgraph._kernel.copies import field_names, isolate
from stepgraph._names import ROOT
from stepgraph._run.tasks.attempt import Attempt
from stepgraph.errors import InvalidUpdateError


class EditGuard:
    """Gives a node a copy of the state, and notices an edit of it that the node does not return."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        shared = self._parts(attempt.read())
        untracked = attempt.state.topology.untracked
        memo = {id(value): value for key, value in shared.items() if key in untracked}
        self.input = isolate(attempt.read(), deep=True, shared=memo)
        self._before = {
            key: _print(value, {}) for key, value in self._parts(self.input).items() if key not in untracked
        }

    def _parts(self, state: Any) -> dict[str, Any]:
        single = self._attempt.node.reader.single
        if single is not None and not self._attempt.task.send:
            return {single: state}
        if isinstance(state, dict):
            return state
        return {name: getattr(state, name, None) for name in field_names(state) or ()}

    def check(self) -> None:
        """Raise for the first key that was edited and not written."""
        attempt, topology = self._attempt, self._attempt.state.topology
        written = {name for name, _ in attempt.writes}
        after = self._parts(self.input)
        for key in {**self._before, **after}:
            if key not in topology.channels or key in written or key in topology.untracked:
                continue
            if key not in after or self._before.get(key) != _print(after[key], {}):
                what = "the state" if key == ROOT else f"the state key {key!r}"
                raise InvalidUpdateError(
                    f"Node {attempt.name!r} edited {what} in place but did not return it, so the edit would not be "
                    "stored. Return the new value, or edit a copy."
                )


def _print(value: Any, seen: dict[int, int]) -> Any:
    """Something that compares equal for as long as the value is not edited."""
    if value is None or type(value) in (str, int, bool, bytes):
        return type(value), value
    if isinstance(value, (float, bytearray)):
        return repr(value)
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    if isinstance(value, dict):
        return [(key, _print(item, seen)) for key, item in value.items()]
    if isinstance(value, (list, tuple, deque)):
        return [_print(item, seen) for item in value]
    if isinstance(value, set):
        return frozenset(value)
    return [_print(getattr(value, name, None), seen) for name in field_names(value) or ()] or id(value)
