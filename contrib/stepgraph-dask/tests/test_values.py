"""What a checkpointer can store also travels to a worker and back."""

import collections
import dataclasses
import datetime
import decimal
import enum
import threading
from typing import Any

import numpy as np
import pydantic
import pytest

from dask_support import single
from stepgraph.errors import SerializationError


@pytest.fixture
def echo(dask):
    graph = single(lambda state: {"log": [state["item"]]}).compile(executor=dask)
    return lambda value: graph.invoke({"item": value})["log"][0]


def test_subclasses_travel_without_their_constructors_and_setters(echo):
    def odd(base, *args):
        class Odd(base):
            def __new__(cls, *, label):
                return base.__new__(cls, *args)

            def __init__(self, *, label):
                if base in (list, set, dict, collections.OrderedDict, collections.defaultdict):
                    base.__init__(self, *args)
                self.label = label

            def __setitem__(self, key, value):
                base.__setitem__(self, key, value * 2)

        return Odd(label=base.__name__)

    values = [
        *(odd(base, "12") for base in (str, int, float, complex, tuple, list, decimal.Decimal)),
        *(odd(base, (1, 2)) for base in (set, frozenset)),  # the order of texts in a set depends on the hash seed
        *(odd(base, {"a": 1}) for base in (dict, collections.OrderedDict)),
        odd(collections.defaultdict, list, {"a": 1}),
        odd(bytes, b"a"),
        odd(datetime.datetime, 2020, 1, 2, 3, 4, 5, 6, datetime.UTC),
        odd(datetime.timedelta, 1),
    ]
    assert [(type(it), repr(it), it.label) for it in echo(values)] == [(type(it), repr(it), it.label) for it in values]


def test_classes_that_say_how_to_pickle_them_are_left_to_it(echo):
    level = enum.IntEnum("Level", "LOW").LOW
    values = [
        level,
        collections.namedtuple("Point", "x")(1),
        collections.Counter("aa"),
        np.float64(1),
        np.str_("a"),
        True,
    ]
    back = echo(values)
    assert repr(back) == repr(values) and back[0] is level


def test_exceptions_with_constructors_of_their_own_travel(echo):
    class Unreachable(OSError):
        def __new__(cls, host):
            return super().__new__(cls, 113, "No route", host)

    class Failures(ExceptionGroup):
        def __new__(cls, errors, step):
            self = super().__new__(cls, f"step {step}", errors)
            self.step = step
            return self

    back = echo(Failures([Unreachable("db")], 4))
    assert (type(back), back.step, back.message) == (Failures, 4, "step 4")
    assert (type(back.exceptions[0]), str(back.exceptions[0])) == (Unreachable, "[Errno 113] No route: 'db'")


def test_a_private_lock_is_made_afresh_and_an_excluded_field_travels(echo):
    class Login(pydantic.BaseModel):
        password: str = pydantic.Field("", exclude=True)
        _lock: Any = pydantic.PrivateAttr(default_factory=lambda: threading.Lock())
        _inner: Any = None

    @dataclasses.dataclass
    class Account:
        password: str
        _lock: Any = dataclasses.field(default_factory=lambda: threading.Lock())

    login = Login(password="made-up")
    login._inner = Account("inner")
    with login._lock:
        back = echo(login)
    assert (back.password, back._inner.password) == ("made-up", "inner")
    assert not back._lock.locked() and not back._inner._lock.locked()


def test_a_private_lock_with_no_default_is_refused(echo):
    class Tally(pydantic.BaseModel):
        _lock: Any

    tally = Tally()
    tally._lock = threading.Lock()
    with pytest.raises(SerializationError, match="lock"):
        echo(tally)
