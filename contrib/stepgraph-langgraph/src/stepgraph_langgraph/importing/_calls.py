"""Finds which call of which ``@task`` function each stored result belongs to.

A result is stored under a digest of its caller, its function's name and its number among the caller's calls.
So names and numbers are tried, the likeliest first, until every result is accounted for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from stepgraph_langgraph.importing._ids import Spot, StepIds
from stepgraph_langgraph.importing._program import Program

_FEW, _MANY = 4, 4096
"""How many calls in a row may have stored nothing, as those that were running when their process died."""
_MOST_TRIES = 200_000
"""For each way of searching, beside those that a find pays for. That takes about a second."""


class CallSearch:
    """Looks for the ``wanted`` ids. ``calls`` has those found, by their callers' ids and their numbers."""

    def __init__(self, ids: StepIds, wanted: Collection[str]) -> None:
        self._ids, self.missing, self._tries = ids, set(wanted), 0
        self.calls: defaultdict[str, dict[int, Spot]] = defaultdict(dict)

    def run(self, tasks: list[Spot], program: Program, seen_names: Iterable[str]) -> None:
        """Search inside these tasks. ``seen_names`` are those that the thread's namespaces show."""
        if not (self.missing and tasks):
            return
        names = sorted({*program.task_names, *seen_names})
        self._search(tasks, names, _FEW)
        if self.missing:
            self._search(tasks, more := sorted({*names, *program.possible_task_names}), _FEW)
            names = sorted({*names, *(call.name for calls in self.calls.values() for call in calls.values())})
            self._search(tasks, names, _MANY)
            for depth in (1, 2):
                self._search(tasks, names, _FEW, unseen=depth)
            self._search(tasks, more, _FEW, unseen=1)

    def _search(self, tasks: list[Spot], names: list[str], gap: int, unseen: int = 0) -> None:
        self._tries = _MOST_TRIES
        for task in tasks:
            self._inside(task, names, gap, unseen)

    def _inside(self, caller: Spot, names: list[str], gap: int, unseen: int) -> bool:
        """Whether the caller has any call. ``unseen`` is how many levels of calls that stored nothing to look in."""
        calls, number = self.calls.get(caller.id, {}), 0
        end = max(calls, default=-1) + 1 + gap
        while self.missing and self._tries > 0 and number < end:
            if number not in calls and (call := self._call(caller, number, names, gap, unseen)):
                calls = self.calls[caller.id]
                calls[number], end = call, max(end, number + 1 + gap)
                self._tries += len(names) * (gap + 1) if gap == _FEW else 0
            number += 1
        for call in list(calls.values()):
            self._inside(call, names, gap, unseen)
        return bool(calls)

    def _call(self, caller: Spot, number: int, names: list[str], gap: int, unseen: int) -> Spot | None:
        self._tries -= len(names)
        tried = [self._ids.call(caller, name, number) for name in names]
        for call in tried:
            if call.id in self.missing:
                self.missing.remove(call.id)
                return call
        return next((call for call in tried if unseen and self._inside(call, names, gap, unseen - 1)), None)
