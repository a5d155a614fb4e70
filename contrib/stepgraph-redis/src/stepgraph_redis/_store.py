"""Long-term memory in Redis. The server keeps items in order and expires them; filters and ranking run here."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import Any, Self

from stepgraph.errors import StorageError
from stepgraph.store.base import (
    DatabaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    compile_filter,
)
from stepgraph_redis import _store_scripts as lua
from stepgraph_redis._clients import Server
from stepgraph_redis._link import Link, Steps, decode, encode, pages, script
from stepgraph_redis._vectors import likeness, pack, unit

Vectors = list[list[float]]

_SUBJECT = "the store"
_EPOCH = datetime.fromtimestamp(0, UTC)


class RedisStore(DatabaseStore):
    """Keeps items in Redis, as JSON. It needs no module on the server.

    ``redis`` is a URL or a client of redis-py. ``index`` turns on search by meaning, and ``ttl`` sets how items expire.
    Every key starts with ``prefix``. Once the server has gone away, a call keeps trying for ``reconnect_timeout``
    seconds. A batch's reads come before its writes, which land together.
    """

    def __init__(
        self,
        redis: Server,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        prefix: str = "stepgraph:store:",
        reconnect_timeout: float = 30,
    ) -> None:
        super().__init__(index=index, ttl=ttl)
        if not (ttl or {}).get("omit_expired", True):
            raise ValueError("RedisStore never returns an expired item. Leave out omit_expired=False.")
        self._link, self._prefix = Link(redis, reconnect_timeout), encode(prefix)
        again = partial(type(self), redis, index=index, ttl=ttl, prefix=prefix, reconnect_timeout=reconnect_timeout)
        self._opener = again if isinstance(redis, str) else None

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        return cls(url, **options)

    def close(self) -> None:
        super().close()
        self._link.clients.close()

    def opener(self) -> Callable[[], Any] | None:
        return self._opener

    def apply(self, ops: Sequence[Op], vectors: Sequence[Vectors]) -> list[Result]:
        return self._link.run(_SUBJECT, self._apply(ops, vectors))

    async def aapply(self, ops: Sequence[Op], vectors: Sequence[Vectors]) -> list[Result]:
        return await self._link.arun(_SUBJECT, self._apply(ops, vectors))

    def remove_expired(self) -> int:
        return self._link.run(_SUBJECT, self._sweep_and_call(lua.SWEEP))[0]

    def _sweep_and_call(self, source: str, *arguments: Any) -> Steps[tuple[int, Any]]:
        """How many expired items were removed first, and the script's result."""
        removed, result = 0, list[Any]()
        while not result:
            count, *result = yield script(source, (), self._prefix, *arguments, changes=source is lua.PUT)
            removed += count
        return removed, result[0]

    def _call(self, source: str, *arguments: Any) -> Steps[Any]:
        return (yield from self._sweep_and_call(source, *arguments))[1]

    def _apply(self, ops: Sequence[Op], vectors: Sequence[Vectors]) -> Steps[list[Result]]:
        puts = [
            word for op, some in zip(ops, vectors, strict=True) if isinstance(op, PutOp) for word in _words(op, some)
        ]
        results: list[Result] = [None] * len(ops)
        for page in pages([(at, op) for at, op in enumerate(ops) if isinstance(op, GetOp)]):
            found = yield from self._get([op for _, op in page])
            for (at, _), item in zip(page, found, strict=True):
                results[at] = item
        for at, op in enumerate(ops):
            if isinstance(op, SearchOp):
                results[at] = yield from self._search(op, unit(vectors[at][0]) if vectors[at] else None)
            elif isinstance(op, ListNamespacesOp):
                results[at] = yield from self._list(op)
        if puts:
            yield from self._call(lua.PUT, *puts)
        return results

    def _get(self, ops: Sequence[GetOp]) -> Steps[list[Item | None]]:
        addresses = [_address(op) for op in ops]
        rows = yield from self._call(lua.GET, "life", *addresses)
        yield from self._renew([_address(op) for op, row in zip(ops, rows, strict=True) if op.refresh_ttl and row[3]])
        return [Item(**_fields(address, row)) if row[0] else None for address, row in zip(addresses, rows, strict=True)]

    def _search(self, op: SearchOp, query: tuple[float, ...] | None) -> Steps[list[SearchItem]]:
        if not op.limit:
            return []
        # The addresses come in one reply, so that an item which is put meanwhile is neither missed nor met twice.
        scans = bool(op.filter or query)
        places = (0, -1) if scans else (op.offset, op.offset + op.limit - 1)
        addresses = yield from self._call(lua.NEWEST, _path(op.namespace_prefix), *places)
        skip, passes, found = op.offset if scans else 0, compile_filter(op.filter), list[SearchItem]()
        for page in pages(addresses):
            rows = yield from self._call(lua.GET, "vectors" if query else "life", *page)
            for address, row in zip(page, rows, strict=True):
                if row[0] and (row[3] or not query) and passes((fields := _fields(address, row))["value"]):
                    found.append(SearchItem(**fields, score=likeness(query, row[3]) if query else None))
            if query:
                found = sorted(found, key=lambda item: -(item.score or 0))[: skip + op.limit]
            elif len(found) >= skip + op.limit:
                break
        found = found[skip : skip + op.limit]
        yield from self._renew([_address(item) for item in found if op.refresh_ttl])
        return found

    def _renew(self, addresses: list[bytes]) -> Steps[None]:
        for page in pages(addresses):
            yield from self._call(lua.RENEW, *page)

    def _list(self, op: ListNamespacesOp) -> Steps[list[tuple[str, ...]]]:
        conditions = op.match_conditions or ()
        start = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        paths = yield from self._call(lua.PATHS, _path(tuple(takewhile(lambda label: label != "*", start))))
        found = (labels for labels in map(_labels, paths) if all(rule.matches(labels) for rule in conditions))
        return sorted({labels[: op.max_depth] for labels in found})[op.offset : op.offset + op.limit]


def _path(namespace: tuple[str, ...]) -> bytes:
    return encode("".join(f"{label}." for label in namespace))


def _labels(path: bytes) -> tuple[str, ...]:
    return tuple(decode(path).split(".")[:-1])


def _address(of: GetOp | PutOp | Item) -> bytes:
    return _path(of.namespace) + b"\xff" + encode(of.key)


def _words(op: PutOp, vectors: Vectors) -> tuple[bytes, str, bytes, str]:
    """What the script that puts takes for one item."""
    value = "" if op.value is None else json.dumps(op.value, separators=(",", ":"))
    return _address(op), value, pack(vectors), "" if op.ttl is None else str(round(op.ttl * 60e6))


def _fields(address: bytes, row: Sequence[bytes]) -> dict[str, Any]:
    path, _, key = address.partition(b"\xff")
    fields: dict[str, Any] = {"namespace": _labels(path), "key": decode(key)}
    try:
        created, updated = (_EPOCH + timedelta(microseconds=int(time)) for time in row[1:3])
        return fields | {"value": json.loads(row[0]), "created_at": created, "updated_at": updated}
    except (ValueError, TypeError) as error:
        raise StorageError(
            f"The item {fields['key']!r} in {fields['namespace']} is damaged. Delete it, or put it again."
        ) from error
