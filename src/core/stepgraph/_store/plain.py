"""Turns a value into the data that JSON holds, and says what that changed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time
from enum import Enum
from math import isfinite
from typing import Any
from uuid import UUID

DEEPEST = 200


def plain(value: Any, what: str, altered: list[str], path: tuple[Any, ...] = ()) -> Any:
    """A copy made of dicts, lists, text, numbers, booleans and None.

    ``altered`` gains a phrase for each part that will not read back as an equal value. Tuples become lists without one.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if len(path) > DEEPEST:
        raise ValueError(f"{what} is nested more than {DEEPEST} deep, or contains itself.")
    if isinstance(value, Mapping):
        names = [_name(name, what, altered, path) for name in value]
        if len(set(names)) < len(names):
            raise TypeError(f"{what} has two keys{_at(path)} that are the same as text. Make its keys text.")
        copy = {}
        for name, part in zip(names, value.values(), strict=True):
            copy[name] = plain(part, what, altered, (*path, name))
        return copy
    if isinstance(value, list | tuple):
        return [plain(part, what, altered, (*path, at)) for at, part in enumerate(value)]
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and isfinite(value):
        return float(value)
    form, noun = _stand_in(value, what, path)
    altered.append(f"the {value if isinstance(value, float) else type(value).__name__}{_at(path)} as {noun}")
    return plain(form, what, altered, path)


def _stand_in(value: Any, what: str, path: tuple[Any, ...]) -> tuple[Any, str]:
    if isinstance(value, float):
        return None, "None"
    if isinstance(value, date | time):
        return value.isoformat(), "text"
    if isinstance(value, UUID):
        return str(value), "text"
    if isinstance(value, Enum):
        return value.value, "its value"
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}, "a dict"
    advice = "Use its model_dump(mode='json')." if hasattr(value, "model_dump") else "Convert it first."
    raise TypeError(f"{what} has a {type(value).__name__}{_at(path)}, but this store holds JSON. {advice}")


def _name(name: Any, what: str, altered: list[str], path: tuple[Any, ...]) -> str:
    if isinstance(name, str):
        return str.__str__(name)
    form = plain(name, what, [], path)
    if isinstance(form, list | dict):
        raise TypeError(f"{what} has the key {name!r:.60}{_at(path)}, but this store holds JSON. Make its keys text.")
    altered.append(f"the key {name!r}{_at(path)} as text")
    return form if isinstance(form, str) else json.dumps(form)


def _at(path: tuple[Any, ...]) -> str:
    return f" at {''.join(f'[{step!r}]' for step in path)}" if path else ""
