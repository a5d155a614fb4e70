"""Remembers which of the user's connections and pools were open when the process forked.

Parent and child then share their sockets, and either could read the answer to the other's write.
"""

from __future__ import annotations

import os
from typing import Any
from weakref import WeakSet

_lent: WeakSet[Any] = WeakSet()
_inherited: WeakSet[Any] = WeakSet()


def is_inherited(handle: Any) -> bool:
    """Whether a connection or pool belongs to a process that this one was forked from. It is watched from now on."""
    _lent.add(handle)
    return handle in _inherited


def _in_child() -> None:
    _inherited.update(handle for handle in _lent if not handle.closed)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
