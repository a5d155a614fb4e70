"""pydantic's aliases. The state is kept by field name, while input and validation may go by alias."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

Path = Sequence[str | int]
"""Where a field's value is in the input: a key, and for an ``AliasPath`` the keys and indexes below it."""
Aliases = Mapping[str, Sequence[Path]]

_ABSENT = object()


def paths_of(alias: Any) -> list[Path]:
    """The places that a string, an ``AliasPath`` or an ``AliasChoices`` names, in the order in which they are tried."""
    if hasattr(alias, "choices"):
        return [path for choice in alias.choices for path in paths_of(choice)]
    return [getattr(alias, "path", [alias])]


def _at(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(value, str) or (isinstance(value, Mapping) and step not in value):
            return _ABSENT
        try:
            value = value[step]
        except (LookupError, TypeError):
            return _ABSENT
    return value


def _claimed(aliases: Aliases) -> set[Any]:
    """The keys that are the alias of a field with another name."""
    return {path[0] for name, paths in aliases.items() for path in paths if path[0] != name}


def by_field_name(given: Mapping[str, Any], aliases: Aliases, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The input with each alias replaced by its field's name. Keys that are neither are kept.

    A field's own name wins over its alias, unless that name is also the alias of another field.
    """
    claimed, found, used = _claimed(aliases), {}, set()
    for name, paths in aliases.items():
        for path in paths:
            is_named = name in given and name not in claimed and path[0] != name
            if not is_named and (value := _at(given, path)) is not _ABSENT:
                found[name] = value
                used.add(path[0])
                break
    kept = {key: item for key, item in given.items() if key not in used or (key in fields and key not in aliases)}
    return kept | found


def builder(kind: Any, aliases: Aliases) -> Callable[[dict[str, Any]], Any]:
    """Validates a pydantic model or dataclass from values by field name. What is nested in them may go by either."""
    from pydantic import TypeAdapter
    from pydantic_core import ArgsKwargs

    def validate(values: dict[str, Any], **options: Any) -> Any:
        if hasattr(kind, "model_validate"):
            return kind.model_validate(values, by_name=True, **options)
        state, arguments = kind.__new__(kind), ArgsKwargs((), values)
        kind.__pydantic_validator__.validate_python(arguments, self_instance=state, by_name=True, **options)
        return state

    if getattr(kind, "__pydantic_custom_init__", False) and kind.model_config.get("validate_by_alias", True):
        # by_name does not reach through an __init__ of the user's own.
        keys = {name: str(path[0]) for name, paths in aliases.items() for path in paths if len(path) == 1}
        return lambda values: kind(**{keys.get(name, name): value for name, value in values.items()})
    if _claimed(aliases).isdisjoint(kind.__pydantic_fields__):
        return validate

    # One field's alias is another's name, so aliases must be off. pydantic then turns them off at every depth,
    # so nested values are validated first.
    adapters = {}
    for name, field in kind.__pydantic_fields__.items():
        with suppress(TypeError, RuntimeError):  # a type that needs the model's own config
            adapters[name] = TypeAdapter(field.annotation)

    def nested(name: str, value: Any) -> Any:
        if name in adapters and isinstance(value, (dict, list, tuple)):
            with suppress(ValueError):  # the model's own validators may yet make sense of it
                return adapters[name].validate_python(value, by_name=True)
        return value

    return lambda values: validate({name: nested(name, value) for name, value in values.items()}, by_alias=False)
