"""Whatever bytes a store returns, reading them gives a result or one of stepgraph's own errors."""

import copy
import random
import sys
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durability import programs
from durability.support import Box, T, chain
from fuzz.subjects import body_of, framed
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphChangedError, PluginError, SerializationError, StorageError
from stepgraph.types import Command

OURS = (StorageError, SerializationError, GraphChangedError, PluginError)
MARK = msgpack.ExtType(0, b"")
JUNK = [None, True, -1, 0, 2**63, 1.5, "", "x", b"", b"\xc1", [], [[]], [1, 2], [[0, 10**9]], {}]
JUNK += [{"a": "b"}, {1: 2}, ["a", b""], MARK]


def put(saver, ns, key, data):
    saver.write("t", ns, {key: data}, saver.head("t"), saver.head("t"))


@pytest.fixture(scope="module")
def stored():
    saver = InMemorySaver()
    graph = programs.build("interrupts", saver)
    first = graph.invoke({"turn": 1, "log": ["long enough for a delta " * 9]}, T)["__interrupt__"][-1]
    graph.invoke(Command(resume={first.id: "early"}, update={"log": ["edited"]}), T)
    graph.invoke({"turn": 1}, T)
    return graph, [(ns, *row) for _, ns in saver.logs() for row in saver.read("t", ns, "", "~", None)]


def read_with(graph, ns, key, original, data):
    """Read the thread in every way while one record is replaced, and count the refusals."""
    saver, refusals = graph.checkpointer, 3
    put(saver, ns, key, data)
    try:
        for read in (
            lambda: graph.get_state(T, subgraphs=True),
            lambda: list(graph.get_state_history(T)),
            lambda: list(saver.list(T)),
        ):
            with suppress(*OURS):
                read()
                refusals -= 1
    finally:
        put(saver, ns, key, original)
    return refusals


@settings(max_examples=60)
@given(st.integers(0, 999), st.binary(max_size=60), st.booleans())
def test_arbitrary_bytes_are_refused(stored, index, junk, valid_checksum):
    graph, rows = stored
    ns, key, original = rows[index % len(rows)]
    assert read_with(graph, ns, key, original, framed(ns, key, junk) if valid_checksum else junk)


def places(value):
    for place in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, place
        yield from places(value[place])


def test_well_framed_records_with_a_wrong_part_raise_nothing_foreign(stored):
    graph, rows = stored
    chance, refused = random.Random(0), 0
    for _ in range(500):
        ns, key, original = chance.choice(rows)
        fields = msgpack.unpackb(body_of(original))
        holder, place = chance.choice(list(places(fields)))
        junk = copy.deepcopy(chance.choice(JUNK))
        if isinstance(holder, dict) and isinstance(junk, int | bytes) and chance.random() < 0.3:
            holder[junk] = holder.pop(place)
        else:
            holder[place] = junk
        refused += bool(read_with(graph, ns, key, original, framed(ns, key, msgpack.packb(fields))))
    assert refused > 250


def reading(value):
    """Read a thread whose stored value has been replaced by these bytes, or by this delta."""
    saver = InMemorySaver()
    graph = chain(Box, put=lambda state: {"item": 1}).compile(checkpointer=saver)
    graph.invoke({"item": 0}, T)
    ((key, data),) = saver.read("t", "", "c/", "c0", 1)
    fields = msgpack.unpackb(body_of(data))
    fields[13]["item"] = value
    put(saver, "", key, framed("", key, msgpack.packb(fields)))
    return graph.get_state(T).values["item"]


FORMS = ["tuple", "set", "dict", "int", "range", "object", "model", "enum", "namedtuple", "codec", "uuid.UUID"]
FORMS += ["collections.defaultdict", "collections.deque", "datetime.datetime", "re.Pattern", "zoneinfo.ZoneInfo"]
marked = st.recursive(
    st.sampled_from(JUNK),
    lambda inner: st.builds(
        lambda form, parts: [MARK, form, *parts], st.sampled_from(FORMS), st.lists(inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(max_examples=300)
@given(st.one_of(st.binary(max_size=20), marked.map(msgpack.packb)))
def test_a_value_that_cannot_be_decoded_is_reported_by_key_and_thread(data):
    try:
        reading(data)
    except SerializationError as error:
        assert "'item' at checkpoint" in str(error)
        assert "thread 't'" in str(error)
    except PluginError as error:
        assert "codec" in str(error)


@pytest.mark.parametrize(
    "value",
    [
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 100_000 + b"\x01",
        [[0, 2**40]],
        [[-1, 1]],
        [[0, -1], b"\x01"],
        [b"\x01", "text"],
    ],
    ids=["a huge length", "endless nesting", "a huge copy", "a negative offset", "a negative length", "a wrong piece"],
)
def test_impossible_sizes_are_refused_without_being_tried(value):
    with pytest.raises((SerializationError, StorageError), match="thread 't'"):
        reading(value)


@pytest.mark.parametrize(
    "parts",
    [
        ["object", ["colorsys", "Anything"], {}],
        ["object", ["builtins", "print"], {}],
        ["object", ["pathlib", "Path"], {}],
        ["enum", ["builtins", "type"], "x"],
        ["colorsys.rgb_to_hsv", 1, 1, 1],
        ["collections.defaultdict", "print"],
    ],
)
def test_stored_data_imports_nothing_and_calls_nothing_that_it_names(parts, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with pytest.raises(SerializationError, match="'item'"):
        reading(msgpack.packb([MARK, *parts]))
    assert "colorsys" not in sys.modules
    assert not capsys.readouterr().out
