"""Finds the lulls of a run: the stretches in which none of users' code runs, so that nothing is edited in place.

The freezer checks an object once in a lull, however often it is stored. That counts most where a long conversation
passes from one subgraph to the next, which stores it six times between two nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph._run.persist.handovers import is_bare_subgraph
from stepgraph._storage.values.freezing import Freezer
from stepgraph._storage.values.remembered import Lull


class Lulls:
    """Follows one run whose program is ``inert``, which nobody observes, and beside which no node runs."""

    __slots__ = ("_freezer", "_offered")

    def __init__(self, freezer: Freezer, lull: Lull) -> None:
        self._freezer, freezer.lull = freezer, lull
        self._offered: Lull | None = None

    def go_on_through(self, tasks: Sequence[Any]) -> bool:
        """These tasks are about to run. The lull ends, unless all that they do is write the input."""
        freezer, self._offered = self._freezer, None
        if len(tasks) == 1 and not (node := tasks[0].node).routers:
            if node.action is None:
                if node.reader.mapper is None:
                    return True
            elif tasks[0].send is None and is_bare_subgraph(node):
                self._offered = freezer.lull
        freezer.lull = None
        return False

    def after(self, tasks: Sequence[Any]) -> None:
        """The tasks' writes have been applied. An operator may have called a method of one that is a user's object."""
        if self._freezer.lull is None or any(type(value).__module__ != "builtins" for _, value in tasks[0].writes):
            self._freezer.lull = {}

    def hand_down(self) -> Lull | None:
        """The lull that a subgraph may go on with, if it is all of the step. It is given once."""
        lull, self._offered = self._offered, None
        return lull
