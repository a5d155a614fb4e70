"""Paths that choose the parts of a value to embed, such as ``chapters[*].title``."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_STEP = re.compile(r"\{[^{}]*\}|\[(?:\*|-?\d+)\]|[^.\[\]{}]+")


def tokenize_path(path: str) -> list[str]:
    """Split a path into its steps: ``name``, ``*``, ``[0]``, ``[-1]``, ``[*]`` or ``{path,path}``."""
    if _STEP.sub("", path).strip("."):
        raise ValueError(f"{path!r} is not a field path. Paths look like 'a.b', 'a[0]', 'a[*].b', 'a.*' or '{{a,b}}'.")
    return _STEP.findall(path)


def get_text_at_path(obj: Any, path: str | list[str]) -> list[str]:
    """One text for each part of ``obj`` that the path reaches. ``"$"`` is the whole; containers become JSON."""
    steps = tokenize_path(path) if isinstance(path, str) else path
    return [
        json.dumps(part, sort_keys=True, ensure_ascii=False) if isinstance(part, (dict, list, tuple)) else str(part)
        for part in _reach(obj, [] if steps == ["$"] else steps)
        if part is not None
    ]


def _reach(value: Any, steps: list[str]) -> list[Any]:
    parts = [value]
    for step in steps:
        parts = [inner for part in parts for inner in _follow(part, step)]
    return parts


def _follow(value: Any, step: str) -> Iterator[Any]:
    if step.startswith("{"):
        for choice in step[1:-1].split(","):
            yield from _reach(value, tokenize_path(choice.strip()))
    elif isinstance(value, Mapping):
        if step == "*":
            yield from value.values()
        elif step in value:
            yield value[step]
    elif isinstance(value, (list, tuple)):
        if step in ("*", "[*]"):
            yield from value
        elif step.startswith("[") and -len(value) <= (index := int(step[1:-1])) < len(value):
            yield value[index]
