"""What a cached result is kept under: the node's code, the data that the code holds, and its input."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from stepgraph._storage.values.codec import ValueCodec

KeyFunc = TypeVar("KeyFunc", bound=Callable[..., str | bytes])
_CODEC: ContextVar[ValueCodec | None] = ContextVar("stepgraph_key_codec", default=None)


def default_cache_key(*args: Any, **kwargs: Any) -> str | bytes:
    """The arguments in their stored form, with the order of dict keys left out."""
    from stepgraph._storage.values.codec import ValueCodec

    return (_CODEC.get() or ValueCodec()).encode([args, kwargs], "the cache key", canonical=True)


@dataclass(frozen=True, kw_only=True)
class CachePolicy(Generic[KeyFunc]):
    """Reuse a node's result for an input with the same key, for ``ttl`` seconds or for good."""

    key_func: KeyFunc = default_cache_key  # type: ignore[assignment]
    ttl: int | None = None


def checked_cache_policy(given: CachePolicy[Any] | None) -> CachePolicy[Any] | None:
    """The policy, if it is one."""
    if not (given is None or (isinstance(given, CachePolicy) and callable(given.key_func))):
        raise TypeError(f"cache_policy takes a CachePolicy(), whose key_func is a function, not {given!r:.80}.")
    return given


def input_key(policy: CachePolicy[Any], codec: ValueCodec, name: str, args: Any, kwargs: Any) -> str:
    """The policy's key for a call. The default key uses this codec, also where a ``key_func`` calls it."""
    token = _CODEC.set(codec)
    try:
        key = policy.key_func(*args, **kwargs)
    finally:
        _CODEC.reset(token)
    if not isinstance(key, (str, bytes)):
        raise TypeError(f"The key_func of {name!r} must return str or bytes, not {type(key).__name__}.")
    return key if isinstance(key, str) else key.hex()


def cache_namespace(name: str, target: Any) -> tuple[str, ...]:
    """Where a node's results are cached: by its code as well as its name."""
    while isinstance(target, partial):
        target = target.func
    owner = target if hasattr(target, "__qualname__") else type(target)
    line = f":{owner.__code__.co_firstlineno}" if owner.__name__ == "<lambda>" else ""
    return ("__pregel_ns_writes", f"{owner.__module__}.{owner.__qualname__}{line}", name)
