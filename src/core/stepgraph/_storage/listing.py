"""Finds threads. Their tokens give the order and say which are worth reading, and their records decide."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, get_args

from stepgraph._complaints import suggest
from stepgraph._effects import Steps
from stepgraph._storage.formats import tokens
from stepgraph._storage.formats.checkpoint_ids import id_start
from stepgraph._storage.formats.records import AFTER
from stepgraph._storage.standing import Standing, standing_of
from stepgraph._storage.thread import StoredThread, saver_call
from stepgraph._types.snapshots import Status, ThreadInfo
from stepgraph.errors import SerializationError, StorageError, ThreadConflictError

_INDEX = "tokens_by_mark"
_FIRST_PAGE, _LARGEST_PAGE = 64, 4096
Head = tuple[str, str]
"""A token, or "" if it is missing, and its thread."""


def _marks_for(status: str) -> Collection[str]:
    """The marks that a thread with this status can have."""
    at_rest = [tokens.AT_REST[status], tokens.UNMARKED] if status in tokens.AT_REST else []
    return [*at_rest, *tokens.UNDER_LEASE, *([tokens.EXPIRING] if status == "paused" else [])]


def has_index(saver: Any) -> bool:
    """An index knows threads as its own class stores them. A subclass that changes ``logs`` must bring its own."""
    for owner in type(saver).__mro__:
        if _INDEX in vars(owner):
            return True
        if "logs" in vars(owner):
            break
    return False


class Heads:
    """The threads with these marks, or all, whose tokens sort before ``before``. They come newest first."""

    def __init__(self, saver: Any, marks: Collection[str] | None, before: str = AFTER) -> None:
        self._saver, self._marks, self._before = saver, marks, before
        self._pages: dict[str, list[Head]] | None = None
        """What has been fetched for each mark and not given out, oldest first."""
        self._more: dict[str, tuple[str, int]] = {}
        """For each mark that may have more: below which token, and how many to fetch."""

    def take(self) -> Steps[Head | None]:
        """The next one."""
        if self._pages is None:
            self._pages = {}
            if self._marks is not None and has_index(self._saver):
                self._more = dict.fromkeys(self._marks, (self._before, _FIRST_PAGE))
            else:
                self._pages[""] = yield from self._scan()
        while empty := [mark for mark in self._more if not self._pages.get(mark)]:
            self._pages[empty[0]] = yield from self._fetch(empty[0])
        newest = max((page for page in self._pages.values() if page), key=lambda page: page[-1], default=None)
        return newest.pop() if newest else None

    def _fetch(self, mark: str) -> Steps[list[Head]]:
        before, size = self._more.pop(mark)
        rows = yield saver_call(self._saver, _INDEX, mark, before, size)
        if rows is None:
            self._more.clear()
            return (yield from self._scan())
        if len(rows) >= size:
            self._more[mark] = rows[-1][1], min(4 * size, _LARGEST_PAGE)
        return [(token, thread) for thread, token in reversed(rows)]

    def _scan(self) -> Steps[list[Head]]:
        heads = []
        for thread in {thread for thread, _ in (yield saver_call(self._saver, "logs", None))}:
            token = yield saver_call(self._saver, "head", thread)
            heads.append((token if isinstance(token, str) else "", thread))
        wanted = [head for head in heads if self._marks is None or tokens.mark_of(head[0])[:1] in self._marks]
        return sorted(head for head in wanted if self._before == AFTER or head[0] < self._before)


def look_at(saver: Any, thread_id: str, token: str = "") -> Steps[Standing | None]:
    """How a thread stands, or None if there is none. Damage is a status, so that it cannot hide other threads."""
    while True:
        thread = StoredThread(saver, thread_id)
        try:
            with suppress(ThreadConflictError):  # it was pruned meanwhile
                thread.stand_at(token) if token else (yield from thread.open())
                found = yield from standing_of(thread)
                return found if found.record or (yield from thread.namespaces()) else None
        except (StorageError, SerializationError) as error:
            if error in thread.failures:  # the store is out of reach, which says nothing about the thread
                raise
            return Standing(thread=thread, status="damaged", problem=str(error))
        token = ""


def find(
    saver: Any,
    keep: Callable[[Standing], object],
    *,
    graph: str | None = None,
    status: str | None = None,
    node: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    before: datetime | str | None = None,
    limit: int | None = None,
) -> Steps[None]:
    """Call ``keep`` with each thread that passes the filters, newest first."""
    if status not in (None, *get_args(Status)):
        raise ValueError(f"{status!r} is not a status. {suggest(status, get_args(Status))}")
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise ValueError(f"limit must be a whole number from 0 up, not {limit!r}.")
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata takes a dict such as {{'team': 'a'}}, not {metadata!r:.80}.")
    for key, value in (metadata or {}).items():
        if not isinstance(value, str | int | float | None):
            raise TypeError(
                f"Threads keep only text, numbers and booleans as metadata, so none has {key}={value!r:.80}."
            )
    # Only a scan finds a thread whose token is damaged, or one that changes its mark while the list is made.
    marks = None if status == "damaged" or not (status or limit) else _marks_for(status) if status else tokens.MARKS
    moment = None if before is None else _moment(before)
    heads, seen = Heads(saver, marks, AFTER if moment is None else _bound(moment)), set[str]()

    def passes(info: ThreadInfo) -> bool:
        if moment and not (info.updated_at and info.updated_at < moment):
            return False
        tagged = all(key in info.metadata and info.metadata[key] == value for key, value in (metadata or {}).items())
        return tagged and graph in (None, info.graph) and status in (None, info.status) and node in (None, *info.next)

    while len(seen) != limit and (head := (yield from heads.take())):
        found = None if head[1] in seen else (yield from look_at(saver, head[1], head[0]))
        if found and passes(found.info):
            seen.add(head[1])
            keep(found)


def list_threads(saver: Any, **filters: Any) -> Steps[list[ThreadInfo]]:
    """``saver.threads``."""
    found: list[ThreadInfo] = []
    yield from find(saver, lambda standing: found.append(standing.info), **filters)
    return found


def _moment(given: datetime | str) -> datetime:
    """A time without a zone is local, as elsewhere in Python."""
    try:
        return (given if isinstance(given, datetime) else datetime.fromisoformat(given)).astimezone()
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"before takes a datetime, or one in ISO 8601, not {given!r:.80}.") from None


def _bound(moment: datetime) -> str:
    """A token above those of every earlier thread. A datetime is coarser than an id, so this errs upwards."""
    return id_start(min(max(0, int(moment.timestamp() * 1e9) + 1000), 2**64 - 1))
