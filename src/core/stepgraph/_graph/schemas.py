"""State schemas: their keys, how a node receives them, and how an instance becomes an update."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, get_origin

from stepgraph._graph.annotations import Declared, declared, extras, undefined_name
from stepgraph._graph.hints import Unknown, class_hints, evaluate, mentions, namespace_of, partial_hint_of, unaliased
from stepgraph._kernel.copies import field_names, isolate
from stepgraph._names import INTERRUPT, PREVIOUS, PRIVATE, RETURN, ROOT
from stepgraph._signatures import own_annotations
from stepgraph._types.managed import is_managed
from stepgraph.constants import END, START, TASKS
from stepgraph.errors import StepgraphWarning

RESERVED = frozenset({START, END, TASKS, INTERRUPT, PRIVATE, PREVIOUS, RETURN, "__input__", "__copy__", "__metadata__"})


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_fields_set__")


def _v1_fields(kind: Any) -> Any:
    """The fields of a ``pydantic.v1`` model; none for any other class."""
    return kind.__fields__ if hasattr(kind, "__exclude_fields__") else {}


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
    return bool(_attrs_fields(kind) or _v1_fields(kind)) or any(map(own_annotations, kind.__mro__[:-1]))


def _model_hints(kind: Any) -> dict[str, Any]:
    if not kind.__pydantic_complete__:  # it names a class that was defined after it
        kind.model_rebuild(raise_errors=False)
    hints = {}
    for name, field in kind.model_fields.items():
        typ = field.annotation if kind.__pydantic_complete__ else evaluate(field.annotation, namespace_of(kind))
        hints[name] = Annotated[typ, *field.metadata] if field.metadata else typ
    return hints


def _declared_hints(schema: Any) -> dict[str, Any]:
    kind = get_origin(schema) or schema
    if _is_model(kind):
        return _model_hints(kind)
    if not vars(kind).get("__pydantic_complete__", True):
        from pydantic.dataclasses import rebuild_dataclass

        rebuild_dataclass(kind, raise_errors=False)
    hints = class_hints(schema)
    if _attrs_fields(kind):
        return {field.name: hints.get(field.name, field.type or Any) for field in _attrs_fields(kind)}
    if _v1_fields(kind):
        return {name: hints.get(name, field.outer_type_) for name, field in _v1_fields(kind).items()}
    return {
        name: hint
        for name, hint in hints.items()
        if get_origin(hint) is not ClassVar and hint is not dataclasses.KW_ONLY
    }


def _hints(schema: Any) -> dict[str, Any]:
    """Each key's annotation. A name in it may be undefined only where that cannot hide a reducer."""
    kind = get_origin(schema) or schema
    unreadable = f"The annotations of {kind.__name__} cannot be read"
    advice = "Whatever they mention must be defined or imported at module level, outside TYPE_CHECKING."
    try:
        hints = _declared_hints(schema)
    except Exception as error:
        raise ValueError(f"{unreadable}: {error}. {advice}") from error
    for key, hint in hints.items():
        if name := undefined_name(hint):
            message = f"{unreadable}: name {name!r} is not defined yet, and may hide a reducer for {key!r}. {advice}"
            if not _is_model(kind):  # pydantic lets a name be defined as late as the model's first use
                raise ValueError(message)
            warnings.warn(message, StepgraphWarning, stacklevel=5)
    return hints


def _field_info(kind: Any, key: str, hint: Any = None) -> Any:
    """What pydantic's ``Field()`` says of a key, wherever in the class it stands. None if nothing does."""
    if key in vars(kind).get("__pydantic_fields__", ()):
        return kind.__pydantic_fields__[key]
    default = getattr(getattr(kind, "__dataclass_fields__", {}).get(key), "default", None)
    return next((one for one in (default, *extras(hint)) if hasattr(type(one), "from_annotated_attribute")), None)


def _aliases(kind: Any, hints: Mapping[str, Any]) -> dict[str, Any]:
    """The places in an input, other than its own name, that each key may be given in."""
    found = {name: field.alias for name, field in _v1_fields(kind).items()} or {
        key: getattr(_field_info(kind, key, hint), "validation_alias", None) for key, hint in hints.items()
    }
    if not (found := {key: alias for key, alias in found.items() if alias not in (None, key)}):
        return {}
    from stepgraph._graph.aliases import paths_of

    return {key: paths_of(alias) for key, alias in found.items()}


class Schema:
    """A TypedDict, dataclass, attrs class or pydantic model; or any other type, as one whole value."""

    def __init__(self, hint: Any) -> None:
        self.hint = hint = unaliased(hint)
        self.kind: Any = get_origin(hint) or hint
        if not (isinstance(hint, type) or get_origin(hint) is not None or hint is Any):
            raise TypeError(
                f"A schema is a class, such as a TypedDict, a dataclass or a pydantic model, not {hint!r:.80}."
            )
        self.whole = get_origin(hint) is Annotated or not has_keys(hint)
        hints = {ROOT: hint} if self.whole else _hints(hint)
        for key in hints:
            if key in RESERVED or key.startswith(("branch:", "join:")):
                raise ValueError(f"The state key {key!r} is reserved. Give it another name.")
        self.fields: dict[str, Declared] = {key: declared(key, field) for key, field in hints.items()}
        self.keys: str | list[str] = ROOT if self.whole else list(self.fields)
        self._aliases = {} if self.whole else _aliases(self.kind, hints)
        self.mapper = None if self.whole or issubclass(self.kind, dict) else self._builder()

    def by_field_name(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """An input with pydantic's aliases, which its JSON schema lists, turned into the names of the keys."""
        if not self._aliases:
            return given
        from stepgraph._graph.aliases import by_field_name

        return by_field_name(given, self._aliases, self.fields)

    def as_input(self, described: dict[str, Any], channels: Mapping[str, Any]) -> dict[str, Any]:
        """This schema's JSON schema, no longer requiring the keys that a run supplies itself.

        A TypedDict is never checked, so its declaration stands.
        """
        if self.mapper is None:
            return described
        supplied = {key for key, field in self.fields.items() if is_managed(field.spec) or channels[key].is_available()}
        supplied |= {path[0] for key in supplied for path in self._aliases.get(key, ())}
        top = described
        if "$ref" in top:  # a class that refers to itself, whose nested instances still need every key
            top = {**top["$defs"][top["$ref"].rpartition("/")[2]], "$defs": top["$defs"]}
        if supplied.isdisjoint(top.get("required", ())):
            return described
        return {**top, "required": [key for key in top["required"] if key not in supplied]}

    def _builder(self) -> Callable[[dict[str, Any]], Any]:
        kind, validate = self.kind, None
        if "__pydantic_validator__" in vars(kind) and (self._aliases or not kind.__pydantic_complete__):
            from stepgraph._graph.aliases import builder

            validate = builder(kind, self._aliases)
        if _is_model(kind):
            return validate or (lambda values: kind(**values))
        if _v1_fields(kind):
            arguments = {name: field.alias for name, field in _v1_fields(kind).items()}
        elif _attrs_fields(kind):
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
            given = {arguments[name]: value for name, value in values.items() if name in arguments}
            state = validate(given) if validate else kind(**given)
            for name in values.keys() - arguments.keys():
                object.__setattr__(state, name, values[name])
            return state

        return build

    def default(self, key: str) -> Callable[[], Any] | None:
        """What makes the key's declared default, if it has one."""
        kind = self.kind
        if self.whole:
            return None
        if info := _field_info(kind, key):
            needs_data = getattr(info, "default_factory_takes_validated_data", False)
            return None if info.is_required() or needs_data else lambda: info.get_default(call_default_factory=True)
        if old := _v1_fields(kind).get(key):
            return None if old.required else old.get_default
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
        names = [name for base in reversed(kind.__mro__) for name in own_annotations(base)]
    if names is None:
        return None
    update = {name: getattr(value, name) for name in names if hasattr(value, name)}
    # A model's field that is left at a default of None was not set, so it must not wipe what the state holds.
    if _v1_fields(kind):
        return {k: v for k, v in update.items() if v is not None or k in value.__fields_set__}
    if _is_model(kind):
        unset = update.keys() - value.model_fields_set
        return {
            k: v for k, v in update.items() if not (v is None and k in unset and kind.model_fields[k].default is None)
        }
    return update


def hint_of(function: Any, annotation: Any) -> Any:
    """One annotation of a function, evaluated. None if only a type checker can see what it names."""
    hint = partial_hint_of(function, annotation)
    return None if mentions(hint, Unknown) else hint
