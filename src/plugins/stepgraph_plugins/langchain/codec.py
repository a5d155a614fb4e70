"""Stores a message as ``[class, fields]``, without the fields that hold their default."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, get_args

from langchain_core.messages import AnyMessage, BaseMessage, BaseMessageChunk, RemoveMessage

from stepgraph import Codec, hookimpl
from stepgraph.errors import SerializationError

# LangChain's own classes go by their bare names, which survive a move between its modules.
_STANDARD: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        BaseMessage,
        BaseMessageChunk,
        RemoveMessage,
        *(get_args(one)[0] for one in get_args(get_args(AnyMessage)[0])),
    )
}
_NO_DEFAULT = object()


@lru_cache(maxsize=256)
def _layout(kind: type[BaseMessage]) -> tuple[str, dict[str, Any]]:
    """The stored name of a class, and for each field the value that need not be stored."""
    standard = _STANDARD.get(kind.__name__) is kind
    defaults: dict[str, Any] = dict.fromkeys(kind.model_fields, _NO_DEFAULT)
    # An application may change the defaults of its own fields, which must not change its history.
    for name, field in kind.model_fields.items() if standard else ():
        default = field.default_factory() if field.default_factory in (list, dict) else field.default
        if default is None or type(default) is str or default in ([], {}):
            defaults[name] = default
    return kind.__name__ if standard else f"{kind.__module__}:{kind.__qualname__}", defaults


def encode(message: BaseMessage) -> list[Any]:
    """Undeclared fields and private attributes follow the fields, if it has any."""
    name, defaults = _layout(type(message))
    fields = {
        key: value
        for key, value in message.__dict__.items()
        if key in defaults and (type(value) is not type(defaults[key]) or value != defaults[key])
    }
    extra, private = message.__pydantic_extra__, message.__pydantic_private__
    return [name, fields, extra, private] if extra or private else [name, fields]


def decode(stored: list[Any]) -> BaseMessage:
    """Runs no validator or constructor: they have had their say, and might change the message."""
    name, fields, *rest = stored
    extra, private = rest or (None, None)
    kind = _STANDARD.get(name) or _loaded(name)
    state = {}
    for key, default in _layout(kind)[1].items():
        if key in fields:
            state[key] = fields[key]
        elif default is not _NO_DEFAULT:
            state[key] = default.copy() if type(default) in (list, dict) else default
        elif (field := kind.model_fields[key]).is_required():
            raise SerializationError(f"{kind.__qualname__} has gained the field {key!r}. Give it a default")
        else:
            state[key] = field.get_default(call_default_factory=True, validated_data=state)
    extra = {key: value for key, value in fields.items() if key not in state} | (extra or {})
    message = object.__new__(kind)
    message.__setstate__(
        {
            "__dict__": state,
            "__pydantic_fields_set__": {*fields, *extra},
            "__pydantic_extra__": extra if extra or kind.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": private or ({} if kind.__private_attributes__ else None),
        }
    )
    return message


def _family(kind: type[BaseMessage]) -> Iterator[type[BaseMessage]]:
    for child in kind.__subclasses__():
        yield child
        yield from _family(child)


def _loaded(name: str) -> type[BaseMessage]:
    """The message class of that name among those that exist already, so nothing is imported."""
    module, _, qualname = name.partition(":")
    namesakes = [kind for kind in _family(BaseMessage) if kind.__qualname__ == qualname]
    if exact := [kind for kind in namesakes if kind.__module__ == module]:
        return exact[-1]  # the latest definition, as when a notebook cell is run again
    # One file is __main__ when it is run, and has a name of its own when it is imported.
    if len(namesakes) == 1 and "__main__" in (module, namesakes[0].__module__):
        return namesakes[0]
    raise SerializationError(f"its message class {name.replace(':', '.')} is not loaded. Import it first")


@hookimpl
def stepgraph_codecs() -> dict[str, Codec]:
    return {"langchain_core.BaseMessage": Codec(encode, decode, subclasses=True)}
