"""Stores one of LangChain's messages as ``[class, fields]``, without the fields that hold their default.

An application's own subclass is left to stepgraph, which stores it like any pydantic model.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, get_args

from langchain_core.messages import AnyMessage, BaseMessage, BaseMessageChunk, RemoveMessage
from pydantic import BaseModel

from stepgraph import Codec, hookimpl
from stepgraph.errors import SerializationError

_NO_DEFAULT = object()
_new = object.__new__
_set_dict, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class _Layout:
    """What encoding and decoding need to know of a class. A long chat does both for every message."""

    def __init__(self, kind: Any, *, standard: bool) -> None:
        self.kind = kind
        self.defaults: dict[str, Any] = dict.fromkeys(kind.model_fields, _NO_DEFAULT)
        """For each field, the value that need not be stored."""
        # An application may change the defaults of its own fields, which must not change its history.
        for name, field in kind.model_fields.items() if standard else ():
            default = field.default_factory() if field.default_factory in (list, dict) else field.default
            if default is None or type(default) is str or default in ([], {}):
                self.defaults[name] = default
        self.names = set(self.defaults)
        self.dicts = [name for name, item in self.defaults.items() if type(item) is dict]
        self.lists = [name for name, item in self.defaults.items() if type(item) is list]
        self.always_stored = {name for name, item in self.defaults.items() if item is _NO_DEFAULT}
        self.allows_extra = kind.model_config.get("extra") == "allow"
        self.has_private = bool(kind.__private_attributes__)

    def build(self, fields: dict[str, Any], extra: Any = None, private: Any = None) -> BaseMessage:
        """Runs no validator or constructor: they have had their say, and might change the message."""
        state, given = self.defaults.copy(), {*fields}
        for name in self.dicts:
            state[name] = {}
        for name in self.lists:
            state[name] = []
        state |= fields
        if not self.always_stored <= given <= self.names:
            extra = self._adapted(state, fields) | (extra or {})
        message: BaseMessage = _new(self.kind)
        _set_dict(message, state)
        _set_given(message, given.union(extra) if extra else given)
        _set_extra(message, extra or ({} if self.allows_extra else None))
        _set_private(message, private or ({} if self.has_private else None))
        return message

    def _adapted(self, state: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        """Fill in the fields that the class has gained, and take out and return those that it has lost."""
        for name in self.defaults:
            if name in self.always_stored and name not in fields:
                state[name] = self._gained(name, state)
        return {name: state.pop(name) for name in fields if name not in self.names}

    def _gained(self, name: str, state: dict[str, Any]) -> Any:
        if (field := self.kind.model_fields[name]).is_required():
            raise SerializationError(f"{self.kind.__qualname__} has gained the field {name!r}. Give it a default")
        return field.get_default(call_default_factory=True, validated_data=state)


# LangChain's own classes go by their bare names, which survive a move between its modules.
_STANDARD = {
    kind.__name__: _Layout(kind, standard=True)
    for kind in (
        BaseMessage,
        BaseMessageChunk,
        RemoveMessage,
        *(get_args(one)[0] for one in get_args(get_args(AnyMessage)[0])),
    )
}
_DEFAULTS = {layout.kind: layout.defaults for layout in _STANDARD.values()}


def encode(message: BaseMessage) -> Any:
    """Undeclared fields and private attributes follow the fields, if it has any."""
    kind = type(message)
    if (defaults := _DEFAULTS.get(kind)) is None:
        return NotImplemented
    fields = {}
    for name, value in message.__dict__.items():
        default = defaults.get(name, value)
        if value is not default and (type(value) is not type(default) or value != default):
            fields[name] = value
    extra, private = message.__pydantic_extra__, message.__pydantic_private__
    return [kind.__name__, fields, extra, private] if extra or private else [kind.__name__, fields]


def decode(stored: list[Any]) -> BaseMessage:
    """Format 1 stored subclasses here too, under ``module:qualified name``."""
    if type(stored) is list and len(stored) == 2 and stored[0] in _STANDARD and type(stored[1]) is dict:
        return _STANDARD[stored[0]].build(stored[1])
    if type(stored) is not list or not all(isinstance(part, dict | None) for part in stored[1:]):
        raise SerializationError("the parts of a message have the wrong types")  # a range could be of any length
    name, *parts = stored
    return (_STANDARD.get(name) or _Layout(_subclass(name, parts[0]), standard=False)).build(*parts)


def _family(kind: type[BaseMessage]) -> Iterator[type[BaseMessage]]:
    for child in kind.__subclasses__():
        yield child
        yield from _family(child)


def _subclass(name: str, fields: dict[str, Any]) -> type[BaseMessage]:
    """The message class of that name among those that exist already, so nothing is imported."""
    module, _, qualname = name.partition(":")
    namesakes = [kind for kind in _family(BaseMessage) if kind.__qualname__ == qualname]
    if exact := [kind for kind in namesakes if kind.__module__ == module]:
        # Of those that fit equally well, the latest, as when a notebook cell is run again.
        return min(reversed(exact), key=lambda kind: len(kind.model_fields.keys() ^ fields.keys()))
    # One file is __main__ when it is run, and has a name of its own when it is imported.
    if len(namesakes) == 1 and "__main__" in (module, namesakes[0].__module__):
        return namesakes[0]
    raise SerializationError(f"its message class {name.replace(':', '.')} is not loaded. Import it first")


@hookimpl
def stepgraph_codecs() -> dict[str, Codec]:
    return {"langchain_core.BaseMessage": Codec(encode, decode, subclasses=True, pure=True)}
