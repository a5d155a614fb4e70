"""Subclasses of the built-in types come back as themselves, however their classes are written."""

import collections
import dataclasses
import datetime
import decimal
import operator
from typing import Annotated, TypedDict

import pytest

from durability.support import chain
from history.samples import from_another_process, reloaded
from stepgraph.errors import SerializationError
from stepgraph.graph import END

BASES = [
    "text",
    b"data",
    2**70,
    -0.5,
    1j,
    (1, [2]),
    [1, (2,)],
    {1},
    frozenset({1}),
    {"a": 1, (2,): 3},
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, a=[1]),
    collections.Counter(a=2),
    decimal.Decimal("1.10"),
]


def subclass_of(base, **body):
    """An instance of a new subclass that equals ``base``."""
    kind = type(f"My{type(base).__name__}", (type(base),), body)
    return kind(list, base) if isinstance(base, collections.defaultdict) else kind(base)


@pytest.mark.parametrize("base", BASES, ids=lambda base: type(base).__name__)
def test_it_keeps_its_value_class_and_attributes(base):
    bare, labelled = subclass_of(base, __slots__=()), subclass_of(base)
    labelled.label = ("a",)
    back = reloaded([bare, labelled])
    assert back == [base, base]
    assert list(map(type, back)) == [type(bare), type(labelled)]
    assert vars(back[1]) == {"label": ("a",)}


class Moment(datetime.datetime):
    year = property(lambda self: "overridden")


class Priced(float):
    __slots__ = ("currency", "unset")

    def __new__(cls, cents, currency):
        self = super().__new__(cls, cents / 100)
        self.currency = currency
        return self


class Masked(str):
    def __str__(self):
        return "***"


class Doubling(dict):
    def __new__(cls, name):
        return super().__new__(cls)

    def __init__(self, name):
        self.name = name
        self["n"] = [1]

    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)


class Recent(collections.OrderedDict):
    def __init__(self, limit):
        self.limit = limit
        self["a"] = [1]

    def __setitem__(self, key, value):
        super().__setitem__(key, value * self.limit)


class Dotted(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Bunch(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


class Backwards(list):
    def __iter__(self):
        return reversed(self)


class Noted(collections.namedtuple("Noted", "a")):
    def __init__(self, a):
        self.note = "beside the fields"


@dataclasses.dataclass
class Batch(list):
    name: str


ODD = {
    "overridden field": (lambda: Moment(2020, 1, 2, fold=1), lambda it: (it.isoformat(), it.fold)),
    "slots and constructor": (lambda: Priced(150, "EUR"), lambda it: (it + 0, it.currency, hasattr(it, "unset"))),
    "str": (lambda: Masked("secret"), lambda it: it[:]),
    "setter": (lambda: Doubling("d"), lambda it: (dict(it), it.name)),
    "ordered setter": (lambda: Recent(3), lambda it: (dict(it), it.limit)),
    "keys as attributes": (lambda: Dotted(a=[1]), lambda it: (dict(it), it.a)),
    "its own __dict__": (lambda: Bunch(a=[1]), lambda it: (dict(it), vars(it) is it)),
    "iterator": (lambda: Backwards([[1], [2]]), lambda it: it[:]),
    "named tuple": (lambda: Noted(1), lambda it: (it.a, it.note)),
    "dataclass": (lambda: Batch("b"), lambda it: it.name),
}


@pytest.mark.parametrize("name", ODD)
def test_none_of_its_own_methods_gets_to_change_it(name):
    make, look = ODD[name]
    back = reloaded(make())
    assert (type(back), look(back)) == (type(make()), look(make()))


@pytest.mark.parametrize("name", ODD)
def test_a_router_sees_it_unchanged_under_a_reducer(name):
    """A router reads a copy of the key, with its node's write applied."""
    make, look = ODD[name]
    seen = []

    class State(TypedDict):
        items: Annotated[dict, operator.or_]

    builder = chain(State, put=lambda state: {"items": {"other": 1}})
    builder.add_conditional_edges("put", lambda state: seen.append(state["items"]["it"]) or END)
    builder.compile().invoke({"items": {"it": make()}})
    assert [(type(it), look(it)) for it in seen] == [(type(make()), look(make()))]


def test_it_may_be_a_key_or_a_member():
    ((key, members),) = reloaded({Masked("k"): {Priced(1, "EUR")}}).items()
    assert (type(key), members.pop().currency) == (Masked, "EUR")


def test_without_its_class_it_is_the_base_type_unless_attributes_would_be_lost(tmp_path):
    source = "class Gone(str): pass\nvalue = Gone('text')"
    back = from_another_process(tmp_path, source)
    assert (type(back), back) == (str, "text")
    with pytest.raises(SerializationError, match="Gone is not loaded"):
        from_another_process(tmp_path, f"{source}; value.label = 1")
