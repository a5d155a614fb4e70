"""How a graph has changed since its threads were stored."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

_NONE: Mapping[str, Any] = MappingProxyType({})


class Migration:
    """One change to a graph, by which older threads are read. List each in ``compile(migrations=...)``, for good.

    ``keys`` and ``nodes`` map old names to new ones. A key that maps to None is dropped. ``classes`` maps the
    dotted name that a class had to the class. ``values`` gets the state as a dict, with its keys renamed, and
    returns the new state.
    """

    __slots__ = ("classes", "keys", "nodes", "values")

    def __init__(
        self,
        *,
        keys: Mapping[str, str | None] = _NONE,
        nodes: Mapping[str, str] = _NONE,
        classes: Mapping[str, type] = _NONE,
        values: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    ) -> None:
        self.keys: dict[str, str | None] = _checked("keys", keys, str | None, "{'msgs': 'messages'}")
        self.nodes: dict[str, str] = _checked("nodes", nodes, str, "{'ask': 'approve'}")
        self.classes: dict[str, type] = _checked("classes", classes, type, "{'shop.old.Order': Order}")
        if values is not None and not callable(values):
            raise TypeError(f"values takes a function from the old state to the new one, not {values!r:.80}.")
        self.values = values
        for option, names in (("keys", self.keys), ("nodes", self.nodes)):
            new = [name for name in names.values() if name is not None]
            if len(set(new)) < len(new):
                raise ValueError(f"{option} gives two of them the name {max(new, key=new.count)!r}.")
        if short := [name for name in self.classes if "." not in name]:
            raise ValueError(f"classes needs the module too, as in 'shop.old.{short[0]}'.")

    def __repr__(self) -> str:
        given = ((name, getattr(self, name)) for name in ("keys", "nodes", "classes", "values"))
        return f"Migration({', '.join(f'{name}={value!r}' for name, value in given if value)})"


def _checked(option: str, given: Any, kind: Any, example: str) -> dict[str, Any]:
    if not (isinstance(given, Mapping) and all(isinstance(old, str) and isinstance(given[old], kind) for old in given)):
        raise TypeError(f"{option} takes a dict such as {example}, not {given!r:.80}.")
    return dict(given)


def check_migrations(given: Sequence[Migration]) -> tuple[Migration, ...]:
    """The migrations, if that is what they are."""
    if not (isinstance(given, (list, tuple)) and all(isinstance(one, Migration) for one in given)):
        raise TypeError(f"migrations takes a list of Migration, oldest first, not {given!r:.80}.")
    return tuple(given)


class Heritage(NamedTuple):
    """The migrations of an outermost graph, which reach its subgraphs too, and the keys of its state."""

    migrations: tuple[Migration, ...]
    keys: frozenset[str]

    def for_subgraph(self, keys: Container[str], nodes: Container[str], *, has_own: bool) -> tuple[Migration, ...]:
        """A name that the subgraph still has stays. Its values change only if its state has all of these keys."""
        shares_state = not has_own and all(key in keys for key in self.keys)
        return tuple(
            Migration(
                keys={old: new for old, new in one.keys.items() if old not in keys},
                nodes={old: new for old, new in one.nodes.items() if old not in nodes},
                classes=one.classes,
                values=one.values if shares_state else None,
            )
            for one in self.migrations
        )
