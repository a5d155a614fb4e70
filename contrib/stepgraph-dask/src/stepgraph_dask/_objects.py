"""Pickles the objects that a checkpointer can store, but that pickle would fail on or change.

Each public function gives what ``__reduce__`` would, or None where pickle's own way will do.
"""

from __future__ import annotations

import dataclasses
import datetime
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from copy import copy
from decimal import Decimal
from functools import partial
from types import FunctionType
from typing import Any

_OWN_WAYS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__")
_CONTAINERS = (OrderedDict, defaultdict, dict, list, set)
_VALUES = (str, bytes, int, float, complex, tuple, frozenset, Decimal, datetime.date, datetime.time, datetime.timedelta)
_BASES = frozenset({*_CONTAINERS, *_VALUES, datetime.datetime})
_IMMUTABLE_TYPE = 1 << 8


def without_constructor(obj: Any) -> Any:
    """For an exception or a subclass of a built-in type. Pickle would guess at its constructor's arguments."""
    kind = type(obj)
    if not issubclass(kind, (BaseException, *_CONTAINERS, *_VALUES)):
        return None
    base: Any = next(
        one for one in kind.__mro__ if one.__flags__ & _IMMUTABLE_TYPE and issubclass(one, (BaseException, *_BASES))
    )
    if base is kind or any(isinstance(getattr(kind, name, None), FunctionType) for name in _OWN_WAYS):
        return None
    contents = None
    if issubclass(kind, BaseException):
        if not any(isinstance(method, FunctionType) for method in (kind.__new__, kind.__init__)):
            return None
        args = (obj.message, list(obj.exceptions)) if isinstance(obj, BaseExceptionGroup) else obj.__reduce__()[1]
        return _bare_exception, (base, kind, args), (None, *_attributes(obj)), None, None, _fill
    if base not in _BASES:
        return None
    if base in _CONTAINERS:
        args, contents = (), (base, list(base.items(obj) if issubclass(base, dict) else base.__iter__(obj)))
    elif base in (tuple, frozenset):
        args = (list(base.__iter__(obj)),)
    else:
        args = base.__getnewargs__(obj) if hasattr(base, "__getnewargs__") else base.__reduce_ex__(obj, 5)[1]
    return _bare, (base, kind, args), (contents, *_attributes(obj)), None, None, _fill


def _attributes(obj: Any) -> tuple[Any, dict[str, Any]]:
    """The ``__dict__`` itself, which may be the object, and the slots."""
    state = object.__getstate__(obj)
    slots = state[1] if type(state) is tuple else {}
    if isinstance(obj, defaultdict):
        slots["default_factory"] = obj.default_factory
    return vars(obj) if type(obj).__dictoffset__ else None, slots


def _bare(base: Any, kind: type, args: tuple[Any, ...]) -> Any:
    return base.__new__(kind, *args)


def _bare_exception(base: Any, kind: Any, args: tuple[Any, ...]) -> Any:
    try:
        error = base.__new__(kind, *args)
    except TypeError:  # another of its bases must make the instance
        error = kind.__new__(kind, *args)
    base.__init__(error, *args)
    return error


def _fill(obj: Any, state: tuple[Any, Any, dict[str, Any]]) -> None:
    contents, own, slots = state
    if contents and issubclass(contents[0], dict):
        for key, item in contents[1]:
            contents[0].__setitem__(obj, key, item)
    elif contents:
        contents[0].__init__(obj, contents[1])
    if own is obj:
        object.__setattr__(obj, "__dict__", obj)
    elif own:
        vars(obj).update(own)
    for name, item in slots.items():
        object.__setattr__(obj, name, item)


def with_defaults(obj: Any, can_pickle: Callable[[Any], bool]) -> Any:
    """For a model or a dataclass: a private attribute that cannot be pickled arrives as its default, if it has one."""
    names = [name for name in _defaults(type(obj)) if hasattr(obj, name) and not can_pickle(getattr(obj, name))]
    if not names:
        return None
    twin = copy(obj)
    for name in names:
        if name in (getattr(twin, "__pydantic_private__", None) or ()):
            twin.__pydantic_private__[name] = _Default(type(obj), name)
        else:
            object.__setattr__(twin, name, _Default(type(obj), name))
    return twin.__reduce_ex__(5)


def _defaults(kind: Any) -> dict[str, Callable[[], Any]]:
    """What makes the default of each private attribute that has one."""
    found: dict[str, Callable[[], Any]] = {}
    declared = getattr(kind, "__private_attributes__", None) or getattr(kind, "__dataclass_fields__", {})
    for name, field in declared.items():
        if not name.startswith("_"):
            continue
        if callable(field.default_factory):
            found[name] = field.default_factory
        elif field.default is not dataclasses.MISSING and not type(field.default).__name__.endswith("UndefinedType"):
            found[name] = partial(copy, field.default)
    return found


def _default(kind: type, name: str) -> Any:
    return _defaults(kind)[name]()


@dataclasses.dataclass
class _Default:
    """Is unpickled as the default of a private attribute."""

    kind: type
    name: str

    def __reduce__(self) -> Any:
        return _default, (self.kind, self.name)
