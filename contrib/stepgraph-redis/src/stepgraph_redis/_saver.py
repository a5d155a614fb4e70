"""Threads in Redis.

A thread is two keys. A hash holds its token and its records, and a sorted set holds the records' names, which gives
them an order. A record's name is its namespace, the byte 0xFF and its key. Two more keys serve all threads: a set of
their ids, and a sorted set of their tokens by mark.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import StepgraphWarning, StorageError, ThreadConflictError
from stepgraph_redis._clients import Server
from stepgraph_redis._link import IN_DOUBT, PAGE, Command, Link, Steps, decode, encode, pages, script
from stepgraph_redis._settings import risks

_READ = """
local rows = {}
for _, name in ipairs(redis.call('ZREVRANGEBYLEX', KEYS[2], ARGV[2], ARGV[1], 'LIMIT', 0, ARGV[3])) do
    rows[#rows + 1] = {name, redis.call('HGET', KEYS[1], name)}
end
return rows
"""

# A token's entry in the index. The zero byte sorts a token before the longer ones that start with it.
_ENTRY = r"""
local function entry(token, thread)
    return (string.match(token, '!(.?)') or '') .. '\255' .. token .. '\0\255' .. thread
end
"""

# Redis does not undo a script that fails, so what can fail comes first: a key of another type or a missing right
# stops the checks, and only a script's first change is refused for lack of memory.
_WRITE = """
local thread, expect, head, id, resent = unpack(ARGV, 1, 5)
local token, last = unpack(redis.call('HMGET', KEYS[1], 'token', 'write'))
if last == id then return 'stored' end
if (token and '=' .. token or '') ~= expect then return resent == '1' and 'unknown' or 'refused' end
redis.call('ZCARD', KEYS[2])
redis.call('SCARD', KEYS[3])
redis.call('ZCARD', KEYS[4])
for _, use in ipairs({{'HSET', 1, 'f', 'v'}, {'HDEL', 1, 'f'}, {'ZADD', 2, '0', 'm'}, {'ZREM', 2, 'm'}}) do
    if not redis.acl_check_cmd(use[1], KEYS[use[2]], unpack(use, 3)) then
        return redis.error_reply('NOPERM this user may not run ' .. use[1])
    end
end
if not token then redis.call('SADD', KEYS[3], thread) end
if token ~= head then
    redis.call('HSET', KEYS[1], 'token', head, 'write', id)
    if token then redis.call('ZREM', KEYS[4], entry(token, thread)) end
    redis.call('ZADD', KEYS[4], 0, entry(head, thread))
end
for at = 7 + ARGV[6], #ARGV, 2 do
    redis.call('HSET', KEYS[1], ARGV[at], ARGV[at + 1])
    redis.call('ZADD', KEYS[2], 0, ARGV[at])
end
for at = 7, 6 + ARGV[6] do
    redis.call('HDEL', KEYS[1], ARGV[at])
    redis.call('ZREM', KEYS[2], ARGV[at])
end
return 'stored'
"""

_NAMESPACES = r"""
local found = {}
for at, names in ipairs(KEYS) do
    local name = redis.call('ZRANGEBYLEX', names, '-', '+', 'LIMIT', 0, 1)[1]
    while name do
        local ns = string.sub(name, 1, string.find(name, '\255', 1, true) - 1)
        found[#found + 1] = {at, ns}
        name = redis.call('ZRANGEBYLEX', names, '(' .. ns .. '\255\255', '+', 'LIMIT', 0, 1)[1]
    end
end
return found
"""

_DELETE = """
local token = redis.call('HGET', KEYS[1], 'token')
redis.call('UNLINK', KEYS[1], KEYS[2])
redis.call('SREM', KEYS[3], ARGV[1])
if token then redis.call('ZREM', KEYS[4], entry(token, ARGV[1])) end
"""


class RedisSaver(BaseCheckpointSaver):
    """Keeps threads in Redis, for sync and async graphs.

    ``redis`` is a URL or a client of redis-py. Every key starts with ``prefix``. Once the server has gone away, a call
    keeps trying for ``reconnect_timeout`` seconds. Unless ``check_settings`` is False, the first write warns if the
    server could lose it.
    """

    def __init__(
        self,
        redis: Server,
        *,
        prefix: str = "stepgraph:saver:",
        reconnect_timeout: float = 30,
        check_settings: bool = True,
    ) -> None:
        self._link, self._prefix = Link(redis, reconnect_timeout), encode(prefix)
        self._unchecked = check_settings
        self._threads, self._tokens = self._prefix + b"threads", self._prefix + b"tokens"

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        return cls(url, **options)

    def close(self) -> None:
        self._link.clients.close()

    def setup(self) -> None:
        """Check the server's settings now, rather than at the first write. There is nothing to create."""
        self._link.run("threads", self._check())

    def head(self, thread: str) -> str | None:
        return self._link.run(f"thread {thread!r}", self._head(thread))

    async def ahead(self, thread: str) -> str | None:
        """The async twin of ``head``."""
        return await self._link.arun(f"thread {thread!r}", self._head(thread))

    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        return self._link.run(f"thread {thread!r}", self._read(thread, ns, start, stop, limit))

    async def aread(
        self, thread: str, ns: str, start: str, stop: str, limit: int | None
    ) -> Sequence[tuple[str, bytes]]:
        """The async twin of ``read``."""
        return await self._link.arun(f"thread {thread!r}", self._read(thread, ns, start, stop, limit))

    def write(self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str) -> None:
        self._link.run(f"thread {thread!r}", self._write(thread, ns, records, expect, head))

    async def awrite(
        self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str
    ) -> None:
        """The async twin of ``write``."""
        await self._link.arun(f"thread {thread!r}", self._write(thread, ns, records, expect, head))

    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        return self._link.run("listing threads", self._logs(thread))

    async def alogs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        """The async twin of ``logs``."""
        return await self._link.arun("listing threads", self._logs(thread))

    def delete(self, thread: str) -> None:
        self._link.run(f"thread {thread!r}", self._delete(thread))

    async def adelete(self, thread: str) -> None:
        """The async twin of ``delete``."""
        await self._link.arun(f"thread {thread!r}", self._delete(thread))

    def tokens_by_mark(self, mark: str, before: str, limit: int) -> Sequence[tuple[str, str]]:
        return self._link.run("listing threads", self._tokens_by_mark(mark, before, limit))

    async def atokens_by_mark(self, mark: str, before: str, limit: int) -> Sequence[tuple[str, str]]:
        """The async twin of ``tokens_by_mark``."""
        return await self._link.arun("listing threads", self._tokens_by_mark(mark, before, limit))

    def _keys(self, thread: str) -> list[bytes]:
        """The thread's records, their names, the set of all threads, and the index of their tokens."""
        name = encode(thread)
        return [self._prefix + b"records:" + name, self._prefix + b"names:" + name, self._threads, self._tokens]

    def _check(self) -> Steps[None]:
        if not self._unchecked:
            return
        found = yield from risks()
        if found and self._unchecked:  # another caller may have warned meanwhile
            warnings.warn(
                f"This Redis server may lose steps that it has acknowledged. {' '.join(found)} "
                "To accept that, pass check_settings=False.",
                StepgraphWarning,
                stacklevel=1,
            )
        self._unchecked = False

    def _head(self, thread: str) -> Steps[str | None]:
        token = yield Command(("HGET", self._keys(thread)[0], "token"))
        return None if token is None else decode(token)

    def _read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Steps[list[tuple[str, bytes]]]:
        base = encode(ns) + b"\xff"
        low, high = b"[" + base + encode(start), b"(" + base + encode(stop)
        # Not in pages, between which a write could land.
        rows = yield script(_READ, self._keys(thread)[:2], low, high, -1 if limit is None else limit)
        if any(data is None for _, data in rows):
            raise StorageError(f"Redis has lost records of thread {thread!r}. Check its maxmemory-policy.")
        return [(decode(name[len(base) :]), data) for name, data in rows]

    def _write(
        self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str
    ) -> Steps[None]:
        yield from self._check()
        base = encode(ns) + b"\xff"
        named = {base + encode(key): data for key, data in records.items()}
        gone = [name for name, data in named.items() if data is None]
        kept = [part for name, data in named.items() if data is not None for part in (name, memoryview(data))]
        guard = encode(thread), b"" if expect is None else b"=" + encode(expect), encode(head), os.urandom(12)
        lua, keys = _ENTRY + _WRITE, self._keys(thread)
        first, again = (script(lua, keys, *guard, resent, len(gone), *gone, *kept) for resent in "01")
        outcome = yield Command(first.words, changes=True, again=again.words)
        if outcome == b"refused":
            raise ThreadConflictError(f"Another run changed thread {thread!r} first. Read its state and try again.")
        if outcome == b"unknown":
            raise StorageError(f"The connection to Redis was lost, and thread {thread!r} has changed since. {IN_DOUBT}")

    def _logs(self, thread: str | None) -> Steps[list[tuple[str, str]]]:
        threads = (yield from self._all_threads()) if thread is None else [thread]
        found = []
        for page in pages(threads):
            rows = yield script(_NAMESPACES, [self._keys(name)[1] for name in page])
            found += [(page[at - 1], decode(ns)) for at, ns in rows]
        return found

    def _all_threads(self) -> Steps[list[str]]:
        cursor, found = None, set[str]()
        while cursor != 0:
            cursor, names = yield Command(("SSCAN", self._threads, cursor or 0, "COUNT", PAGE))
            found.update(map(decode, names))
        return sorted(found)

    def _delete(self, thread: str) -> Steps[None]:
        yield script(_ENTRY + _DELETE, self._keys(thread), encode(thread), changes=True)

    def _tokens_by_mark(self, mark: str, before: str, limit: int) -> Steps[list[tuple[str, str]]]:
        base = encode(mark) + b"\xff"
        low, high = b"[" + base, b"(" + base + encode(before)
        entries = yield Command(("ZREVRANGEBYLEX", self._tokens, high, low, "LIMIT", 0, limit))
        parts = (entry[len(base) :].partition(b"\0\xff") for entry in entries)
        return [(decode(thread), decode(token)) for token, _, thread in parts]
