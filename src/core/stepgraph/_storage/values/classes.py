"""Finds the class that a stored value names, among those that are already loaded."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints
from weakref import WeakValueDictionary

from stepgraph.errors import SerializationError

_met: WeakValueDictionary[tuple[str, str], type] = WeakValueDictionary()
"""Classes that this process has stored or searched for. A function's local class is found here."""


def reference(kind: type) -> list[Any]:
    """``[module, qualified name]``, followed by the arguments of a generic pydantic model."""
    generic = getattr(kind, "__pydantic_generic_metadata__", None)
    if generic and generic["origin"] and all(isinstance(arg, type) for arg in generic["args"]):
        return [*reference(generic["origin"]), *map(reference, generic["args"])]
    _met[kind.__module__, kind.__qualname__] = kind
    return [kind.__module__, kind.__qualname__]


class Classes:
    """Resolves references, preferring the classes that a graph's schemas mention."""

    def __init__(self, schemas: Iterable[Any] = ()) -> None:
        self._schemas = schemas

    @cached_property
    def _declared(self) -> dict[tuple[str, str], type]:
        found: dict[tuple[str, str], type] = {}
        todo, seen = list(self._schemas), {}
        while todo:
            hint = todo.pop()
            if id(hint) in seen:
                continue
            seen[id(hint)] = hint
            todo += [*get_args(hint), get_origin(hint), getattr(hint, "__value__", None)]
            if isinstance(hint, type):
                found.setdefault((hint.__module__, hint.__qualname__), hint)
                with suppress(Exception):  # a forward reference that only a type checker can see
                    todo += get_type_hints(hint).values()
        return found

    def find(self, module: str, name: str, *args: list[Any]) -> type:
        """The class for a reference. Imports nothing."""
        kind: Any = (
            self._declared.get((module, name))
            or _in_module(module, name)
            or _met.get((module, name))
            or self._from_script(module, name)
            or _anywhere(module, name)
        )
        if kind is None:
            raise SerializationError(
                f"its class {module}.{name} is not loaded. Import it first, or name it in the graph's state schema"
            )
        if args and not hasattr(kind, "__pydantic_generic_metadata__"):
            raise SerializationError(f"{module}.{name} is no longer a generic model")
        return kind[tuple(self.find(*arg) for arg in args)] if args else kind  # type: ignore[no-any-return]

    def _from_script(self, module: str, name: str) -> type | None:
        """One file is ``__main__`` when it is run, and has a name of its own when it is imported."""
        ours = {home for home, _ in self._declared if home.partition(".")[0] not in sys.stdlib_module_names}
        homes = {home for home in ours if "__main__" in (home, module)}
        matches = {self._declared.get((home, name)) or _in_module(home, name) for home in homes} - {None}
        return matches.pop() if len(matches) == 1 else None


def _in_module(module: str, name: str) -> type | None:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # not getattr: a module's __getattr__ may import
    return found if isinstance(found, type) else None


def _all_classes() -> Iterator[type]:
    todo: list[type] = [object]
    kind: type
    seen = set()
    while todo:
        for kind in type.__subclasses__(todo.pop()):
            if id(kind) not in seen:
                seen.add(id(kind))
                todo.append(kind)
                yield kind


def _anywhere(module: str, name: str) -> type | None:
    for kind in _all_classes():
        if kind.__qualname__ == name and getattr(kind, "__module__", None) == module:
            _met[module, name] = kind
    return _met.get((module, name))
