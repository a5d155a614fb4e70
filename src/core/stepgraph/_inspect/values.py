"""Stored values as a table in which equal parts are one entry, so a thread's history takes the room of its changes.

A value is known by its number in the table, and equal values have equal numbers. The table is made from the stored
bytes, so it needs none of the user's classes, and a list that has only grown costs only its new items.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from stepgraph._inspect.words import unescaped
from stepgraph._storage.values.codec import Opaque, ValueCodec
from stepgraph._storage.values.lowering import MARK
from stepgraph._storage.values.packing import element_ends, header_length, pack
from stepgraph.errors import SerializationError

_LISTS = {*range(0x90, 0xA0), 0xDC, 0xDD}
_DICTS = {*range(0x80, 0x90), 0xDE, 0xDF}
"""The first bytes of each in MessagePack."""
_MARK = pack(MARK)
_LARGE = 2048
_FAN = 32
"""The most numbers that one entry lists. Even, so that no key is parted from its value."""
_DEEPEST = 100
_PIECE = re.compile(r".{256,2048}?(?:\n|\. |。)|.{1,2048}", re.DOTALL)
"""Pieces end where the text has a break, so those after an edit are the same as before it."""

# What the parts of some stored forms are. docs/values.md lists the forms.
_OF_ITEMS = {"tuple": 0, "set": 0, "frozenset": 0, "collections.deque": 1}
_OF_PAIRS = {
    "dict": 0, "mappingproxy": 0, "collections.Counter": 0, "collections.OrderedDict": 0, "collections.defaultdict": 1,
}  # fmt: skip
"""Each with the number of parts that come before the contents."""
_OF_FIELDS = {
    "stepgraph.Send": ("node", "arg"),
    "stepgraph.Overwrite": ("value",),
    "stepgraph.Interrupt": ("value", "id"),
    "stepgraph.Command": ("graph", "update", "resume", "goto"),
}
_OF_A_CLASS = ("object", "model", "namedtuple", "subclass")
_MESSAGE = pack("langchain_core.BaseMessage")


class Node(NamedTuple):
    """A value that is not a short text."""

    kind: Literal["literal", "text", "list", "dict", "part"]
    label: str
    """A literal as it is written, or else the name of the type, unless that is a plain one."""
    parts: tuple[int, ...] = ()
    """A text's pieces, a list's items, or a dict's keys and values in turn. A "part" stands for its own parts."""


class _Split(NamedTuple):
    """A large list or dict that was taken apart lately."""

    body: memoryview
    ends: list[int]
    numbers: list[int]


class Values:
    """``codec`` reads whatever is neither text nor a container."""

    def __init__(self, codec: ValueCodec) -> None:
        self.entries: list[str | Node] = []
        self._codec = codec
        self._numbers: dict[str | Node, int] = {}
        self._by_bytes: dict[bytes, int] = {}
        self._recent: deque[_Split] = deque(maxlen=8)

    def add(self, data: bytes, depth: int = 0) -> int:
        """The number of an encoded value."""
        if not data:
            raise SerializationError("Cannot read a stored value: it is empty.")
        if len(data) > _LARGE and (data[0] in _LISTS or data[0] in _DICTS):
            return self._read(data, depth)
        key = bytes(data) if len(data) <= _LARGE else b"\xc1" + blake2b(data).digest()  # no value starts with c1
        if key not in self._by_bytes:
            self._by_bytes[key] = self._read(data, depth)
        return self._by_bytes[key]

    def add_text(self, text: str) -> int:
        """The number of a text."""
        if len(text) <= _LARGE:
            return self._number(text)
        return self.add_node("text", "", [self._number(piece) for piece in _PIECE.findall(text)])

    def add_node(self, kind: Any, label: str, parts: Sequence[int]) -> int:
        """The number of a value with these parts."""
        while len(parts) > _FAN:
            parts = [self._number(Node("part", "", tuple(parts[at : at + _FAN]))) for at in range(0, len(parts), _FAN)]
        return self._number(Node(kind, label, tuple(parts)))

    def kind(self, number: int) -> str:
        """One of "text", "literal", "list" and "dict"."""
        return "text" if isinstance(entry := self.entries[number], str) else entry.kind

    def label(self, number: int) -> str:
        """See ``Node.label``."""
        return "" if isinstance(entry := self.entries[number], str) else entry.label

    def parts(self, number: int) -> list[int]:
        """See ``Node.parts``."""
        entries: list[Any] = self.entries
        parts = [] if isinstance(entries[number], str) else list(entries[number].parts)
        while parts and self.kind(parts[0]) == "part":
            groups, parts = parts, []
            for group in groups:
                parts += entries[group].parts
        return parts

    def items(self, number: int | None) -> list[int]:
        """A list's items. Anything else has none."""
        return self.parts(number) if number is not None and self.kind(number) == "list" else []

    def pairs(self, number: int) -> dict[int, int]:
        """A dict's values by their keys. Anything else has none."""
        parts = self.parts(number) if self.kind(number) == "dict" else []
        return dict(zip(parts[::2], parts[1::2], strict=False))

    def fields(self, number: int | None) -> dict[str, int]:
        """Those of ``pairs`` whose keys are text."""
        pairs = {} if number is None else self.pairs(number)
        return {name: value for key, value in pairs.items() if isinstance(name := self.entries[key], str)}

    def text(self, number: int | None) -> str:
        """A text's characters. Anything else has none."""
        if number is None or self.kind(number) != "text":
            return ""
        entry = self.entries[number]
        return entry if isinstance(entry, str) else "".join(map(self.text, self.parts(number)))

    def _number(self, entry: str | Node) -> int:
        number = self._numbers.setdefault(entry, len(self.entries))
        if number == len(self.entries):
            self.entries.append(entry)
        return number

    def _read(self, data: bytes, depth: int) -> int:
        if depth > _DEEPEST or not (data[0] in _LISTS or data[0] in _DICTS):
            return self._leaf(self._decode(data))
        if data[0] in _LISTS and data.startswith(_MARK, header_length(data)):
            return self._form(data, depth + 1)
        return self.add_node("list" if data[0] in _LISTS else "dict", "", self._elements(data, depth + 1))

    def _elements(self, data: bytes, depth: int) -> list[int]:
        """The numbers of a container's elements. Those that it begins with are often a recent container's."""
        start = header_length(data)
        ends, numbers = [0], list[int]()
        for recent in self._recent if len(data) > _LARGE else ():
            if (count := _shared(recent, data, start)) > len(numbers):
                ends, numbers = recent.ends[: count + 1], recent.numbers[:count]
        for element in _cut(b"\x90" + data[start + ends[-1] :]):
            ends.append(ends[-1] + len(element))
            numbers.append(self.add(element, depth))
        if len(data) > _LARGE and len(numbers) > _FAN:
            self._recent.appendleft(_Split(memoryview(data)[start:], ends, numbers))
        return numbers

    def _form(self, data: bytes, depth: int) -> int:
        """A value of any type that MessagePack lacks."""
        _, *parts = _cut(data)
        form = str(self._decode(parts.pop(0))) if parts else ""
        label = "" if form == "dict" else form.rpartition(".")[2]
        for kind, forms in (("list", _OF_ITEMS), ("dict", _OF_PAIRS)):
            if form in forms:
                return self.add_node(kind, label, [self.add(part, depth) for part in parts[forms[form] :]])
        if form in _OF_FIELDS:
            named = zip(_OF_FIELDS[form], parts, strict=False)
            return self.add_node("dict", label, [n for k, v in named for n in (self._number(k), self.add(v, depth))])
        if form in _OF_A_CLASS and len(parts) > 1 and len(names := self.items(self.add(parts[0], depth))) > 1:
            contents = [parts[1], *parts[3:4]]  # a pydantic model's undeclared fields come fourth
            return self._named(self.text(names[1]), [self.add(part, depth) for part in contents])
        if form == "codec" and parts[:1] == [_MESSAGE] and len(held := self.items(self.add(parts[-1], depth))) > 1:
            return self._named(self.text(held[0]), held[1:3])
        value = self._decode(data)
        if isinstance(value, Opaque):
            return self._named(value.type, [self.add(parts[1], depth)])
        return self._leaf(value)

    def _named(self, name: str, contents: list[int]) -> int:
        """An object, given its fields or the plain value that it extends."""
        name, kind = name.replace(":", ".").rpartition(".")[2], self.kind(contents[0])
        if kind in ("list", "dict"):
            return self.add_node(kind, name, [part for held in contents for part in self.parts(held)])
        return contents[0] if kind == "text" else self.add_node("list", name, contents[:1])

    def _decode(self, data: bytes) -> Any:
        return self._codec.decode(data, "a stored value")

    def _leaf(self, value: Any) -> int:
        if type(value) is str:
            return self.add_text(value)
        return self._number(Node("literal", _written(value)))


def _cut(data: bytes) -> list[bytes]:
    """The elements of an encoded list or dict."""
    try:
        return [data[start:end] for start, end in pairwise(element_ends(data))]
    except Exception as error:
        raise SerializationError(f"Cannot read a stored value: {type(error).__name__}: {error}.") from error


def _shared(recent: _Split, data: bytes, start: int) -> int:
    """How many elements at the front of a container are certainly those of a recent one."""
    count, back = bisect_right(recent.ends, len(data) - start) - 1, 1
    while count > 0 and not data.startswith(recent.body[: recent.ends[count]], start):
        count, back = count - back, back * 2
    return max(count, 0)


def _written(value: Any) -> str:
    """A value's ``repr``, or all of an array or table whose ``repr`` leaves out the middle."""
    try:
        text = repr(value)
        if "..." in text and hasattr(value, "to_csv"):
            return f"{type(value).__name__}\n{value.to_csv()}"
        if "..." in text and hasattr(value, "tolist"):
            return f"{type(value).__name__}({value.tolist()!r})"
        return text if isinstance(value, bytes) else unescaped(text)
    except Exception as error:  # users' classes, and integers too long to print
        return hex(value) if type(value) is int else f"<{type(value).__name__}, whose repr raised {error!r}>"
