"""Takes exceptions out of their wrappers, such as the engine's own from the group of an ``asyncio.TaskGroup``."""

from __future__ import annotations

from collections.abc import Iterator

from stepgraph._effects import Stopped
from stepgraph._program.handoffs import as_one
from stepgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand, StorageError, is_invalid_resume


def unwrapped(error: BaseException) -> BaseException:
    """The exception that users' code meant to raise."""
    if isinstance(error.__cause__, StopIteration) and isinstance(error, RuntimeError):
        from traceback import walk_tb

        *_, (frame, _) = walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("stepgraph."):  # Python wraps one that leaves a generator
            return error.__cause__
    if not isinstance(error, BaseExceptionGroup):
        return error
    leaves = list(_leaves(error))
    for leaf in leaves:
        if isinstance(leaf, (Stopped, StorageError)) or is_invalid_resume(leaf):
            return leaf
    if not all(isinstance(leaf, GraphBubbleUp) for leaf in leaves):
        return error
    if pauses := [leaf for leaf in leaves if isinstance(leaf, GraphInterrupt)]:
        return GraphInterrupt(list({one.id: one for pause in pauses for one in pause.args[0]}.values()))
    if all(isinstance(leaf, ParentCommand) for leaf in leaves):
        return ParentCommand(as_one([leaf.args[0] for leaf in leaves]))
    return next(leaf for leaf in leaves if not isinstance(leaf, ParentCommand))


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
