"""Values come back with their exact types, or are refused when they are written."""

import array
import collections
import dataclasses
import enum
import functools
import os
import threading
from typing import Any, NamedTuple, TypedDict

import attrs
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durability.support import Box, Log, T, asks, chain, run_python, thread
from history import samples
from history.samples import SAMPLES, holder, portrait, reloaded
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import SerializationError
from stepgraph.types import Command


@pytest.fixture(scope="module")
def written_elsewhere(tmp_path_factory):
    path = tmp_path_factory.mktemp("values") / "runs.db"
    code = (
        "import sys, stepgraph; from history.samples import SAMPLES, holder\n"
        "with stepgraph.checkpointer(f'sqlite:///{sys.argv[1]}') as saver:\n"
        "    for name, value in SAMPLES.items():\n"
        "        holder(saver, value).invoke({'item': value}, {'configurable': {'thread_id': name}})"
    )
    run_python("-c", code, path)
    with SqliteSaver.from_conn_string(path) as saver:
        yield holder(saver)


@pytest.mark.parametrize("name", SAMPLES)
def test_values_come_back_exact_in_another_process(name, written_elsewhere):
    last, before, _ = written_elsewhere.get_state_history(thread(name))
    for found in (last.values, before.values, before.tasks[0].result):
        assert portrait(found["item"]) == portrait(SAMPLES[name])


keys = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.integers(-(2**80), 2**80),
        st.floats(allow_nan=False),
        st.text(st.characters(codec=None), max_size=5),
        st.binary(max_size=5),
        st.decimals(allow_nan=False),
        st.fractions(),
        st.datetimes(),
        st.timedeltas(),
        st.uuids(),
        st.sampled_from(samples.Colour),
    ),
    lambda inner: st.one_of(
        st.tuples(inner, inner), st.frozensets(inner, max_size=3), st.builds(samples.Frozen, inner, inner)
    ),
    max_leaves=4,
)
values = st.recursive(
    keys | st.floats() | st.complex_numbers(),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.dictionaries(keys, inner, max_size=3),
        st.dictionaries(st.text(max_size=3), inner, max_size=3).map(collections.OrderedDict),
        st.sets(keys, max_size=3),
        st.builds(samples.Point, inner, inner),
        st.builds(samples.Crate, inner),
    ),
    max_leaves=10,
)


@settings(max_examples=200)
@given(values)
def test_any_nesting_of_them_comes_back_exact(value):
    assert portrait(reloaded(value)) == portrait(value)


@pytest.mark.parametrize(
    "odd",
    [2**64, -(2**63) - 1, (1,), {samples.Word.YES: 1}, {(1,): 1}, {1: 1}, samples.Level.LOW, {"a": [[{"b": {1}}]]}],
    ids=repr,
)
def test_one_odd_item_among_many_plain_ones_is_noticed(odd):
    rows = [{"yes": n, "tags": ["a", None, 1.5]} for n in range(40)]
    for value in ([*rows, odd], [*rows, {"yes": odd}], [*rows, nested(12, lambda inner: [inner, odd])]):
        assert portrait(reloaded(value)) == portrait(value)


def test_the_one_exception_is_that_buffers_come_back_as_equal_bytes():
    assert portrait(reloaded([bytearray(b"a"), memoryview(b"b")])) == portrait([b"a", b"b"])


def test_a_cached_property_is_worked_out_afresh():
    value = samples.Doubling(1)
    assert value.handle is not reloaded(value).handle


def test_a_field_behind_a_property_is_not_set_a_second_time():
    @dataclasses.dataclass
    class Taxed:
        price: int

    Taxed.price = property(lambda self: self._price, lambda self, net: setattr(self, "_price", net + 20))
    assert reloaded(Taxed(100)).price == 120


class Text(str):
    def __init__(self):
        self.guard = threading.Lock()


@dataclasses.dataclass
class Queue(collections.deque):
    name: str = ""


class Open(enum.Enum):
    KNOWN = 1

    @classmethod
    def _missing_(cls, value):
        member = object.__new__(cls)
        member._name_, member._value_ = "INVENTED", value
        return member


def cycle():
    ring = {"next": [samples.Crate(None)]}
    ring["next"][0].content = ring
    return ring


def wide_cycle():
    ring = []
    ring += [ring] * 1000
    return ring


def nested(depth, wrap=lambda inner: [inner]):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), "core")


REFUSED = {
    "a lock": (threading.Lock, "lock"),
    "a function": (lambda: len, "builtin_function"),
    "a class": (lambda: int, "builtins.type"),
    "a subclass of str with a lock": (Text, "lock"),
    "a tuple with hidden fields": (lambda: os.stat("."), "stat_result"),
    "a dataclass over a deque": (Queue, "Queue"),
    "an invented enum member": (lambda: Open(2), "INVENTED"),
    "a half-built model": (samples.Order.model_construct, "'placed'"),
    "a factory of one's own": (lambda: collections.defaultdict(lambda: 1), "factory"),
    "a view of integers": (lambda: memoryview(array.array("i", [1])), "memoryview"),
    "a cycle": (cycle, "contains itself"),
    "deep lists": (lambda: nested(257), "256 levels"),
    "very deep tuples": (lambda: nested(5000, lambda inner: (inner,)), "256 levels"),
    "a doubling tree": (lambda: nested(200, lambda inner: [inner, inner]), "256 MiB"),
    "one text many times": (lambda: ["x" * 2**20] * 2**20, "256 MiB"),
    "one key many times": (lambda: [{"x" * 2**20: 0}] * 2**10, "256 MiB"),
    "a wide cycle": (wide_cycle, "contains itself"),
    "one list many times": (lambda: [[0] * 250] * 2**18, "256 MiB"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_would_not_come_back_is_refused_by_key_and_the_thread_goes_on(kind):
    make, cause = REFUSED[kind]
    saver = InMemorySaver()
    with pytest.raises(SerializationError, match=f"'item'.*{cause}"):
        holder(saver, make()).invoke({"item": "before"}, T)
    state = holder(saver).get_state(T)
    assert (state.values, state.next) == ({"item": "before"}, ("put",))
    assert holder(saver, "after").invoke(None, T) == {"item": "after"}


def test_the_deepest_value_allowed_comes_back():
    assert reloaded(nested(256)) == nested(256)


def test_a_value_that_appears_twice_is_not_taken_for_a_cycle():
    shared = nested(20, lambda inner: {"a": inner})
    assert reloaded([shared, [shared], shared]) == [shared, [shared], shared]


def test_an_input_that_is_refused_is_named_by_key_and_stores_nothing():
    saver = InMemorySaver()
    with pytest.raises(SerializationError, match="'item'"):
        holder(saver).invoke({"item": object()}, T)
    assert not saver.logs()


def test_a_refused_answer_or_update_leaves_the_question_open():
    graph = chain(Log, ask=asks("?")).compile(checkpointer=InMemorySaver())
    graph.invoke({"log": []}, T)
    before = graph.get_state(T)
    for attempt in (
        lambda: graph.invoke(Command(resume=object()), T),
        lambda: graph.invoke(Command(resume=1, update={"log": [object()]}), T),
        lambda: graph.update_state(T, {"log": [object()]}),
    ):
        with pytest.raises(SerializationError):
            attempt()
        assert graph.get_state(T) == before
    assert graph.invoke(Command(resume=2), T) == {"log": [2]}


def test_a_class_that_is_not_loaded_is_an_error_and_never_a_dict(tmp_path):
    code = (
        "import dataclasses, sys, stepgraph; from history.samples import holder, T\n"
        "Ghost = dataclasses.make_dataclass('Ghost', ['n'], namespace={'__module__': 'colorsys'})\n"
        "Ghost.__module__ = 'colorsys'\n"
        "holder(stepgraph.checkpointer(f'sqlite:///{sys.argv[1]}'), [Ghost(1)]).invoke({'item': 0}, T)"
    )
    run_python("-c", code, tmp_path / "runs.db")
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        for read in (holder(saver).get_state, saver.get_tuple):
            with pytest.raises(SerializationError, match=r"'item'.*thread 't'.*colorsys\.Ghost is not loaded"):
                read(T)


def test_a_class_that_a_function_defines_is_not_said_to_need_an_import(tmp_path):
    code = (
        "import dataclasses, sys, stepgraph; from history.samples import holder, T\n"
        "def make():\n"
        "    class Made: n: int\n"
        "    return dataclasses.dataclass(Made)(1)\n"
        "holder(stepgraph.checkpointer(f'sqlite:///{sys.argv[1]}'), make()).invoke({'item': 0}, T)"
    )
    run_python("-c", code, tmp_path / "runs.db")
    with (
        SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver,
        pytest.raises(SerializationError, match=r"Made is not loaded\. Define it outside its function"),
    ):
        holder(saver).get_state(T)


def as_later_class(value, later):
    """Read a stored value with a graph whose schema has a later version of its class."""
    later.__module__, later.__qualname__ = type(value).__module__, type(value).__qualname__
    saver = InMemorySaver()
    holder(saver, value).invoke({"item": None}, T)
    graph = chain(TypedDict("Later", {"item": list[later] | later}), put=dict).compile(checkpointer=saver)
    return graph.get_state(T).values["item"]


def test_a_field_that_a_class_has_gained_takes_its_default():
    @dataclasses.dataclass(slots=True)
    class Crate:
        content: Any
        tags: list = dataclasses.field(default_factory=list)

    @attrs.define
    class Box:
        content: Any
        twice: int = attrs.Factory(lambda self: self.content * 2, takes_self=True)

    class Point(NamedTuple):
        y: int
        x: int
        z: int = 9

    class Tags(pydantic.BaseModel):
        root: set
        owner: str = "nobody"
        _seen: list = pydantic.PrivateAttr(default_factory=list)
        _count: int = 3

    assert as_later_class(samples.Crate(1), Crate) == Crate(1, [])
    assert as_later_class(samples.Crate(2), Box) == Box(2, 4)
    assert as_later_class(samples.Point(1, 2), Point) == Point(x=1, y=2, z=9)
    assert as_later_class(samples.Tags({"a"}), Tags) == Tags(root={"a"})


@pytest.mark.parametrize(
    ("value", "later", "message"),
    [
        (samples.Crate(1), dataclasses.make_dataclass("C", ["content", "size"]), "gained the field 'size'"),
        (samples.Crate(1), dataclasses.make_dataclass("C", [], slots=True), "no longer has the field 'content'"),
        (samples.Point(1), collections.namedtuple("P", "x"), "no longer has the field 'y'"),
        (samples.Point(1), collections.namedtuple("P", "x y z"), "gained the field 'z'"),
        (samples.Colour.RED, enum.Enum("C", "GREEN"), "no longer has the member 'RED'"),
        (samples.Colour.RED, dataclasses.make_dataclass("C", []), "no longer the sort of class"),
    ],
)
def test_a_class_that_no_longer_fits_is_an_error_that_says_how(value, later, message):
    with pytest.raises(SerializationError, match=f"'item'.*{message}"):
        as_later_class(value, later)


def test_editing_a_value_that_was_returned_or_read_does_not_change_what_is_stored():
    graph = chain(Box, put=lambda state: {"item": {"rows": [1]}}).compile(checkpointer=InMemorySaver())
    graph.invoke({"item": None}, T)["item"]["rows"].append(2)
    graph.get_state(T).values["item"]["rows"].append(3)
    assert graph.get_state(T).values == {"item": {"rows": [1]}}
