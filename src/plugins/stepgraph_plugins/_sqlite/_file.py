"""What the store and the cache have in common: they open a file, close it, and can be reopened by another process."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Self
from urllib.parse import quote, urlencode

from stepgraph.errors import StorageError
from stepgraph_plugins._sqlite._address import Address
from stepgraph_plugins._sqlite._connections import Holder
from stepgraph_plugins._sqlite._database import Database
from stepgraph_plugins._sqlite._layouts import Layout


def packed(labels: Iterable[str]) -> bytes:
    """Bytes that sort as the tuples do, and start with those of any prefix. No byte is 0xFF, and 0 ends a label."""
    encoded = (label.encode("utf-8", "surrogatepass") for label in labels)
    return b"".join(label.replace(b"\1", b"\1\3").replace(b"\0", b"\1\2") + b"\0" for label in encoded)


def unpacked(data: bytes) -> tuple[str, ...]:
    """Reverse ``packed``."""
    labels = (label.replace(b"\1\2", b"\0").replace(b"\1\3", b"\1") for label in data.split(b"\0")[:-1])
    return tuple(label.decode("utf-8", "surrogatepass") for label in labels)


def uri_of(address: Address) -> str:
    """The text from which ``of_path`` makes this address again."""
    query = urlencode([*address.parameters, ("timeout", address.timeout)], quote_via=quote)
    return f"file:{quote(os.fsencode(address.path or address.name))}?{query}"


class InFile(ABC):
    """A plugin with tables of its own in a SQLite file."""

    _layout: ClassVar[Layout]
    _options: dict[str, Any]
    """What ``_open`` needs to make the plugin again."""

    @classmethod
    @abstractmethod
    def _open(cls, address: Address, **options: Any) -> Self:
        """The plugin, on a connection of its own."""

    def _hold(self, holder: Holder, address: Address | None = None) -> None:
        self._address = address or Address(holder.path, holder.path)
        name = repr(self._address.name) if self._address.name else "the SQLite database"
        self._database = Database(holder, name, self._layout)
        self._identity: str | None = None

    def setup(self) -> Any:
        """Create the tables now, rather than at the first write."""
        self._database.set_up()

    def close(self) -> Any:
        """Close the connection, unless it was handed in."""
        with self._database.turn:
            self._database.holder.close()

    def opener(self) -> Callable[[], Any] | None:
        """Opens this very file in another process. None for a database in memory."""
        if not self._address.path:
            return None
        if self._identity is None:
            self._database.set_up()
            self._identity = self._database.look(self._layout.identity)
        return partial(_reopen, type(self), self._address, self._identity, self._options)


def _reopen(kind: type[InFile], address: Address, identity: str | None, options: dict[str, Any]) -> InFile:
    """On another machine the same path names another file, where writes would be lost to everyone else."""
    if os.path.isfile(address.path):
        opened = kind._open(address, **options)
        if opened._database.look(kind._layout.identity) == identity:
            return opened
        opened.close()
    raise StorageError(
        f"The {kind._layout.kind} in {address.path!r} is not at that path here. "
        "A SQLite file serves the processes of one machine: across machines, use PostgreSQL or Redis."
    )
