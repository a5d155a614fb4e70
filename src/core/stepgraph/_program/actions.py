"""Calls users' code: a function, a coroutine function, a graph, or anything with ``invoke``."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from stepgraph._effects import Stopped
from stepgraph._effects.workers import Wakeup

if TYPE_CHECKING:
    from stepgraph._run.task import Task

# A parameter's name, and a word that its annotation has if it asks for ours.
_INJECTED = {
    "config": "Config",
    "runtime": "Runtime",
    "writer": "Writer",
    "store": "Store",
    "previous": "",
    "error": "NodeError",
}


def is_graph(candidate: object) -> bool:
    """Whether this is a compiled graph."""
    return hasattr(type(candidate), "_plan_of_graph")


def is_async(function: Any) -> bool:
    """Whether calling this gives a coroutine, as far as can be told without calling it."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def parameters(function: Any) -> list[inspect.Parameter]:
    """A callable's parameters; none for a built-in that does not publish them."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def injected(function: Any, skip: int) -> tuple[tuple[str, str], ...]:
    """``(parameter, what it gets)`` for those after the first ``skip`` that the engine fills in."""
    bound = function.keywords if isinstance(function, partial) else {}
    found = []
    for parameter in parameters(function)[skip:]:
        name, hint = parameter.name, str(parameter.annotation)
        if name in bound or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            continue
        if "NodeError" in hint:
            found.append((name, "error"))
        elif name in _INJECTED and (
            parameter.default is parameter.empty
            or (parameter.annotation is parameter.empty and name != "error")
            or _INJECTED[name] in hint
            or (parameter.default is None and name in ("config", "writer"))
        ):
            found.append((name, name))
    return tuple(found)


class Action:
    """``call`` and ``acall`` are the two halves of the effect of calling the target for a task."""

    __slots__ = ("__weakref__", "asynchronous", "complete", "synchronous", "target", "wants")

    def __init__(self, target: Any, what: str = "A node", *, skip: int = 1) -> None:
        self.target = target
        self.complete = target.stepgraph_complete if hasattr(type(target), "stepgraph_complete") else None
        """``(arg, read_state) -> input``, with which a node fills in a Send that was kept small for storage."""
        self.synchronous: Callable[..., Any] | None = None
        self.asynchronous: Callable[..., Any] | None = None
        self.wants: tuple[tuple[str, str], ...] = ()
        if hasattr(target, "invoke") and hasattr(target, "ainvoke") and not isinstance(target, type):
            self.synchronous, self.asynchronous = target.invoke, target.ainvoke
            # A graph finds its parent task by itself, so no config need be built for it.
            self.wants = () if is_graph(target) else (("config", "config"),)
        elif callable(target):
            self.wants = injected(target, skip)
            if is_async(target):
                self.asynchronous = target
            else:
                self.synchronous = target
        else:
            hint = " Call .compile() on it first." if hasattr(target, "compile") else ""
            raise TypeError(f"{what} must be a function or a compiled graph, not {type(target).__name__}.{hint}")

    def arguments(self, task: Task) -> dict[str, Any]:
        """The keyword arguments that the target asks for."""
        return {name: task.provide(what) for name, what in self.wants}

    def call(self, task: Task, value: Any) -> Any:
        """Call the target on this thread."""
        if self.synchronous is None:
            raise TypeError(
                f"{task.label!r} uses the async function {getattr(self.target, '__name__', self.target)!r}, "
                "which invoke() and stream() cannot run. Use `await graph.ainvoke(...)` or astream()."
            )
        if self.wants:
            return task.context.run(self.synchronous, value, **self.arguments(task))
        return task.context.run(self.synchronous, value)

    async def acall(self, task: Task, value: Any) -> Any:
        """Await the target, or wait for it to finish on a thread."""
        pacer = task.run.pacer
        if pacer.cancelled() or monotonic() > pacer.due:
            await pacer.turn()
        if self.asynchronous is None:
            pending = await self._on_thread(task, value)
            if not inspect.iscoroutine(pending):
                return pending
        elif self.wants:
            pending = task.context.run(self.asynchronous, value, **self.arguments(task))
        else:
            pending = task.context.run(self.asynchronous, value)
        return await task.run.driver.await_for(task, pending)

    async def _on_thread(self, task: Task, value: Any) -> Any:
        bell = Wakeup()
        outcome: list[tuple[Any, BaseException | None]] = []

        def work() -> None:
            try:
                outcome.append((self.call(task, value), None))
            except BaseException as error:
                outcome.append((None, error))
            bell.ring()

        task.abort = bell.ring
        if not task.cancelled:
            task.executor.spawn(work)
            await task.run.driver.listen(bell, None)
        if not outcome:
            raise Stopped
        result, error = outcome[0]
        if error is not None:
            raise error
        return result


class Chain(Action):
    """Several actions, each called with the result of the one before."""

    __slots__ = ("_actions",)

    def __init__(self, actions: list[Action]) -> None:
        super().__init__(actions[0].target)
        self._actions = list(actions)
        if any(action.synchronous is None for action in actions):
            self.synchronous = None

    def call(self, task: Task, value: Any) -> Any:
        for action in self._actions:
            value = action.call(task, value)
        return value

    async def acall(self, task: Task, value: Any) -> Any:
        for action in self._actions:
            value = await action.acall(task, value)
        return value
