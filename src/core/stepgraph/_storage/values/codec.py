"""Turns values into bytes and back, with their exact types or not at all.

Lists, dicts and scalars are plain msgpack. Anything else is the list ``[MARK, form, *parts]``,
so that a delta can reach inside it as it reaches inside any list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import attrs
from msgpack import ExtType

from stepgraph._registry.registry import Registry, default_registry
from stepgraph._storage.values import objects, standard
from stepgraph._storage.values.classes import Classes, reference
from stepgraph._storage.values.packing import MAX_BYTES, pack, unpack
from stepgraph._types.plugins import Codec
from stepgraph.errors import PluginError, SerializationError

MAX_DEPTH = 256
"""How deeply a stored value may nest. A data object and its fields count as two levels."""

_MARK = ExtType(0, b"")
_PACKED_MARK = pack(_MARK)
_MARKED = object()
_SCALARS = frozenset({type(None), bool, float})
_LOWEST, _HIGHEST = -(2**63), 2**64 - 1
_ITEM_BYTES = 8
"""What each item adds to a value's size, so that the limit also bounds their number."""
_WORTH_REMEMBERING = 256
_PLAIN = _SCALARS | {int, str, bytes, list, dict}
_WIDEST_LEVEL = 2**19


@attrs.frozen(eq=False)
class Opaque:
    """A stored object that was read without its class."""

    type: str
    fields: Any


class ValueCodec:
    """Encodes the values of one graph. With ``opaque=True`` it reads objects as ``Opaque``."""

    def __init__(self, registry: Registry | None = None, schemas: Iterable[Any] = (), *, opaque: bool = False) -> None:
        self._registry = registry or default_registry()
        self._classes = Classes(schemas)
        self._opaque = opaque
        self._splitters: dict[type, Callable[[Any], list[Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_splitters": {}}  # a graph may travel to a remote worker

    def encode(self, value: Any, what: str, *, canonical: bool = False) -> bytes:
        """``what`` names the value in errors. ``canonical`` sorts dicts and sets, for use as a key."""
        kind = type(value)
        if kind in _SCALARS or (kind is int and _LOWEST <= value <= _HIGHEST):
            return pack(value)
        try:
            plain = _Lowering(self, canonical).lower([value], 0)[0]
            data = pack(plain)
            if len(data) > MAX_BYTES:
                raise SerializationError(_TOO_LARGE)
        except (SerializationError, RecursionError) as error:
            raise SerializationError(f"Cannot store {what}: {error}.") from error.__cause__
        except PluginError:
            raise
        except Exception as error:  # such as a released memoryview, or a dict that another thread is editing
            raise SerializationError(f"Cannot store {what}: {type(error).__name__}: {error}.") from error
        return data

    def decode(self, data: bytes, what: str) -> Any:
        """Reverse ``encode``."""
        try:
            if _PACKED_MARK not in data:
                return unpack(data, ext_hook=_extension)
            return unpack(data, ext_hook=_extension, list_hook=self._raise)
        except PluginError:
            raise
        except Exception as error:
            cause = error if isinstance(error, SerializationError) else f"{type(error).__name__}: {error}"
            raise SerializationError(f"Cannot read {what}: {cause}.") from error

    def _raise(self, items: list[Any]) -> Any:
        if not items or items[0] is not _MARKED:
            return items
        _, form, *parts = items
        if form in standard.FORMS:
            return standard.build(form, parts)
        if form == "codec":
            name, payload = parts
            return Opaque(name, payload) if self._opaque else self._registry.get("codecs", name).decode(payload)
        if form not in objects.STYLES:
            raise SerializationError(f"it has the unknown form {form!r}")
        named, *parts = parts
        if self._opaque:
            return Opaque(f"{named[0]}.{named[1]}", parts[0])
        shape = objects.shape_of(self._classes.find(*named))
        if shape is None or shape.style != form:
            raise SerializationError(f"{named[1]} is no longer the sort of class that was stored")
        return shape.build(*parts)

    def marked(self, value: Any) -> list[Any]:
        """One level of a value that msgpack has no type for."""
        kind = type(value)
        if kind not in self._splitters:
            self._splitters[kind] = self._splitter(kind)
        return self._splitters[kind](value)

    def _splitter(self, kind: type) -> Callable[[Any], list[Any]]:
        if form := standard.name_of(kind):
            split = standard.FORMS[form].split
            return lambda value: [_MARK, form, *split(value)]
        if name := self._plugin_for(kind):
            return partial(_through_plugin, name, self._registry.get("codecs", name))
        if shape := objects.shape_of(kind):
            named = reference(kind)
            return lambda value: [_MARK, shape.style, named, *shape.split(value)]
        raise SerializationError(
            f"it holds a {kind.__module__}.{kind.__qualname__}, which would not come back as it is. "
            "Use plain data or a dataclass, mark the key UntrackedValue, or install a codec plugin for the type"
        )

    def _plugin_for(self, kind: type) -> str | None:
        offered = self._registry.names("codecs")
        for base in kind.__mro__:
            name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
            if name in offered and (base is kind or self._registry.get("codecs", name).subclasses):
                return name
        return None


def _through_plugin(name: str, plugin: Codec, value: Any) -> list[Any]:
    try:
        return [_MARK, "codec", name, plugin.encode(value)]
    except Exception as error:
        raise SerializationError(f"the codec {name!r} raised {error!r}") from error


def _extension(code: int, data: bytes) -> object:
    if code or data:
        raise SerializationError(f"it has the unknown extension {code}")
    return _MARKED


_TOO_LARGE = f"it is larger than the limit of {MAX_BYTES >> 20} MiB"


class _Lowering:
    """Rewrites a value in plain types and enforces the limits, in time linear in its memory."""

    __slots__ = ("canonical", "codec", "done", "path", "size")

    def __init__(self, codec: ValueCodec, canonical: bool) -> None:
        self.codec, self.canonical = codec, canonical
        self.size = 0
        self.path: set[int] = set()
        self.done: dict[int, tuple[Any, Any, int, int]] = {}
        """Large parts by id: the part (to keep its id taken), its plain form, its size, its depth."""

    def lower(self, value: Any, depth: int) -> Any:
        if self.done and (known := self.done.get(id(value))) and depth <= known[3]:
            self.size += known[2]
            return known[1]
        if depth > 8:  # a cycle always gets this deep, and ordinary values are spared the bookkeeping
            if depth > MAX_DEPTH:
                raise SerializationError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
            if id(value) in self.path:
                raise SerializationError("it contains itself")
            self.path.add(id(value))
        start, size, plain, kind = self.size, 0, value, type(value)
        if kind is list and len(value) > 32 and depth < 4 and not self.canonical and (bulk := _plain_size(value)):
            self.size += bulk
            self.done[id(value)] = (value, value, bulk, depth)
            return value
        if kind is dict:
            for key in value:
                if type(key) is str:
                    size += len(key)
                elif not (type(key) is int and _LOWEST <= key <= _HIGHEST):
                    kind = object
        if kind is not dict and kind is not list:
            plain = self.codec.marked(value)
        size += _ITEM_BYTES * len(plain)
        if size > MAX_BYTES:
            raise SerializationError(_TOO_LARGE)
        for place, item in value.items() if kind is dict else enumerate(plain):
            sort = type(item)
            if sort is str or sort is bytes:
                size += len(item)
            elif sort in _SCALARS or (sort is int and _LOWEST <= item <= _HIGHEST) or item is _MARK:
                continue
            elif sort is bytearray or (sort is memoryview and _equals_its_bytes(item)):
                size += len(item)
            elif (lowered := self.lower(item, depth + 1)) is not item:
                if plain is value:
                    plain = value.copy()
                plain[place] = lowered
        self.size += size
        if self.size > MAX_BYTES:
            raise SerializationError(_TOO_LARGE)
        if self.canonical:
            plain = _sorted(value, plain)
        if depth > 8:
            self.path.remove(id(value))
        if self.size - start > _WORTH_REMEMBERING:
            self.done[id(value)] = (value, plain, self.size - start, depth)
        return plain


def _plain_size(items: list[Any]) -> int | None:
    """The size of a list that msgpack can take as it is, or None if it needs a closer look.

    A chat's messages are encoded anew at each step, so this works a level at a time, with its loops in C.
    """
    size = _ITEM_BYTES * len(items)
    for _ in range(8):
        kinds = set(map(type, items))
        if not kinds <= _PLAIN:
            return None
        found: dict[type, list[Any]] = {
            kind: items if len(kinds) == 1 else [item for item in items if type(item) is kind]
            for kind in kinds - _SCALARS
        }
        if int in found and not _LOWEST <= min(found[int]) <= max(found[int]) <= _HIGHEST:
            return None
        size += sum(map(len, found.get(str, ()))) + sum(map(len, found.get(bytes, ())))
        lists, dicts = found.get(list, []), found.get(dict, [])
        count = sum(map(len, lists)) + sum(map(len, dicts))
        if not count:
            return size
        if count > _WIDEST_LEVEL:
            return None
        keys = [*chain.from_iterable(dicts)]
        if not set(map(type, keys)) <= {str}:
            return None
        size += _ITEM_BYTES * count + sum(map(len, keys))
        items = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]
    return None


def _equals_its_bytes(view: memoryview) -> bool:
    return view.contiguous and view.format == "B" and view.ndim == 1


def _sorted(value: Any, plain: Any) -> Any:
    if type(plain) is dict:
        return {key: plain[key] for key in sorted(plain, key=pack)}
    return [*plain[:2], *sorted(plain[2:], key=pack)] if type(value) in (set, frozenset) else plain
