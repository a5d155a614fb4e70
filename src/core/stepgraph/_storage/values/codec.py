"""Turns values into bytes and back, with their exact types or not at all.

Lists, dicts and scalars are plain msgpack. Anything else is the list ``[MARK, form, *parts]``. So a list or a
plain dict is its header followed by its elements, each of which can be encoded and decoded alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any

import attrs

from stepgraph._registry.registry import Registry, default_registry
from stepgraph._storage.values import exceptions, standard
from stepgraph._storage.values.choosing import STYLES, shape_of
from stepgraph._storage.values.classes import Classes, NotLoadedError
from stepgraph._storage.values.lowering import (
    HIGHEST,
    LONG_CONTAINER,
    LOWEST,
    MARK,
    SCALARS,
    TOO_LARGE,
    CutOut,
    Lowering,
    plain_size,
)
from stepgraph._storage.values.packing import MAX_BYTES, pack, unpack
from stepgraph._storage.values.readable import MOST_ITEMS, count_items
from stepgraph._types.commands import Interrupt
from stepgraph._types.plugins import Codec
from stepgraph.errors import PluginError, SerializationError, StepgraphWarning

_PACKED_MARK = pack(MARK)
_MARKED = object()
_BUFFERS = frozenset({str, bytes, bytearray, memoryview})
"""These are measured as items of what holds them."""
_ITEM_KINDS = _BUFFERS | SCALARS | {int, list, dict}
"""These are measured, and offered for cutting out, as items too."""

_RECORDS = ("model", "object", "namedtuple")
_PARTS: dict[str, tuple[Any, ...]] = {
    "namedtuple": (list, dict, dict),
    "object": (list, dict),
    "model": (list, dict, list, dict | None, dict | None),
    "exception": (list, dict, str, dict, dict),
}
"""The types of the class and of the first parts, by style."""

Splitter = Callable[[Any, bool], list[Any]]
"""Takes a value and whether the encoding is canonical, and gives ``[MARK, form, *parts]``."""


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
        self._splitters: dict[type, Splitter] = {}
        self._decoders: dict[str, Callable[[Any], Any]] = {}
        self._keyed: dict[str, ValueCodec] = {}
        self.completed = 0
        """How many objects it has read that lacked a field of their class."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_splitters": {}, "_decoders": {}, "_keyed": {}}  # a graph may travel to a worker

    def for_key(self, key: str) -> ValueCodec:
        """A codec that writes the same bytes, and of classes with one name reads the one that the key declares."""
        if key not in self._keyed:
            keyed = copy(self)
            keyed._classes, keyed._splitters = self._classes.for_key(key), self._splitters
            self._keyed[key] = keyed
        return self._keyed[key]

    def renaming(self, classes: Mapping[str, type]) -> ValueCodec:
        """A codec that reads these classes where it finds their former dotted names."""
        twin = copy(self)
        twin._classes, twin._keyed = self._classes.renaming(classes), {}
        return twin

    def encode(self, value: Any, what: str, *, canonical: bool = False) -> bytes:
        """``what`` names the value in errors.

        ``canonical`` bytes are for hashing into a key. Dicts and sets are sorted, and excluded fields are included.
        """
        kind = type(value)
        if kind in SCALARS or (kind is int and LOWEST <= value <= HIGHEST):
            return pack(value)
        try:
            lowering = Lowering(self._marked, canonical)
            data = pack(lowering.lower([value], 0)[0] if kind in _BUFFERS else lowering.lower(value, 1))
            if len(data) > MAX_BYTES:
                raise SerializationError(TOO_LARGE)
        except (SerializationError, RecursionError) as error:
            raise SerializationError(f"Cannot store {what}: {error}.") from error.__cause__
        except (PluginError, StepgraphWarning):
            raise
        except Exception as error:  # such as a released memoryview, or a dict that another thread is editing
            raise SerializationError(f"Cannot store {what}: {type(error).__name__}: {error}.") from error
        return data

    def encode_around(self, value: Any, depth: int, cut_out: CutOut, path: set[int]) -> tuple[list[Any], int]:
        """The parts of ``Lowering.around_gaps`` for a value that lies at that depth, and its size. Errors are raw."""
        lowering = Lowering(self._marked, False, cut_out)
        lowering.path |= path
        data = pack(
            lowering.lower(value, depth) if type(value) not in _ITEM_KINDS else lowering.lower([value], depth - 1)[0]
        )
        return lowering.around_gaps(data), max(lowering.size, len(data))

    def encode_simple(self, values: list[Any], most: int, is_cut: Callable[[Any], bool]) -> list[bytes] | None:
        """The encoding of each value, if all are plain or all are records of plain parts. That is seen at one look.

        None if they need a closer one, or fail the checks that ``plain_size`` makes of ``most`` and ``is_cut``.
        """
        parts, kinds = values, {*map(type, values)}
        if all(map(self._is_record, kinds)) or (kinds == {tuple} and max(map(len, values)) < LONG_CONTAINER):
            values = [self._marked(value, False) for value in values]
            parts = [marked[1:] for marked in values]
        return None if plain_size(parts, most, is_cut) is None else [*map(pack, values)]

    def _is_record(self, kind: type) -> bool:
        """Whether an instance is stored as its fields, so that splitting it copies none of its data."""
        shape = shape_of(kind) if kind not in _ITEM_KINDS and not standard.name_of(kind) else None
        return shape is not None and shape.style in _RECORDS and not self._plugin_for(kind)

    def decode(self, data: bytes, what: str) -> Any:
        """Reverse ``encode``."""
        try:
            if len(data) > MOST_ITEMS:  # fewer bytes cannot hold too many
                count_items(data)
            if _PACKED_MARK[0] not in data or _PACKED_MARK not in data:  # one byte is far quicker to look for
                return unpack(data, ext_hook=_extension)
            return unpack(data, ext_hook=_extension, list_hook=self._raise)
        except PluginError:
            raise
        except Exception as error:
            cause = error if isinstance(error, SerializationError) else f"{type(error).__name__}: {error}"
            raise SerializationError(f"Cannot read {what}: {cause}.") from error

    def is_repeatable(self, value: Any, data: bytes) -> bool:
        """Whether decoding ``data`` is sure to give again what it has just given.

        It is not if the value owes something to the moment: a default, a class that is not loaded yet, or a codec.
        """

        def marked(item: Any, canonical: bool) -> list[Any]:
            kind: Any = type(item)
            parts = self._marked(item, canonical)
            if parts[1] == "codec" and not self._plugin(parts[2]).pure:
                raise SerializationError("its codec is not pure")
            if parts[1] in STYLES and (shape := shape_of(kind)) and shape.excluded:
                raise SerializationError("it has fields that are not stored")
            return parts

        try:
            return pack(Lowering(marked, False).lower(value, 1)) == data
        except Exception:
            return False

    def decode_questions(self, data: bytes, what: str) -> list[Interrupt[Any]]:
        """``decode``, for the interrupts in a task's record."""
        asked = self.decode(data, what)
        if type(asked) is not list or not all(isinstance(one, Interrupt) and isinstance(one.id, str) for one in asked):
            raise SerializationError(f"Cannot read {what}: it is not a list of interrupts.")
        return asked

    def _raise(self, items: list[Any]) -> Any:
        """The value that a list stands for, whose own items have been rebuilt already."""
        if not items or items[0] is not _MARKED:
            return items
        form = items[1]
        if form == "codec":
            _, _, name, payload = items
            if name not in self._decoders:
                self._decoders[name] = partial(Opaque, name) if self._opaque else self._plugin(name).decode
            return self._decoders[name](payload)
        if form in STYLES:
            return self._instance(form, items[2], items[3:])
        if form not in standard.FORMS:
            raise SerializationError(f"it has the unknown form {form!r}")
        return standard.build(form, items[2:])

    def _instance(self, style: str, named: list[Any], parts: list[Any]) -> Any:
        found, expected = (named, *parts), _PARTS.get(style, (list,))
        # A range in the place of one could be of any length.
        if not (_is_reference(named) and all(map(isinstance, found, expected))):
            raise SerializationError(f"the parts of the form {style!r} have the wrong types")
        is_bare = style == "subclass" and len(parts) == 1
        if self._opaque:
            shown = list(parts[0].values()) if style == "exception" else parts[0]
            return shown if is_bare else Opaque(f"{named[0]}.{named[1]}", shown)
        try:
            if style == "subclass":
                kind = self._classes.find(named, root=type(parts[0]))
            elif style == "exception":
                kind = self._classes.find(named, root=BaseException)
            else:
                kind = self._classes.find(named, parts[0])
        except NotLoadedError:
            if is_bare:
                return parts[0]
            if style == "exception":
                return exceptions.without_class(f"{named[0]}.{named[1]}", parts)
            raise
        shape = shape_of(kind)
        if shape is not None and shape.style == style:
            if style in _RECORDS and not shape.fields <= parts[0].keys():
                self.completed += 1
            return shape.build(*parts)
        if is_bare:
            return parts[0]
        raise SerializationError(f"{named[1]} is no longer the sort of class that was stored")

    def _marked(self, value: Any, canonical: bool) -> list[Any]:
        kind = type(value)
        if kind not in self._splitters:
            self._splitters[kind] = self._splitter(kind)
        return self._splitters[kind](value, canonical)

    def _splitter(self, kind: type) -> Splitter:
        if form := standard.name_of(kind):
            return partial(_by_table, form)
        name, usual = self._plugin_for(kind), self._by_shape(kind)
        return partial(_through_plugin, name, self._plugin(name), usual) if name else usual

    def _by_shape(self, kind: type) -> Splitter:
        references: dict[bool, list[Any]] = {}
        shape = shape_of(kind)

        def split(value: Any, canonical: bool) -> list[Any]:
            if shape is None:
                raise SerializationError(
                    f"it holds a {kind.__module__}.{kind.__qualname__}, which would not come back as it is. "
                    "Use plain data or a dataclass, mark the key UntrackedValue, or install a codec plugin for the type"
                )
            if canonical not in references:
                references[canonical] = self._classes.reference(kind, canonical)
            return [MARK, shape.style, references[canonical], *shape.split(value, canonical)]

        return split

    def _plugin(self, name: str) -> Codec:
        return self._registry.get("codecs", name)  # type: ignore[no-any-return]

    def _plugin_for(self, kind: type) -> str | None:
        offered = self._registry.names("codecs")
        for base in kind.__mro__:
            name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
            if name in offered and (base is kind or self._plugin(name).subclasses):
                return name
        return None


def _is_reference(named: Any) -> bool:
    return type(named) is list and all(type(part) in (str, dict) or _is_reference(part) for part in named)


def _by_table(form: str, value: Any, canonical: bool) -> list[Any]:
    return [MARK, form, *standard.FORMS[form].split(value)]


def _through_plugin(name: str, plugin: Codec, usual: Splitter, value: Any, canonical: bool) -> list[Any]:
    try:
        payload = plugin.encode(value)
    except SerializationError:
        raise
    except Exception as error:
        raise SerializationError(f"the codec {name!r} raised {error!r}") from error
    return usual(value, canonical) if payload is NotImplemented else [MARK, "codec", name, payload]


def _extension(code: int, data: bytes) -> object:
    if code or data:
        raise SerializationError(f"it has the unknown extension {code}")
    return _MARKED
