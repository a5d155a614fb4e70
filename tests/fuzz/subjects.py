"""Real threads of both formats, taken apart so that they can be edited and stored again with valid checksums."""

import shutil
import sys
import zlib
from collections import deque
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgpack

from durability.support import Log, asks, chain, thread
from golden import threads
from golden.threads import page
from history.samples import SAMPLES, holder
from stepgraph._storage.formats.compression import DICTIONARY
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.func import task
from stepgraph.types import Command, Send, interrupt

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = thread("t")


def pack(plain):
    return msgpack.packb(plain, unicode_errors="surrogatepass")


def unpack(data):
    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass")


def framed(ns, key, body, version=2):
    """A record with a valid checksum."""
    covered = f"{ns}\0{key}\0".encode("utf-8", "surrogatepass") + bytes([version]) + body
    return bytes([version]) + zlib.crc32(covered).to_bytes(4) + body


def body_of(data):
    is_frame = data[5:9] == b"\x28\xb5\x2f\xfd"
    return zstd.decompress(data[5:], zstd.ZstdDict(DICTIONARY, is_raw=True)) if is_frame else data[5:]


class Subject(NamedTuple):
    """A graph, and one of its threads: the token, and each record by namespace and key."""

    graph: Any
    token: str
    records: dict

    def stored(self):
        """The graph, with a new saver that holds the thread as "t"."""
        saver, logs = InMemorySaver(), {"": {}}
        for (ns, key), data in self.records.items():
            logs.setdefault(ns, {})[key] = data
        for ns, records in logs.items():
            saver.write("t", ns, records, saver.head("t"), self.token)
        self.graph.checkpointer = saver
        return self.graph


def taken(graph, saver, name):
    rows = [
        ((ns, key), data) for _, ns in sorted(saver.logs(name)) for key, data in saver.read(name, ns, "", "~", None)
    ]
    return Subject(graph, saver.head(name), dict(rows))


def large():
    """Large values that are appended to, sent to several tasks, and passed to a subgraph that pauses."""
    inner = chain(Log, draft=lambda state: {"log": [page(9)]}, ask=asks("publish?")).compile()
    builder = chain(Log, write=lambda state: {"log": [page(4), {"text": page(5) * 6}]})
    builder.add_node("inner", inner).add_node("count", lambda pages: {"log": [pages[:2]]})
    return builder.add_conditional_edges("write", lambda state: ["inner", *[Send("count", state["log"])] * 2])


def reviewed():
    """Its questions hold the state's large values."""
    return chain(Log, review=lambda state: {"log": [len(interrupt(state["log"][n:])) for n in range(2)]})


def passed_on():
    """A node's calls and subgraphs share a list that grows."""
    echo, inner = task(lambda pages: pages, name="echo"), chain(Log, "read").compile()

    def node(state):
        for count in range(2, 6):
            echo(pages := [page(n) for n in range(count)]).result()
        inner.invoke({"log": pages})
        interrupt("go on?")

    return chain(Log, node=node)


def collections():
    """Long ones of the kinds that a new turn takes up as items."""
    pages = [{"text": page(n)[:40]} for n in range(36)]
    return tuple(pages), deque(pages, 50), {(n,): one for n, one in enumerate(pages)}


def _graphs(saver):
    builders = {
        "approval": threads.approval([]),
        "forked": chain(Log, "a", "b"),
        "memory": threads.memory(),
        "failing": threads.failing([], down=True),
        "pruned": threads.chat(),
    }
    return {name: builder.compile(saver, executor="inline") for name, builder in builders.items()} | {
        "edit": holder(saver)
    }


def _format_1():
    with TemporaryDirectory() as folder:
        copy = shutil.copyfile(Path(threads.__file__).with_name("format-1.db"), Path(folder, "runs.db"))
        with SqliteSaver.from_conn_string(copy) as saver:
            return {f"{name}-1": taken(graph, saver, name) for name, graph in _graphs(saver).items()}


def _format_2():
    saver = InMemorySaver()
    threads.write(saver)
    graphs = _graphs(saver) | {"large": large().compile(saver, executor="inline")}
    graphs["large"].invoke({"log": [page(n) for n in range(4)]}, thread("large"))
    graphs["large"].invoke(Command(update={"log": [page(6)]}), thread("large"))
    graphs["reviewed"] = reviewed().compile(saver, executor="inline")
    graphs["reviewed"].invoke({"log": (pages := [page(n) for n in range(8)])}, thread("reviewed"))
    graphs["reviewed"].invoke(Command(resume=pages[1:], update={"log": pages}), thread("reviewed"))
    graphs["passed-on"] = passed_on().compile(saver, executor="inline")
    graphs["passed-on"].invoke({"log": []}, thread("passed-on"))
    for value in collections():
        graphs[name := type(value).__name__] = holder(saver)
        graphs[name].update_state(thread(name), {"item": value}, as_node="put")
    return {f"{name}-2": taken(graph, saver, name) for name, graph in graphs.items()}


@cache
def subjects():
    """By name and format. "upgraded" was begun in format 1 and resumed in format 2."""
    found = _format_1() | _format_2()
    graph = found["memory-1"].stored()
    graph.invoke({"log": [page(0), page(1)]}, T)
    return found | {"upgraded": taken(graph, graph.checkpointer, "t")}


@cache
def _box():
    graph = holder(InMemorySaver())
    graph.update_state(T, {"item": 0}, as_node="put")
    return taken(graph, graph.checkpointer, "t")


def holding(value, packs=None):
    """A thread of one checkpoint, whose key "item" is stored as these bytes. ``packs`` are lists of items by key."""
    graph, token, records = _box()
    key = f"c/{token.split('.')[0]}"
    fields = unpack(body_of(records["", key]))
    fields[13]["item"] = value
    bodies = {key: pack(fields)} | {name: pack([items]) for name, items in (packs or {}).items()}
    return Subject(graph, token, {("", name): framed("", name, body) for name, body in bodies.items()})


@cache
def encoded_values():
    """One of each form."""
    import numpy as np

    arrays = [
        np.arange(4).reshape(2, 2),
        np.zeros(2, "i1,f4"),
        np.array([1, "a"], object),
        np.ma.array([1]),
        np.int8(1),
    ]
    errors = [KeyError("lost"), ExceptionGroup("both", [OSError(2, "gone")])]
    found = []
    for value in [*SAMPLES.values(), *arrays, *errors, *_of_libraries()]:
        for one in value if type(value) is list else [value]:
            saver = InMemorySaver()
            holder(saver).update_state(T, {"item": one}, as_node="put")
            ((_, data),) = saver.read("t", "", "c/", "c0", 1)
            found.append(_joined(saver, unpack(body_of(data))[13]["item"]))
    return found


def _of_libraries():
    import pandas as pd
    from pydantic import TypeAdapter, ValidationError

    times = pd.date_range("2020", periods=2, tz="UTC")
    frame = pd.DataFrame({"a": ["x", "y"], "b": pd.Categorical([1, 2]), "c": times, "d": pd.array([1, None], "Int64")})
    yield from (frame, frame.set_index(["a", "b"]), frame.c, times, times[0], times[1] - times[0], pd.offsets.BDay())
    yield from (pd.Interval(0, 1), pd.interval_range(0, 2), pd.Period("2020"), pd.period_range("2020", periods=2))
    try:
        TypeAdapter(list[int]).validate_python(["x"])
    except ValidationError as error:
        yield error
    if find_spec("langchain_core"):
        from langchain_core.messages import AIMessage, HumanMessage

        yield HumanMessage("hi", id="1", mood="calm")
        yield AIMessage("", tool_calls=[{"name": "search", "args": {"query": "q"}, "id": "2"}])


def _joined(saver, stored):
    """The plain encoding of the one value in a thread."""
    if stored[1:4] != b"\xc7\x00\x01":
        return stored
    items = [item for _, data in saver.read("t", "", "i/", "i0", None)[::-1] for item in unpack(body_of(data))[0]]
    return b"".join(p if type(p) is bytes else b"".join(items[p[2] : p[2] + p[3]]) for p in unpack(stored)[1:])
