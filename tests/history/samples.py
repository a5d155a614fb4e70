"""Values of every kind that can be stored, and a comparison that sees types."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import ipaddress
import pathlib
import re
import time
import types
import uuid
import zoneinfo
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import pydantic

from durability.support import Box, T, chain, run_python
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command, Interrupt, Overwrite, Send

V = TypeVar("V")


class Colour(enum.Enum):
    RED = (1, "r")
    BLUE = (2, "b")


class Level(enum.IntEnum):
    LOW = 1


class Word(enum.StrEnum):
    YES = "yes"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    name: str
    parts: tuple = ()


@dataclasses.dataclass
class Crate(Generic[V]):
    content: V

    @dataclasses.dataclass
    class Label:
        text: str


@dataclasses.dataclass
class Doubling:
    n: int
    seen: list = dataclasses.field(init=False, default_factory=list)

    def __post_init__(self):
        self.n *= 2
        self.undeclared = "kept"

    @functools.cached_property
    def handle(self):
        return object()


class Hidden:
    __slots__ = ("hidden",)


@dataclasses.dataclass
class Hiding(Hidden):
    shown: int

    def __post_init__(self):
        self.hidden = self.shown + 1


@attrs.frozen(cache_hash=True)
class Attrs:
    _secret: int = attrs.field(converter=lambda n: n + 1)


class Order(pydantic.BaseModel, extra="allow"):
    placed: datetime.datetime
    site: pydantic.HttpUrl | None = None
    key: pydantic.SecretStr = pydantic.SecretStr("")
    _note: str = "none"


class Page(pydantic.BaseModel, Generic[V]):
    items: list[V]


class Tags(pydantic.RootModel[set[str]]):
    pass


@pydantic.dataclasses.dataclass
class Checked:
    n: int = pydantic.Field(default=1, gt=0)


def _order():
    order = Order(placed="2024-05-06T07:08:09+02:00", site="http://localhost/a", key="k", gift=(1,))
    order._note = "fragile"
    return order


def _zones():
    return [zoneinfo.ZoneInfo(key) for key in zoneinfo.available_timezones() & {"Europe/Paris"}]


# The golden files hold these too, so a group is never edited.
SAMPLES = {
    "scalars": [None, True, False, 0, -1, 2**64 - 1, -(2**63), 1.0, -0.0, float("inf"), float("nan"), "", b"", ...],
    "big integers": [2**64, -(2**63) - 1, 3**700, -(256**9)],
    "text": ["é\x00🙂", "\ud800", "\ud83d\ude42", b"\xc7\x00\x00"],
    "numbers": [complex(-0.0, 2), decimal.Decimal("1.10"), decimal.Decimal("-NaN"), fractions.Fraction(-1, 3)],
    "sequences": [(), (1, [2, (3,)]), range(1, 9, 2), slice(None, -1), array.array("h", [1, -2])],
    "sets": [set(), {(0, 5), (2, 9)}, frozenset({frozenset({1})})],
    "keys": [{1: "int", "1": "str"}, {(1, 2): 0, None: 1, 2.5: 2, b"b": 3, 2**70: 4}, {True: 0}, {"b": 1, "a": 2}],
    "collections": [
        collections.Counter(a=2, b=0, c=-1),
        collections.OrderedDict(b=1, a=2),
        collections.deque([1, 2], 2),
        collections.defaultdict(list, a=[1]),
        collections.defaultdict(collections.Counter),
        collections.defaultdict(None),
        collections.ChainMap({"a": 1}, {"a": 2}),
        collections.UserDict(a=1),
        collections.UserList([1]),
        collections.UserString("a"),
        types.MappingProxyType({"a": 1}),
        types.SimpleNamespace(a=(1,)),
    ],
    "times": [
        datetime.date(1, 1, 1),
        datetime.time(1, 2, 3, 4, datetime.UTC, fold=1),
        datetime.datetime(2024, 10, 27, 2, 30, fold=1),
        datetime.datetime(9999, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(minutes=-90), "odd")),
        datetime.timedelta(-1, 2, 3),
        time.gmtime(0),
    ],
    "zones": [datetime.datetime(2024, 10, 27, 2, 30, tzinfo=zone, fold=1) for zone in _zones()],
    "names": [
        uuid.UUID(int=7),
        pathlib.PurePosixPath("/a/b"),
        pathlib.PureWindowsPath("c:/a"),
        ipaddress.ip_address("::1"),
        ipaddress.ip_interface("127.0.0.1/8"),
        ipaddress.ip_network("127.0.0.0/8"),
        re.compile(b"a+", re.I),
    ],
    "enums": [Colour.BLUE, Level.LOW, Word.YES, Access.READ | Access.WRITE, Access(0), {Word.YES: Level.LOW}],
    "named tuples": [Point(1, Point(2)), {Point(1)}],
    "dataclasses": [
        {Frozen("a", (Frozen("b"),)): Crate[int](1)},
        Crate(Crate.Label("nested")),
        Doubling(2),
        Hiding(1),
        Checked(3),
    ],
    "attrs": [{Attrs(1)}],
    "pydantic": [_order(), Page[Frozen](items=[Frozen("a")]), Page[int](items=[1]), Tags({"a"})],
    "stepgraph": [Send("n", (1,)), Command(goto=["a"], update={"k": {1}}), Overwrite([]), Interrupt("?", "0" * 32)],
}


def portrait(value):
    """Equal for two values only if they have the same types and contents throughout."""
    kind = type(value)
    if isinstance(value, enum.Enum | str | bytes | int):
        return kind, value
    if isinstance(value, set | frozenset):
        return kind, sorted(map(portrait, value), key=repr)
    if isinstance(value, dict):
        return kind, getattr(value, "default_factory", None), [portrait(pair) for pair in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return kind, getattr(value, "maxlen", None), [portrait(item) for item in value]
    if isinstance(value, pydantic.BaseModel):
        return kind, portrait([vars(value), value.model_fields_set, value.model_extra, value.__pydantic_private__])
    if dataclasses.is_dataclass(value):
        names = [*(field.name for field in dataclasses.fields(value)), "hidden", "undeclared"]
        return kind, portrait([getattr(value, name, None) for name in names])
    return kind, repr(value), isinstance(value, pydantic.SecretStr) and value.get_secret_value()


def holder(saver, value=None, **options):
    return chain(Box, put=lambda state: {"item": value}).compile(checkpointer=saver, **options)


def reloaded(value, **options):
    """What a graph reads after a node has stored the value."""
    graph = holder(InMemorySaver(), value, **options)
    graph.invoke({"item": None}, T)
    return graph.get_state(T).values["item"]


def from_another_process(folder, source):
    """What this process reads after another has run the source and stored its ``value``."""
    store = "holder(stepgraph.checkpointer(f'sqlite:///{sys.argv[1]}'), value).invoke({'item': 0}, T)"
    run_python(
        "-c", f"import sys, stepgraph; from history.samples import holder, T\n{source}\n{store}", folder / "r.db"
    )
    with SqliteSaver.from_conn_string(folder / "r.db") as saver:
        return holder(saver).get_state(T).values["item"]
