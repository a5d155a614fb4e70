r"""What version 0.2 left in each kind of database: a thread, and the items of a store and a cache.

    cd tests && python -m golden.backends sqlite sqlite:///golden/backend-sqlite.db
    python -m golden.backends encrypted sqlite:///golden/backend-encrypted.db
    python -m golden.backends redis "$URL" > golden/backend-redis.msgpack
    python -m golden.backends postgres "$URL"
    pg_dump "$URL" -n golden --inserts --no-owner |
        grep -Ev '^([\]|SET transaction_timeout)' > golden/backend-postgres.sql
    xz golden/backend-*

These files are never written again, and what this one puts in them never changes.
"""

import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import msgpack

import stepgraph
from durability.large import Programs, finish
from durability.support import thread

HOME = "golden"
"""The schema in PostgreSQL, and the start of each key in Redis."""
KEY = bytes(range(32))
THREAD = "Zoë/" + "long " * 120
PROGRAMS = Programs()
NOTES, CENTURY = ("users", "Zoë"), 100 * 365 * 24 * 60
ITEMS = {
    "weather": {"text": "dislikes rain", "seen": 2**53 + 1, "odd": ["\0", 1.0, True, None]},
    "drink": {"text": "takes tea at four", "seen": 3, "cup": {"size": "L"}},
}
RESULTS = {(("nodes", "look up"), "for good"): b"\x00\xff", (("nodes", "look up"), "for a time"): b"rain"}


def embed(texts):
    return [[text.count("tea"), text.count("rain")] for text in texts]


@contextmanager
def opened(kind, url, home=HOME):
    """The saver, and the store and the cache if that kind of database has them."""

    def options(part):
        return {"postgres": {"schema": home}, "redis": {"prefix": f"{home}:{part}:"}}.get(kind, {})

    with ExitStack() as stack:
        saver = stack.enter_context(stepgraph.checkpointer(url, **options("saver")))
        if kind == "encrypted":
            from stepgraph_encryption import EncryptedSaver

            yield SimpleNamespace(saver=EncryptedSaver(saver, keys=[KEY]), store=None, cache=None)
            return
        index = {"dims": 2, "embed": embed, "fields": ["text"]}
        store = stack.enter_context(stepgraph.open_store(url, index=index, **options("store")))
        cache = stack.enter_context(stepgraph.open_cache(url, **options("cache")))
        yield SimpleNamespace(saver=saver, store=store, cache=cache)


def write_thread(saver):
    """One whole turn, and a second that is paused two subgraphs down."""
    graph = PROGRAMS.paused().compile(saver)
    finish(graph, PROGRAMS.turn(1), thread(THREAD))
    graph.invoke(PROGRAMS.turn(2), thread(THREAD))
    return graph


def write(backend):
    write_thread(backend.saver)
    if backend.store:
        backend.store.put(NOTES, "weather", ITEMS["weather"])
        backend.store.put(NOTES, "drink", ITEMS["drink"], ttl=CENTURY)
        backend.store.put(("teams",), "no vector", {"text": "tea"}, index=False)
        lives = (None, 60 * CENTURY)
        backend.cache.set({key: (value, life) for (key, value), life in zip(RESULTS.items(), lives, strict=True)})


def dump_of_redis(url):
    """Each key without its start, with what ``DUMP`` gives for it."""
    import redis

    with redis.Redis.from_url(url) as client:
        return msgpack.packb([(key[len(HOME) :], client.dump(key)) for key in client.scan_iter(f"{HOME}:*")])


if __name__ == "__main__":
    with opened(*sys.argv[1:]) as new:
        write(new)
    if sys.argv[1] == "redis":
        sys.stdout.buffer.write(dump_of_redis(sys.argv[2]))
