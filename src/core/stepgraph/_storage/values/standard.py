"""How the value types of the standard library, of pydantic and of stepgraph itself are taken apart and rebuilt.

Stored data selects a row of this table by name. It can name nothing else to import or call.
"""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from importlib import import_module
from itertools import chain
from operator import index
from typing import Any, NamedTuple

from stepgraph._types.commands import Command, Interrupt, Overwrite, Send
from stepgraph._types.policies import TimeoutPolicy
from stepgraph.errors import SerializationError


class Form(NamedTuple):
    """``split(value)`` gives the parts, and ``build(cls, *parts)`` the value again."""

    split: Callable[[Any], Any]
    build: Callable[..., Any] = lambda cls, *parts: cls(*parts)


def _fields(*names: str) -> Form:
    return Form(
        lambda value: [getattr(value, name) for name in names],
        lambda cls, *parts: cls(**dict(zip(names, parts, strict=True))),
    )


def _flat(mapping: Any) -> Any:
    return chain.from_iterable(mapping.items())


def _paired(parts: tuple[Any, ...]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


_FACTORIES = {
    kind.__name__: kind
    for kind in (list, dict, set, frozenset, tuple, int, float, str, bytes, bool, Counter, OrderedDict, deque)
}


def _factory(value: Any) -> str | None:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise SerializationError(f"a defaultdict's factory must be a built-in type such as list, not {factory!r}")
    return factory and str(factory.__name__)


def _zone(value: Any) -> list[str]:
    if value.key is None:
        raise SerializationError("a ZoneInfo read from a file has no key to store")
    return [value.key]


def _array(cls: Any, typecode: str, *items: Any) -> Any:
    return cls(typecode, items)


def _members(value: Any) -> Any:
    """In order where that is plain. A set's own order differs between processes, and each would store it anew."""
    return sorted(value) if {*map(type, value)} in ({str}, {bytes}, {int}) else value


def _namespace(cls: Any, names: Any) -> Any:
    if type(names) is not dict:  # a mapping that wraps a range would seem to have all of its numbers
        raise SerializationError("the parts of a SimpleNamespace have the wrong types")
    return cls(**names)


def _wrapper(cls: Any, data: Any) -> Any:
    wrapper = object.__new__(cls)  # its constructor would copy the data, which may be a range of any length
    wrapper.data = data
    return wrapper


_ITEMS = Form(iter, lambda cls, *parts: cls(parts))
_MEMBERS = Form(_members, _ITEMS.build)
_MAPPING = Form(_flat, lambda cls, *parts: cls(_paired(parts)))
_TEXT = Form(lambda value: [str(value)])
_DATA = Form(lambda value: [value.data], _wrapper)
_RANGE = Form(lambda value: [value.start, value.stop, value.step])
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")

FORMS: dict[str, Form] = {
    "tuple": _ITEMS,
    "set": _MEMBERS,
    "frozenset": _MEMBERS,
    "dict": _MAPPING,
    "int": Form(
        lambda value: [value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True)],
        lambda cls, data: cls.from_bytes(memoryview(data), "big", signed=True),
    ),
    "complex": _fields("real", "imag"),
    "range": _RANGE,
    "slice": _RANGE,
    "ellipsis": Form(lambda value: []),
    "mappingproxy": _MAPPING,
    "array.array": Form(lambda value: [value.typecode, *value], _array),
    "collections.ChainMap": Form(lambda value: value.maps),
    "collections.Counter": _MAPPING,
    "collections.OrderedDict": _MAPPING,
    "collections.UserDict": _DATA,
    "collections.UserList": _DATA,
    "collections.UserString": _DATA,
    "collections.defaultdict": Form(
        lambda value: [_factory(value), *_flat(value)],
        lambda cls, factory, *parts: cls(factory and _FACTORIES[factory], _paired(parts)),
    ),
    "collections.deque": Form(lambda value: [value.maxlen, *value], lambda cls, maxlen, *items: cls(items, maxlen)),
    "datetime.date": _fields("year", "month", "day"),
    "datetime.datetime": _fields("year", "month", "day", *_CLOCK),
    "datetime.time": _fields(*_CLOCK),
    "datetime.timedelta": _fields("days", "seconds", "microseconds"),
    "datetime.timezone": Form(lambda value: value.__getinitargs__()),
    "decimal.Decimal": _TEXT,
    "fractions.Fraction": Form(
        lambda value: [value.numerator, value.denominator], lambda cls, top, bottom: cls(index(top), index(bottom))
    ),
    **{f"ipaddress.IPv{v}{kind}": _TEXT for v in (4, 6) for kind in ("Address", "Interface", "Network")},
    **{f"pathlib.{kind}Path": _TEXT for kind in ("Posix", "Windows", "PurePosix", "PureWindows")},
    "re.Pattern": Form(
        lambda value: [value.pattern, value.flags], lambda cls, *parts: import_module("re").compile(*parts)
    ),
    "time.struct_time": Form(lambda value: [*value, value.tm_zone, value.tm_gmtoff], _ITEMS.build),
    "types.SimpleNamespace": Form(lambda value: [vars(value)], _namespace),
    "uuid.UUID": _TEXT,
    "zoneinfo.ZoneInfo": Form(_zone),
    **{f"pydantic.{kind}Url": _TEXT for kind in ("Any", "AnyHttp", "AnyWebsocket", "File", "Ftp", "Http", "Websocket")},
    **{f"pydantic.Secret{kind}": Form(lambda value: [value.get_secret_value()]) for kind in ("Bytes", "Str")},
    "pydantic_core.TzInfo": Form(lambda value: value.__reduce__()[1]),  # the zone of each time that pydantic parses
    "stepgraph.Command": _fields("graph", "update", "resume", "goto"),
    "stepgraph.Interrupt": _fields("value", "id", "response_schema"),
    "stepgraph.Overwrite": _fields("value"),
    "stepgraph.Send": _fields("node", "arg", "timeout"),
    "stepgraph.TimeoutPolicy": _fields("run_timeout", "idle_timeout", "refresh_on"),
}

_BUILT_IN = (tuple, set, frozenset, dict, int, complex, range, slice, type(...), type(type.__dict__))
_CLASSES: dict[str, Any] = {
    **{kind.__name__: kind for kind in _BUILT_IN},
    **{f"stepgraph.{kind.__name__}": kind for kind in (Command, Interrupt, Overwrite, Send, TimeoutPolicy)},
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}


def name_of(kind: type) -> str | None:
    """The row for exactly this type, if it has one."""
    if kind not in _NAMES:
        package = kind.__module__.partition(".")[0]
        name = f"{package}.{kind.__name__}"
        if name not in FORMS or getattr(sys.modules.get(package), kind.__name__, None) is not kind:
            return None
        _NAMES[kind] = name
    return _NAMES[kind]


def build(name: str, parts: list[Any]) -> Any:
    """Rebuild a value from a row's name and its parts."""
    form = FORMS[name]
    if name not in _CLASSES:
        module, _, attribute = name.partition(".")
        _CLASSES[name] = getattr(import_module(module), attribute)
    return form.build(_CLASSES[name], *parts)
