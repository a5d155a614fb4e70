"""The base class of stores: every method is one operation handed to ``batch``."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, cast

from stepgraph._complaints import StepgraphWarning
from stepgraph._store.items import Item, SearchItem
from stepgraph._store.opening import Openable
from stepgraph._store.ops import (
    GetOp,
    ListNamespacesOp,
    MatchCondition,
    NamespacePath,
    Op,
    PutOp,
    Result,
    SearchOp,
    validate_op_namespace,
)


class NotProvided:
    """The type of ``NOT_PROVIDED``, which tells "use the store's default" from ``ttl=None``."""

    def __bool__(self) -> Literal[False]:
        return False

    def __repr__(self) -> str:
        return "NOT_PROVIDED"


NOT_PROVIDED = NotProvided()
"""The default of an argument for which None has a meaning of its own."""


class TTLConfig(TypedDict, total=False):
    """Expiry settings, for stores that declare ``supports_ttl``. Times are in minutes.

    ``BaseStore`` fills the first two into each operation; the others are for the store itself.
    """

    refresh_on_read: bool
    default_ttl: float | None
    omit_expired: bool
    sweep_interval_minutes: int | None


class BaseStore(Openable, ABC):
    """Holds dicts under a namespace (a tuple of labels) and a key, for all threads to share.

    A subclass defines ``batch``, and ``abatch`` if it has a native async form.
    """

    supports_ttl: bool = False
    ttl_config: TTLConfig | None = None

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Carry out the operations, and return a result for each, in their order."""

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """``batch``, without blocking the event loop."""
        from asyncio import to_thread

        return await to_thread(self.batch, ops)

    def get(self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None) -> Item | None:
        """The item, or None."""
        return cast("Item | None", self._one(GetOp(namespace, str(key), self._refreshes(refresh_ttl))))

    async def aget(self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None) -> Item | None:
        """``get``, for async code."""
        return cast("Item | None", await self._aone(GetOp(namespace, str(key), self._refreshes(refresh_ttl))))

    def search(
        self,
        namespace_prefix: tuple[str, ...],
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """The items at or below the namespace that pass ``filter``, those most like ``query`` first."""
        op = SearchOp(namespace_prefix, filter, limit, offset, query, self._refreshes(refresh_ttl))
        return cast("list[SearchItem]", self._one(op))

    async def asearch(
        self,
        namespace_prefix: tuple[str, ...],
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """``search``, for async code."""
        op = SearchOp(namespace_prefix, filter, limit, offset, query, self._refreshes(refresh_ttl))
        return cast("list[SearchItem]", await self._aone(op))

    def put(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """Add or replace an item.

        ``index`` lists the paths to embed in place of the store's own, or is False for none.
        ``ttl`` is the item's life in minutes, in a store that supports expiry; None is for good.
        """
        self._one(PutOp(namespace, str(key), value, index, self._lifetime(ttl)))

    async def aput(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """``put``, for async code."""
        await self._aone(PutOp(namespace, str(key), value, index, self._lifetime(ttl)))

    def delete(self, namespace: tuple[str, ...], key: str) -> None:
        """Remove the item, if there is one."""
        self._one(PutOp(namespace, str(key), None))

    async def adelete(self, namespace: tuple[str, ...], key: str) -> None:
        """``delete``, for async code."""
        await self._aone(PutOp(namespace, str(key), None))

    def list_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[tuple[str, ...]]:
        """The namespaces that hold items, sorted and cut to ``max_depth`` labels. ``"*"`` matches any label."""
        op = ListNamespacesOp(_conditions(prefix, suffix), max_depth, limit, offset)
        return cast("list[tuple[str, ...]]", self._one(op))

    async def alist_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[tuple[str, ...]]:
        """``list_namespaces``, for async code."""
        op = ListNamespacesOp(_conditions(prefix, suffix), max_depth, limit, offset)
        return cast("list[tuple[str, ...]]", await self._aone(op))

    def _one(self, op: Op) -> Result:
        validate_op_namespace(op)
        return self.batch([op])[0]

    async def _aone(self, op: Op) -> Result:
        validate_op_namespace(op)
        return (await self.abatch([op]))[0]

    def _refreshes(self, given: bool | None) -> bool:
        if given and not self.supports_ttl:
            message = f"refresh_ttl has no effect, as items in {type(self).__name__} never expire. Leave it out."
            warnings.warn(message, StepgraphWarning, stacklevel=3)
        return (self.ttl_config or {}).get("refresh_on_read", True) if given is None else given

    def _lifetime(self, given: float | NotProvided | None) -> float | None:
        if isinstance(given, NotProvided):
            return (self.ttl_config or {}).get("default_ttl")
        if given is not None and not self.supports_ttl:
            raise NotImplementedError(f"Items in {type(self).__name__} never expire. Leave out ttl.")
        return given


def _conditions(prefix: NamespacePath | None, suffix: NamespacePath | None) -> tuple[MatchCondition, ...]:
    both = (MatchCondition("prefix", prefix or ()), MatchCondition("suffix", suffix or ()))
    return tuple(condition for condition in both if condition.path)
