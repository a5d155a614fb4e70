"""State schemas: their keys, how a node receives them, and how an instance becomes an update."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, get_origin, get_type_hints

from stepgraph._graph.annotations import Declared, declared
from stepgraph._kernel.copies import field_names, isolate
from stepgraph._names import INTERRUPT, PREVIOUS, PRIVATE, RETURN, ROOT
from stepgraph.constants import END, START, TASKS

RESERVED = frozenset({START, END, TASKS, INTERRUPT, PRIVATE, PREVIOUS, RETURN, "__input__", "__copy__", "__metadata__"})


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_fields_set__")


def _attrs_fields(kind: Any) -> Any:
    """Read without importing attrs, which would add a sixth to the start of every program."""
    return getattr(kind, "__attrs_attrs__", ())


def has_keys(hint: Any) -> bool:
    """Whether a parameter's annotation is a schema, as opposed to ``dict``, ``Any`` or the like."""
    kind = get_origin(hint) or hint
    if not isinstance(kind, type):
        return False
    if _is_model(kind):
        return bool(kind.model_fields)  # type: ignore[attr-defined]
    return bool(_attrs_fields(kind)) or any(getattr(base, "__annotations__", None) for base in kind.__mro__[:-1])


def _hints(kind: Any) -> dict[str, Any]:
    if _is_model(kind):
        fields = kind.model_fields.items()
        return {name: Annotated[f.annotation, *f.metadata] if f.metadata else f.annotation for name, f in fields}
    try:
        hints = get_type_hints(kind, include_extras=True)
    except Exception as error:
        raise ValueError(
            f"The annotations of {kind.__name__} cannot be read: {error}. "
            "Whatever they mention must be defined or imported at module level, outside TYPE_CHECKING."
        ) from error
    if _attrs_fields(kind):
        return {field.name: hints.get(field.name, field.type or Any) for field in _attrs_fields(kind)}
    return {
        name: hint
        for name, hint in hints.items()
        if get_origin(hint) is not ClassVar and hint is not dataclasses.KW_ONLY
    }


class Schema:
    """A TypedDict, dataclass, attrs class or pydantic model; or any other type, as one whole value."""

    def __init__(self, hint: Any) -> None:
        self.hint = hint
        self.kind: Any = get_origin(hint) or hint
        if not (isinstance(hint, type) or get_origin(hint) is not None or hint is Any):
            raise TypeError(
                f"A schema is a class, such as a TypedDict, a dataclass or a pydantic model, not {hint!r:.80}."
            )
        self.whole = get_origin(hint) is Annotated or not has_keys(hint)
        hints = {ROOT: hint} if self.whole else _hints(self.kind)
        for key in hints:
            if key in RESERVED or key.startswith(("branch:", "join:")):
                raise ValueError(f"The state key {key!r} is reserved. Give it another name.")
        self.fields: dict[str, Declared] = {key: declared(key, field) for key, field in hints.items()}
        self.keys: str | list[str] = ROOT if self.whole else list(self.fields)
        self.mapper = None if self.whole or issubclass(self.kind, dict) else self._builder()

    def _builder(self) -> Callable[[dict[str, Any]], Any]:
        kind = self.kind
        if _is_model(kind):
            if any(field.validation_alias for field in kind.model_fields.values()):
                return lambda values: kind.model_validate(values, by_name=True)
            return lambda values: kind(**values)
        if _attrs_fields(kind):
            arguments = {field.name: field.alias for field in _attrs_fields(kind) if field.init}
        elif dataclasses.is_dataclass(kind):
            later = {field.name for field in dataclasses.fields(kind) if not field.init}
            arguments = {name: name for name in self.fields if name not in later}
        else:
            arguments = (
                {}
                if kind.__init__ is object.__init__ and kind.__new__ is object.__new__
                else {n: n for n in self.fields}
            )

        def build(values: dict[str, Any]) -> Any:
            state = kind(**{arguments[name]: value for name, value in values.items() if name in arguments})
            for name in values.keys() - arguments.keys():
                object.__setattr__(state, name, values[name])
            return state

        return build

    def default(self, key: str) -> Callable[[], Any] | None:
        """What makes the key's declared default, if it has one."""
        kind = self.kind
        if self.whole:
            return None
        if _is_model(kind):
            field = kind.model_fields[key]
            needs_data = getattr(field, "default_factory_takes_validated_data", False)
            return None if field.is_required() or needs_data else lambda: field.get_default(call_default_factory=True)
        if _attrs_fields(kind):
            import attrs

            value: Any = attrs.fields_dict(kind)[key].default
            if hasattr(value, "takes_self"):
                return None if value.takes_self else value.factory
            return None if value is attrs.NOTHING else lambda: isolate(value)
        if dataclasses.is_dataclass(kind):
            field = kind.__dataclass_fields__[key]
            if field.default_factory is not dataclasses.MISSING:
                return field.default_factory
            return None if field.default is dataclasses.MISSING else lambda: isolate(field.default)
        return None


def as_update(value: Any) -> dict[str, Any] | None:
    """The keys that an instance of a state class sets; None if it is no such thing."""
    kind = type(value)
    names = field_names(value)
    if names is None and has_keys(kind):
        names = [name for base in reversed(kind.__mro__) for name in getattr(base, "__annotations__", ())]
    if names is None:
        return None
    update = {name: getattr(value, name) for name in names if hasattr(value, name)}
    if _is_model(kind):
        # A field left at a default of None was not set, so it must not wipe what the state holds.
        unset = update.keys() - value.model_fields_set
        return {
            k: v for k, v in update.items() if not (v is None and k in unset and kind.model_fields[k].default is None)
        }
    return update


def hint_of(function: Any, annotation: Any) -> Any:
    """One annotation of a function, evaluated. None if only a type checker can see what it names."""
    if not isinstance(annotation, str):
        return annotation
    while hasattr(function, "__wrapped__") or hasattr(function, "func"):
        function = getattr(function, "__wrapped__", None) or function.func
    module = sys.modules.get(getattr(function, "__module__", ""))
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    try:
        return get_type_hints(holder, getattr(function, "__globals__", getattr(module, "__dict__", {})))["hint"]
    except Exception:
        return None
