"""The shape of a subclass of a built-in type: its value as that type, and its attributes."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from stepgraph._storage.values.shape import Attributes, Shape, native_bases, own_dict
from stepgraph.errors import SerializationError


class _Base(NamedTuple):
    """``plain(base, value)`` gives an instance of exactly the base, and ``make(base, cls, plain)`` one of ``cls``.

    Both call only the base's own methods, since a subclass may override any of them.
    """

    plain: Callable[[Any, Any], Any]
    make: Callable[[Any, Any, Any], Any] = lambda base, cls, plain: base.__new__(cls, plain)


def _filled(base: Any, cls: Any, plain: Any) -> Any:
    value = base.__new__(cls)
    if base is OrderedDict:  # its __init__ would call the subclass's __setitem__
        for key, item in plain.items():
            base.__setitem__(value, key, item)
    elif base is defaultdict:
        base.__init__(value, plain.default_factory, plain)
    else:
        base.__init__(value, plain)
    return value


def _by_fields(*names: str) -> _Base:
    def make(base: Any, cls: Any, source: Any) -> Any:
        return base.__new__(cls, **{name: getattr(base, name).__get__(source) for name in names})

    return _Base(lambda base, value: make(base, base, value), make)


def _items(base: Any, value: Any) -> Any:
    return base(base.__iter__(value))


def _entries(base: Any, value: Any) -> Any:
    return base(base.items(value))


_DATE, _CLOCK = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_BASES = {
    "builtins.str": _Base(lambda base, value: base.__str__(value)),
    "builtins.bytes": _Base(lambda base, value: base.__bytes__(value)),
    "builtins.int": _Base(lambda base, value: base.__int__(value)),
    "builtins.float": _Base(lambda base, value: base.__float__(value)),
    "builtins.complex": _Base(lambda base, value: base.__complex__(value)),
    "builtins.tuple": _Base(_items),
    "builtins.frozenset": _Base(_items),
    "builtins.list": _Base(_items, _filled),
    "builtins.set": _Base(_items, _filled),
    "builtins.dict": _Base(_entries, _filled),
    "collections.OrderedDict": _Base(_entries, _filled),
    "collections.defaultdict": _Base(lambda base, value: base(value.default_factory, base.items(value)), _filled),
    "datetime.date": _by_fields(*_DATE),
    "datetime.datetime": _by_fields(*_DATE, *_CLOCK),
    "datetime.time": _by_fields(*_CLOCK),
    "datetime.timedelta": _by_fields("days", "seconds", "microseconds"),
    "decimal.Decimal": _Base(lambda base, value: base(value)),
}


def base_of(kind: type) -> type | None:
    """The built-in type that holds all of the state that a subclass's attributes do not."""
    base = next(iter(native_bases(kind)), kind)
    return base if base is not kind and f"{base.__module__}.{base.__name__}" in _BASES else None


class SubclassShape(Shape):
    """The attributes are None for a dict that is its own ``__dict__``, and are left off if there are none."""

    style = "subclass"

    def __init__(self, kind: Any, base: type) -> None:
        super().__init__(kind)
        self._base, self._way = base, _BASES[f"{base.__module__}.{base.__name__}"]
        self._attributes = Attributes(kind)

    def split(self, value: Any, canonical: bool) -> list[Any]:
        plain = self._way.plain(self._base, value)
        if self._attributes.has_dict and own_dict(value) is value:
            return [plain, None]
        return [plain, state] if (state := self._attributes.read(value)) else [plain]

    def build(self, *parts: Any) -> Any:
        plain, *more = parts
        if type(plain) is not self._base:
            raise SerializationError(f"{self.name} is no longer a subclass of {type(plain).__name__}")
        value = self._way.make(self._base, self.kind, plain)
        if more == [None]:
            object.__setattr__(value, "__dict__", value)
        elif more:
            self._fill(self._attributes, value, *more)
        return value
