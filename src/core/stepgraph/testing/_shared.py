"""What the suites of savers, stores and caches have in common: several instances may share the data."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import shake_128
from inspect import isawaitable
from typing import Any

from stepgraph._store.opening import Openable
from stepgraph.testing._laws import Suite, inapplicable

_LONG = shake_128().hexdigest(2000)
EVERYDAY_NAMES = (
    *("a", "A", "a ", "ab", "a%", "a_", "a*", "a/b", "a|b:c", "'\"\\", "1", "01"),
    *("\u00e9", "e\u0301", "\U0001f9ea", "?", "[a]"),
)
"""Names that a database may take for each other, or for patterns."""
RARE_NAMES = ("", "../a", "a\x00", "a\x00b", "\ud800", _LONG + "a", _LONG + "b", "a" + _LONG, "b" + _LONG)
"""Names that a database may cut short or refuse."""
AWKWARD_BYTES = (b"", b" a ", b"\na\r\n", b"\x00a\x00", b"\xff\xfe", b"1", b"1.0", b"'\"\\", b"a==", bytes(range(256)))
"""Data that is changed by being stripped, or taken for text or a number."""


def noise(size: int) -> bytes:
    """Bytes that do not compress, the same on every run."""
    return shake_128(b"%d" % size).digest(size)


def call_if_defined(plugin: Any, method: str) -> None:
    """Call an optional method. A plugin for async programs may give something to await."""

    async def wait(result: Any) -> None:
        await result

    if hasattr(plugin, method) and isawaitable(result := getattr(plugin, method)()):
        asyncio.run(wait(result))


def opener_of(plugin: Any) -> Callable[[], Any] | None:
    """How a store or cache says that another process can open it, if it does."""
    return type(plugin).opener(plugin) if isinstance(plugin, Openable) else None


@contextmanager
def closing(plugin: Any) -> Iterator[Any]:
    """Close the plugin afterwards, if it has ``close``."""
    try:
        yield plugin
    finally:
        call_if_defined(plugin, "close")


class Shared(Suite):
    """A suite for a plugin whose data other instances, and other processes, may be able to open."""

    def reopen(self, plugin: Any, /) -> Any:
        """Another instance on the same data, with connections of its own. By default, the same one."""
        return plugin

    def reopen_elsewhere(self, plugin: Any, /) -> Callable[[], Any] | None:
        """A function that opens the same data in another process, such as ``partial(stepgraph.checkpointer, url)``.

        It must be picklable. By default it is a store's or cache's ``opener()``. With none, some laws do not run.
        """
        return opener_of(plugin)

    def _another(self, plugin: Any) -> Any:
        other = self.reopen(plugin)
        if other is plugin:
            inapplicable("the suite does not define reopen().")
        return other

    def _opener(self, plugin: Any) -> Callable[[], Any]:
        return self.reopen_elsewhere(plugin) or inapplicable("the suite does not define reopen_elsewhere().")

    def _check_reopening(
        self, plugin: Any, write: Callable[[Any], object], check: Callable[[Any, str], object]
    ) -> None:
        """Write through a second instance, and ``check`` the data after each thing that could lose it.

        ``plugin`` stays open throughout, as a database in memory rightly ends with its last connection.
        """
        with closing(self._another(plugin)) as writer:
            write(writer)
            check(plugin, "while its writer is still open")
            with closing(self._another(plugin)) as later:
                check(later, "after another instance was opened")
                call_if_defined(later, "setup")
                check(later, "after another instance's setup()")
        check(plugin, "after its writer was closed")
        with closing(self._another(plugin)) as last:
            check(last, "after its writer was closed and another instance opened")
