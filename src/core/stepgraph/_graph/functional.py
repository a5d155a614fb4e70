"""The functional API: a workflow is a graph of one node, and a task is a call inside it."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from inspect import Parameter, isasyncgenfunction, isgeneratorfunction
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, get_args, get_origin, overload

from stepgraph._effects.executor import BaseExecutor
from stepgraph._graph.annotations import named
from stepgraph._graph.nodes import PregelNode
from stepgraph._graph.pregel import Pregel
from stepgraph._graph.schemas import hint_of
from stepgraph._graph.specs import name_of
from stepgraph._names import PREVIOUS, UNNAMED
from stepgraph._program.actions import Action, is_async, parameters
from stepgraph._program.caching import CachePolicy, cache_namespace
from stepgraph._program.drafts import Draft
from stepgraph._registry.registry import Registry, default_registry
from stepgraph._run.execution import calls
from stepgraph._signatures import signature
from stepgraph._types.migrations import Migration
from stepgraph._types.plugins import BaseCache
from stepgraph._types.policies import LEASE, IfBusy, Retries, Timeout
from stepgraph.constants import END, START

if TYPE_CHECKING:
    from stepgraph._storage.saver import BaseCheckpointSaver
    from stepgraph.store.base import BaseStore

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
R_co = TypeVar("R_co", covariant=True)


class _Future(Protocol[R_co]):
    """Await it in async code, and call ``result()`` in sync code."""

    def result(self) -> R_co: ...
    def __await__(self) -> Generator[Any, None, R_co]: ...


class _Spread(Action):
    """Calls a function with the ``(args, kwargs)`` that are its task's input."""

    __slots__ = ()

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, "A task", skip=0)
        names = [parameter.name for parameter in parameters(function)]

        def spread(given: tuple[Sequence[Any], dict[str, Any]], **provided: Any) -> Any:
            args, kwargs = given
            unfilled = {name: value for name, value in provided.items() if name not in names[: len(args)]}
            return function(*args, **{**unfilled, **kwargs})

        self.synchronous, self.asynchronous = (None, spread) if is_async(function) else (spread, None)


class _TaskFunction(Generic[P, R]):
    """Calling it inside a node starts the function beside that node, and returns a future."""

    def __init__(self, function: Callable[P, Any], name: str | None, **policies: Any) -> None:
        functools.update_wrapper(self, function)
        self.func = function
        self.__name__ = name or name_of(function)
        action = _Spread(function)
        self._node = PregelNode(channels=(), triggers=(), bound=action, writers=[calls.write_return], **policies)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> _Future[R]:
        return calls.call(self.__name__, self._node, args, kwargs)  # type: ignore[no-any-return]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self.__call__, instance)  # type: ignore[arg-type]

    def clear_cache(self, cache: BaseCache[Any]) -> None:
        """Forget this task's cached results."""
        cache.clear([cache_namespace(self.__name__, self.func)])

    async def aclear_cache(self, cache: BaseCache[Any]) -> None:
        """Async ``clear_cache``."""
        await cache.aclear([cache_namespace(self.__name__, self.func)])


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[R]], /) -> _TaskFunction[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> _TaskFunction[P, R]: ...


@overload
def task(__func_or_none__: Callable[P, Awaitable[R]]) -> _TaskFunction[P, R]: ...
@overload
def task(__func_or_none__: Callable[P, R]) -> _TaskFunction[P, R]: ...
@overload
def task(
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    cache_policy: CachePolicy[Any] | None = None,
    timeout: Timeout = None,
) -> _Decorator: ...
def task(
    __func_or_none__: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    cache_policy: CachePolicy[Any] | None = None,
    timeout: Timeout = None,
) -> Any:
    """Make a function a unit of work whose result is stored, so that a resumed run does not repeat it.

    Calls find their stored results by order, so a workflow must make them in the same order each time.
    """
    if __func_or_none__ is not None and not callable(__func_or_none__):
        raise TypeError(f"@task decorates a function. Its options are keywords, as in name={__func_or_none__!r}.")
    decorate = functools.partial(
        _TaskFunction, name=name, retry_policy=retry_policy, cache_policy=cache_policy, timeout=timeout
    )
    return decorate if __func_or_none__ is None else decorate(__func_or_none__)


class entrypoint:  # it is used as a decorator
    """Turn a function of one input into a graph. It may also take ``previous``, ``config`` or ``runtime``.

    The options mean what they mean in ``StateGraph.compile`` and ``add_node``.
    """

    @dataclass(frozen=True, kw_only=True)
    class final(Generic[R, S]):
        """Return ``value`` to the caller, and keep ``save`` as the next run's ``previous``."""

        value: R
        save: S

    def __init__(
        self,
        checkpointer: BaseCheckpointSaver | bool | None = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        context_schema: type[Any] | None = None,
        cache_policy: CachePolicy[Any] | None = None,
        retry_policy: Retries = None,
        timeout: Timeout = None,
        *,
        name: str | None = None,
        executor: BaseExecutor | str | None = None,
        observers: Sequence[Any] = (),
        registry: Registry | None = None,
        if_busy: IfBusy | None = None,
        lease: float = LEASE,
        migrations: Sequence[Migration] = (),
    ) -> None:
        if callable(checkpointer):
            raise TypeError("Write @entrypoint() with its parentheses.")
        self._timeout = timeout
        self._options: dict[str, Any] = {
            "checkpointer": checkpointer,
            "store": store,
            "cache": cache,
            "context_schema": context_schema,
            "cache_policy": cache_policy,
            "retry_policy": retry_policy,
            "name": name or UNNAMED,
            "executor": executor,
            "observers": observers,
            "registry": registry,
            "if_busy": if_busy,
            "lease": lease,
            "migrations": migrations,
        }

    def __class_getitem__(cls, _: object) -> type[entrypoint]:
        return cls

    def __call__(self, func: Callable[..., Any]) -> Pregel:
        if isgeneratorfunction(func) or isasyncgenfunction(func):
            raise NotImplementedError("An entrypoint cannot be a generator. Stream with get_stream_writer().")
        if not (first := parameters(func)[:1]):
            raise ValueError("An entrypoint takes its input as its first parameter, and this function has none.")
        hints = [hint_of(func, hint) for hint in (first[0].annotation, signature(func).return_annotation)]
        takes, gives = (Any if hint in (None, Parameter.empty, entrypoint.final) else hint for hint in hints)
        gives, saves = get_args(gives) if get_origin(gives) is entrypoint.final else (gives, gives)
        kinds = {START: ("EphemeralValue", takes), END: ("LastValue", gives), PREVIOUS: ("LastValue", saves)}
        node = PregelNode(channels=START, triggers=[START], bound=func, writers=[_write_result], timeout=self._timeout)
        registry = self._options["registry"] or default_registry()
        return Pregel(
            nodes={name_of(func): node},
            channels={key: named(registry.get("channels", kind)(typ), key) for key, (kind, typ) in kinds.items()},
            input_channels=START,
            output_channels=END,
            stream_channels=END,
            stream_mode="updates",
            stream_eager=True,
            **self._options,
        )


def _write_result(draft: Draft, result: Any) -> None:
    value, save = (result.value, result.save) if isinstance(result, entrypoint.final) else (result, result)
    draft.writes.extend([(END, value), (PREVIOUS, save)])
