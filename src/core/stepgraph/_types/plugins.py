"""The records and base classes that plugins of the smaller kinds are made from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from stepgraph._signatures import signature
from stepgraph._store.opening import Openable

V = TypeVar("V")
Namespace = tuple[str, ...]
"""The labels of a group of cache entries, which can be cleared together."""
FullKey = tuple[Namespace, str]
"""The namespace and the name of one cache entry."""


@dataclass(frozen=True)
class Reducer:
    """A function ``(current, update, **options) -> new``, with its starting value and its laws.

    ``initial`` makes the starting value; without it, the first write is the starting value.
    The three flags are promises that the conformance kit checks.
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    initial: Callable[[], Any] | None = None
    associative: bool = False
    commutative: bool = False
    idempotent: bool = False

    def __post_init__(self) -> None:
        if not (self.initial is None or callable(self.initial)):
            raise TypeError("'initial' must be callable, such as list, so that each thread gets its own value.")

    def __call__(self, current: Any, update: Any, /, **options: Any) -> Any:
        return self.fn(current, update, **options)

    def bind(self, **options: Any) -> Reducer:
        """The same reducer with its options filled in. Raises TypeError if they do not fit."""
        try:
            parameters = signature(self.fn)
        except ValueError:  # a built-in such as max does not publish one
            pass
        else:
            parameters.bind(None, None, **options)
        return replace(self, fn=partial(self.fn, **options)) if options else self


@dataclass(frozen=True)
class Codec:
    """Stores a type that stepgraph does not know.

    ``encode`` turns an instance into values that can be stored, and ``decode`` reverses it.
    With ``subclasses=True`` it serves subclasses too, and must bring back their exact type.
    ``encode`` may return ``NotImplemented``, to have a value treated as if there were no codec for it.
    ``pure=True`` promises that what ``decode`` gives depends on its argument alone, so a copy of it will do.
    """

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    _: KW_ONLY
    subclasses: bool = False
    pure: bool = False


class BaseCache(Openable, ABC, Generic[V]):
    """Keeps nodes' results, which the engine hands over as bytes.

    Define ``aget``, ``aset`` or ``aclear`` for native async; without them a thread is used.
    """

    @abstractmethod
    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, V]:
        """Those of the keys that are held and have not expired, with their values."""

    @abstractmethod
    def set(self, pairs: Mapping[FullKey, tuple[V, int | None]], /) -> None:
        """Keep each value for that many seconds, or for good."""

    @abstractmethod
    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Forget these namespaces, or everything."""

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, V]:
        """``get``, without blocking the event loop."""
        from asyncio import to_thread

        return await to_thread(self.get, keys)

    async def aset(self, pairs: Mapping[FullKey, tuple[V, int | None]], /) -> None:
        """``set``, without blocking the event loop."""
        from asyncio import to_thread

        await to_thread(self.set, pairs)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """``clear``, without blocking the event loop."""
        from asyncio import to_thread

        await to_thread(self.clear, namespaces)
