"""How a node on a worker reaches the graph's store and cache: the worker opens the same data for itself."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepgraph._store.opening import Openable

_MOST_KEPT = 32
_opened: dict[tuple[int, str], Any] = {}
"""By process and identity. One instance serves all of a worker's jobs, so that each does not connect again."""


@dataclass(frozen=True)
class Reopening:
    """The way to a store or a cache, or the reason why there is none.

    An executor may leave out the private field if it cannot be pickled, so that nodes which do not need it still run.
    """

    identity: str = ""
    reason: str = "It cannot be pickled. If it embeds, make `embed` a function that builds its model when first called"
    _opener: Callable[[], Any] | None = None

    @classmethod
    def of(cls, plugin: Any) -> Reopening | None:
        """On the caller's side. None if the graph has no such plugin."""
        if plugin is None:
            return None
        try:
            opener = type(plugin).opener(plugin) if isinstance(plugin, Openable) else None
        except Exception as error:
            return cls(reason=str(error))
        if opener is None:
            return cls(
                reason=f"Another process cannot open this {type(plugin).__name__}. Use SQLite, PostgreSQL or Redis"
            )
        return cls(identity=vars(plugin).setdefault("_stepgraph_identity", os.urandom(16).hex()), _opener=opener)

    def open(self) -> tuple[Any, str]:
        """On the worker: the plugin, or None and the reason."""
        key = os.getpid(), self.identity
        if (found := _opened.get(key)) is None and self._opener is not None:
            try:
                found = _opened.setdefault(key, self._opener())
            except Exception as error:
                return None, str(error)
            for oldest in list(_opened)[:-_MOST_KEPT]:
                _opened.pop(oldest, None)
        return found, self.reason
