"""The shape of an exception: its arguments, its attributes and its cause, but not its traceback.

An exception often holds a response or a connection. Its message matters more than those, so whatever in it
cannot be stored is replaced by its ``repr``.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from stepgraph._complaints import add_note
from stepgraph._storage.values.shape import ATOMS, Attributes, Lenient, Shape, native_bases
from stepgraph.errors import SerializationError

_ARGS, _CAUSE = (vars(BaseException)[name] for name in ("args", "__cause__"))
_NOT_KEPT = ("obj", "__suppress_context__")
"""``AttributeError.obj`` is whatever lacked the attribute, which may be large or secret."""


def is_storable(kind: type) -> bool:
    """Whether this is an exception whose state is all in sight. One that an extension module defines may hide some."""
    return issubclass(kind, BaseException) and not any(map(_hides_state, native_bases(kind)))


def _hides_state(base: Any) -> bool:
    adds = "__new__" in vars(base) or base.__basicsize__ > base.__base__.__basicsize__
    return bool(adds and base.__module__ != "builtins")


class ExceptionShape(Shape):
    """The parts are the arguments by position, the nearest built-in class, its fields, and the other attributes."""

    style = "exception"

    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._built_in: list[Any] = [
            base for base in kind.__mro__[:-1] if getattr(builtins, base.__name__, None) is base
        ]
        self._members = {
            name: member
            for base in reversed(self._built_in)
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType) and name not in _NOT_KEPT
        }
        self._members["__cause__"] = _CAUSE
        self._attributes = Attributes(kind)

    def split(self, value: Any, canonical: bool) -> list[Any]:
        args = {str(place): arg for place, arg in enumerate(_ARGS.__get__(value))}
        # A field that was never set reads as None, but setting it to None would show in the message.
        members = {name: item for name, member in self._members.items() if (item := member.__get__(value)) is not None}
        optional = members.keys() - {"exceptions"}  # a group cannot be made without them
        state = self._attributes.read(value)
        return [_lenient(args, args), self._built_in[0].__name__, _lenient(members, optional), _lenient(state, state)]

    def build(self, *parts: Any) -> Any:
        args, _, members, state = parts
        grouped = issubclass(self.kind, BaseExceptionGroup)
        if grouped and type(members["exceptions"]) is not tuple:  # a range could be of any length
            raise TypeError("the members of a group are not a tuple")
        error = self._bare(*((members.pop("message"), members.pop("exceptions")) if grouped else ()))
        _ARGS.__set__(error, tuple(args.values()))
        for name, item in members.items():
            if name in self._members:
                self._members[name].__set__(error, item)
        self._fill(self._attributes, error, state)
        return error

    def _bare(self, *args: Any) -> Any:
        for base in self._built_in:
            with suppress(TypeError):  # of several built-in bases, Python lets only one make the instance
                return base.__new__(self.kind, *args)
        raise SerializationError(f"{self.name} cannot be made without its constructor")


def without_class(name: str, parts: list[Any]) -> BaseException:
    """An exception whose class is not loaded, as its nearest built-in class, with a note of what it was."""
    base = getattr(builtins, parts[1], None)
    if not (isinstance(base, type) and issubclass(base, BaseException)):
        base = Exception  # a later Python has more of them
    error: BaseException = ExceptionShape(base).build(*parts)
    add_note(error, f"This was a {name}, whose class is not loaded.")
    return error


def _lenient(items: dict[str, Any], optional: Iterable[str]) -> Any:
    doubtful = {name for name in optional if type(items[name]) not in ATOMS}
    return Lenient(items, doubtful, _as_text) if doubtful else items


def _as_text(name: str, item: Any) -> dict[str, Any]:
    """The entry that stands for one that cannot be stored."""
    if name == "__cause__":
        return {name: Exception(repr(item))}
    return {name: repr(item)}
