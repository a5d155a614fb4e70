"""Names a class in a stored value, and finds it again among those that are already loaded.

A module and a qualified name are enough for most classes. A factory, or a notebook cell that is run again, makes
several classes of one name: namesakes. The reference to a class that may have namesakes ends in a *tag*, a dict of:

``outline``  a checksum of what the class declares, which is the same on every version of Python;
``rank``     its place among the namesakes that the writer's schemas declare, or -1 if they declare only others;
``id``       random bytes, which mean this very class for as long as the writer's process lives.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from threading import Lock
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary, WeakValueDictionary

from stepgraph._signatures import own_annotations
from stepgraph._storage.values.choosing import shape_of
from stepgraph._storage.values.outlines import outline_of
from stepgraph.errors import SerializationError

Name = tuple[str, str]
_UNDECLARED = -1
_NO_TAG: dict[str, Any] = {}


class NotLoadedError(SerializationError):
    """No loaded class has the stored name."""


class _Identity(NamedTuple):
    outline: int
    id: bytes


_identities: WeakKeyDictionary[type, _Identity] = WeakKeyDictionary()
_met: dict[Name, WeakValueDictionary[bytes, type]] = {}
"""Classes that this process has stored or searched for, by name and id. A function's local class is found here."""
_meeting = Lock()


def _meet(kind: type) -> _Identity:
    if kind not in _identities:
        identity = _Identity(outline_of(kind), os.urandom(6))
        with _meeting:
            if _identities.setdefault(kind, identity) is identity:
                _met.setdefault(_name(kind), WeakValueDictionary())[identity.id] = kind
    return _identities[kind]


def _name(kind: type) -> Name:
    return kind.__module__, kind.__qualname__


class Classes:
    """Makes and resolves references, preferring the classes that a graph's schemas mention."""

    def __init__(self, schemas: Iterable[Any] = ()) -> None:
        self._schemas = list(schemas)
        self._key: str | None = None
        self._declared: dict[str | None, dict[Name, list[type]]] = {}
        """The classes that each key mentions, and under None those of all the schemas. Filled when first needed."""
        self._searched: set[tuple[Name, int | None]] = set()
        self._renamed: Mapping[str, type] = {}

    def renaming(self, classes: Mapping[str, type]) -> Classes:
        """The same, but taking these classes for those that had these dotted names."""
        twin = copy(self)
        twin._renamed = classes
        return twin

    def for_key(self, key: str) -> Classes:
        """The same, but preferring the classes that this state key declares."""
        narrowed = copy(self)
        narrowed._key = key
        return narrowed

    def _mentioned(self, key: str | None) -> dict[Name, list[type]]:
        if key not in self._declared:
            hints = self._schemas if key is None else [_fields(get_origin(s) or s).get(key) for s in self._schemas]
            self._declared[key] = _classes_in(hints)
        return self._declared[key]

    def reference(self, kind: type, canonical: bool = False) -> list[Any]:
        """``[module, qualified name]``, then the arguments of a generic pydantic model, then any tag.

        It does not depend on the key, so one encoding of a value serves wherever the value goes.
        """
        generic = getattr(kind, "__pydantic_generic_metadata__", None)
        if generic and generic["origin"] and all(isinstance(arg, type) for arg in generic["args"]):
            named = self.reference(generic["origin"], canonical)
            return [*named[:2], *(self.reference(arg, canonical) for arg in generic["args"]), *named[2:]]
        name, identity = _name(kind), _meet(kind)
        declared = self._mentioned(None).get(name, [])
        if _in_module(*name) is kind and declared in ([], [kind]):
            return [*name]
        tag: dict[str, Any] = {"outline": identity.outline}
        if not canonical:  # a cache key must be the same in the next process
            tag["id"] = identity.id
        if declared:
            tag["rank"] = declared.index(kind) if kind in declared else _UNDECLARED
        return [*name, tag]

    def find(self, reference: list[Any], fields: Any = None, root: type = object) -> type:
        """The class for a reference. Imports nothing.

        ``fields`` is the dict of the instance's stored fields, if it has one. A search covers subclasses of ``root``.
        """
        module, qualname, *args = reference
        tag = args.pop() if args and type(args[-1]) is dict else _NO_TAG
        renamed = self._renamed and self._renamed.get(f"{module}.{qualname}")
        kind: Any = renamed or self._choose((module, qualname), tag, fields, root)
        if not args:
            return kind  # type: ignore[no-any-return]
        if not hasattr(kind, "__pydantic_generic_metadata__"):
            raise SerializationError(f"{module}.{qualname} is no longer a generic model")
        return kind[tuple(map(self.find, args))]  # type: ignore[no-any-return]

    def _choose(self, name: Name, tag: dict[str, Any], fields: Any, root: type) -> type:
        declared = self._mentioned(None).get(name, [])
        if declared and tag.get("rank") != _UNDECLARED:
            kind = declared[0] if len(declared) == 1 else _best(self._by_preference(name, tag), tag, fields)
            if not _would_adopt(kind, fields):
                return kind
            return _best([kind, *self._loaded(name)], tag, fields)
        if not tag and (owner := _in_module(*name)) and not _would_adopt(owner, fields):
            return owner
        if name in _met and (same := _met[name].get(tag.get("id", b""))):
            return same
        loaded = self._loaded(name)
        if not loaded or (name, tag.get("outline")) not in self._searched:
            self._searched.add((name, tag.get("outline")))
            _search(name, root)
            loaded = self._loaded(name)
        if not loaded:
            remedy = "Define it outside its function" if "<locals>" in name[1] else "Import it first"
            remedy = f"Spell {name[1]} out at the top of a module" if "[" in name[1] else remedy
            raise NotLoadedError(
                f"its class {'.'.join(name)} is not loaded. {remedy}, or name it in the graph's state schema. "
                "If it has moved, add a Migration with classes="
            )
        return _best([*(kind for kind in loaded if kind not in declared), *declared], tag, fields)

    def _by_preference(self, name: Name, tag: dict[str, Any]) -> list[type]:
        """The declared namesakes: first those that the key declares, and of those first the one that was written."""
        declared = self._mentioned(None)[name]
        of_key = self._mentioned(self._key).get(name, ())

        def order(kind: type) -> tuple[bool, ...]:
            return _meet(kind).id != tag.get("id"), kind not in of_key, declared.index(kind) != tag.get("rank")

        return sorted(declared, key=order)

    def _loaded(self, name: Name) -> list[type]:
        """The classes of that name that are known without a search, the likeliest first."""
        with _meeting:
            met = list(_met[name].values()) if name in _met else []
        known = [_in_module(*name), *reversed(met)]
        return [kind for kind in known if kind] or self._from_script(*name)

    def _from_script(self, module: str, name: str) -> list[type]:
        """One file is ``__main__`` when it is run, and has a name of its own when it is imported."""
        declared = self._mentioned(None)
        ours = {home for home, _ in declared if home.partition(".")[0] not in sys.stdlib_module_names}
        homes = {home for home in ours if "__main__" in (home, module)}
        found = [kinds for home in homes if (kinds := declared.get((home, name)) or _listed(_in_module(home, name)))]
        return found[0] if len({kinds[0] for kinds in found}) == 1 else []


def _listed(kind: type | None) -> list[type]:
    return [kind] if kind else []


def _best(kinds: list[type], tag: dict[str, Any], fields: Any) -> type:
    """The class that is most like the one that was stored. Of equals, the first."""

    def misfit(kind: type) -> tuple[bool, int]:
        shape = shape_of(kind)
        unshared = len(shape.fields ^ fields.keys()) if shape and type(fields) is dict else 0
        return _meet(kind).outline != tag.get("outline"), unshared

    return min(kinds, key=misfit)


def _would_adopt(kind: type, fields: Any) -> bool:
    """Whether an instance would take on, with no error, a stored field that its class does not declare."""
    shape = shape_of(kind)
    return bool(shape and shape.holds_others and type(fields) is dict and not fields.keys() <= shape.fields)


def _fields(kind: Any) -> dict[str, Any]:
    """The hints of a class's fields, as far as they can be worked out."""
    if not isinstance(kind, type):
        return {}
    if hasattr(kind, "__pydantic_fields__"):  # pydantic has seen the local names that they mention
        return {name: field.annotation for name, field in kind.__pydantic_fields__.items()}
    with suppress(Exception):  # a name that only a type checker sees
        return get_type_hints(kind)
    return {name: hint for base in reversed(kind.__mro__) for name, hint in own_annotations(base).items()}


def _classes_in(hints: list[Any]) -> dict[Name, list[type]]:
    """Every class that the hints mention, at any depth, in the order in which they are declared."""
    found: dict[Name, list[type]] = {}
    todo, seen = hints[::-1], {}
    while todo:
        hint = todo.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        inner = [get_origin(hint), *get_args(hint)]
        if isinstance(hint, type):
            found.setdefault(_name(hint), []).append(hint)
            inner += [getattr(hint, "__pydantic_generic_metadata__", {}).get("origin"), *_fields(hint).values()]
        else:
            with suppress(AttributeError, NameError):  # the value of a type alias is worked out only now
                inner.append(hint.__value__)
        todo += reversed(inner)
    return found


def _in_module(module: str, name: str) -> type | None:
    if "._" in module and module not in sys.modules and module.partition(".")[0] in sys.stdlib_module_names:
        module = module.partition("._")[0]  # on Python 3.13 alone, Path lives in pathlib._local
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # not getattr: a module's __getattr__ may import
    return found if isinstance(found, type) else None


def _subclasses(root: type) -> Iterator[type]:
    todo: list[type] = [root]
    kind: type
    seen = set()
    while todo:
        for kind in type.__subclasses__(todo.pop()):
            if id(kind) not in seen:
                seen.add(id(kind))
                todo.append(kind)
                yield kind


def _search(name: Name, root: type) -> None:
    """Meet every class of that name. This is slow, so it comes last."""
    for kind in _subclasses(root):
        if kind.__qualname__ == name[1] and getattr(kind, "__module__", None) == name[0]:
            _meet(kind)
