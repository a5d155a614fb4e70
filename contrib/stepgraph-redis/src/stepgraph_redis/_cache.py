"""Nodes' results in Redis: one key for each, which the server expires."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from math import ceil
from typing import Any, Self

from stepgraph.cache.base import BaseCache, FullKey, Namespace
from stepgraph.errors import StepgraphWarning
from stepgraph_redis._clients import Server
from stepgraph_redis._link import PAGE, Command, Link, Steps, Unavailable, encode, pages, script

_SET = """
for at, key in ipairs(KEYS) do
    local value, milliseconds = ARGV[2 * at - 1], ARGV[2 * at]
    if milliseconds == '' then redis.call('SET', key, value)
    elseif tonumber(milliseconds) > 0 then redis.call('SET', key, value, 'PX', milliseconds)
    else redis.call('UNLINK', key) end
end
"""
_DIGITS = 32
_SUBJECT = "the cache"


class RedisCache(BaseCache[bytes]):
    """Keeps nodes' results in Redis. ``redis`` is a URL or a client of redis-py, and keys start with ``prefix``.

    While the server is away or full, ``get`` and ``set`` warn and do nothing, so the node runs as if it had no cache.
    """

    def __init__(self, redis: Server, *, serde: object = None, prefix: str = "stepgraph:cache:") -> None:
        self._link, self._prefix = Link(redis, patience=0), encode(prefix)
        self._opener = partial(type(self), redis, prefix=prefix) if isinstance(redis, str) else None
        if serde is not None:
            message = "serde has no effect: stepgraph encodes results itself. For a type of your own, write a codec."
            warnings.warn(message, StepgraphWarning, stacklevel=2)

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        return cls(url, **options)

    def close(self) -> None:
        self._link.clients.close()

    def opener(self) -> Callable[[], Any] | None:
        return self._opener

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
        return self._link.run(_SUBJECT, self._get(keys))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
        return await self._link.arun(_SUBJECT, self._get(keys))

    def set(self, pairs: Mapping[FullKey, tuple[bytes, int | None]], /) -> None:
        self._link.run(_SUBJECT, self._set(pairs))

    async def aset(self, pairs: Mapping[FullKey, tuple[bytes, int | None]], /) -> None:
        await self._link.arun(_SUBJECT, self._set(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._link.run(_SUBJECT, self._clear(namespaces))

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._link.arun(_SUBJECT, self._clear(namespaces))

    def _start_of(self, namespace: Namespace) -> bytes:
        return self._prefix + sha256(json.dumps(namespace).encode()).hexdigest()[:_DIGITS].encode() + b":"

    def _key(self, key: FullKey) -> bytes:
        return self._start_of(key[0]) + encode(key[1])

    def _get(self, keys: Sequence[FullKey]) -> Steps[dict[FullKey, bytes]]:
        found: dict[FullKey, bytes] = {}
        with _if_available():
            for page in pages(list(keys)):
                values = yield Command(("MGET", *map(self._key, page)))
                found.update((key, value) for key, value in zip(page, values, strict=True) if value is not None)
        return found

    def _set(self, pairs: Mapping[FullKey, tuple[bytes, int | None]]) -> Steps[None]:
        with _if_available():
            for page in pages(list(pairs.items())):
                parts = [(memoryview(data), "" if ttl is None else ceil(ttl * 1000)) for _, (data, ttl) in page]
                yield script(_SET, [self._key(key) for key, _ in page], *(word for part in parts for word in part))

    def _clear(self, namespaces: Sequence[Namespace] | None) -> Steps[None]:
        starts = {self._start_of(namespace) for namespace in namespaces or ()}
        if namespaces is not None and not starts:
            return
        # The digits keep this from matching another cache whose prefix starts with ours.
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._prefix) + b"[0-9a-f]" * _DIGITS + b":*"
        cursor, length = None, len(self._prefix) + _DIGITS + 1
        while cursor != 0:
            cursor, keys = yield Command(("SCAN", cursor or 0, "MATCH", pattern, "COUNT", PAGE))
            if doomed := [key for key in keys if namespaces is None or key[:length] in starts]:
                yield Command(("UNLINK", *doomed))


@contextmanager
def _if_available() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        warnings.warn(f"{error} Nodes run without it meanwhile.", StepgraphWarning, stacklevel=1)
