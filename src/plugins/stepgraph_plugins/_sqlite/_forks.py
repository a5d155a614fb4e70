"""Keeps SQLite files safe when the process forks.

SQLite records in memory, once for each file, which locks the process holds. A child inherits that
record but not the locks. Every connection of the child, even a new one, then works without them, and
the next process to close the file believes that it is the last and deletes the child's log of writes.

So a fork waits for calls in progress, and savers close their own connections first. If a connection
that is not theirs to close keeps the file open, the child takes that connection's locks again before
either process goes on. A transaction in progress cannot be shared: the child is then refused the file.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from contextlib import ExitStack, suppress
from threading import RLock
from typing import NamedTuple
from weakref import WeakKeyDictionary

from stepgraph_plugins._sqlite._connections import Holder

# (length, start) of the shared locks that an idle connection in WAL mode holds. They are how different
# versions of SQLite share a file, so they do not change.
_DATABASE_BYTES = (510, 0x40000002)
_INDEX_BYTES = (1, 128)

no_fork = RLock()
"""Nothing forks while this is held."""
refused: set[str] = set()
"""The paths of the files that this process may not use."""

_turns: WeakKeyDictionary[Holder, RLock] = WeakKeyDictionary()
_recent: deque[str] = deque(maxlen=256)  # a lent connection may outlive its saver


class _OpenFile(NamedTuple):
    """A file that SQLite has open in WAL mode, with its descriptors for that and for the ``-shm`` index."""

    path: str
    database: int
    wal_index: int


def guard(holder: Holder) -> RLock:
    """Look after a connection for as long as it lives. Returns the lock to hold while using it."""
    with no_fork:
        if holder.path not in _recent:
            _recent.append(holder.path)
        shared = (turn for other, turn in list(_turns.items()) if holder.shares_with(other))
        return _turns.setdefault(holder, next(shared, None) or RLock())


def _identity(file: str | int) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


def _still_open(paths: set[str]) -> list[_OpenFile]:
    """Finds SQLite's own descriptors. Opening and closing another would drop all of the process's locks."""
    indexes = {path: index for path in paths if path and (index := _identity(f"{path}-shm"))}
    if not indexes:
        return []
    numbers = map(int, os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else range(1 << 14)
    descriptors = {identity: number for number in numbers if (identity := _identity(number))}
    return [
        _OpenFile(path, descriptors[database], descriptors[index])
        for path, index in indexes.items()
        if index in descriptors and (database := _identity(path)) in descriptors
    ]


if sys.platform != "win32":
    import fcntl

    class _Fork:
        """The three moments of a fork. ``no_fork`` is held from the first to the last."""

        def before(self) -> None:
            no_fork.acquire()
            self._held, self._open = ExitStack(), list[_OpenFile]()
            self._held.callback(no_fork.release)
            self._holders, self._unsafe = list[Holder](), set[str]()
            for holder, turn in list(_turns.items()):
                self._held.enter_context(turn)
                self._holders.append(holder)
            self._unsafe = {holder.path for holder in self._holders if not holder.before_fork()} - {""}
            if found := _still_open({*_recent, *(holder.path for holder in self._holders)} - refused):
                self._pipe = os.pipe()
                self._open = found

        def in_parent(self) -> None:
            with self._held:
                self._holders = []
                if self._open:  # until the child has its locks, only the parent's keep the log from being deleted
                    listen, tell = self._pipe
                    self._held.callback(os.close, listen)
                    os.close(tell)
                    os.read(listen, 1)

        def in_child(self) -> None:
            with self._held:
                refused.update(self._unsafe)
                for end in self._pipe if self._open else ():
                    self._held.callback(os.close, end)
                for file in self._open:
                    try:
                        fcntl.lockf(file.database, fcntl.LOCK_SH | fcntl.LOCK_NB, *_DATABASE_BYTES)
                        fcntl.lockf(file.wal_index, fcntl.LOCK_SH | fcntl.LOCK_NB, *_INDEX_BYTES)
                    except OSError:
                        refused.add(file.path)
                while self._holders:
                    self._holders.pop().in_child()

    _fork = _Fork()
    os.register_at_fork(before=_fork.before, after_in_parent=_fork.in_parent, after_in_child=_fork.in_child)
