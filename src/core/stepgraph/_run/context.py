"""The functions that a node calls to reach the run around it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from stepgraph._kernel.channel import MISSING
from stepgraph._run.task import CURRENT, Task
from stepgraph._types.commands import Interrupt, digest
from stepgraph._types.managed import is_managed
from stepgraph.errors import GraphInterrupt

if TYPE_CHECKING:
    from stepgraph._types.runtime import Runtime
    from stepgraph.store.base import BaseStore

C = TypeVar("C")


def current(caller: str) -> Task:
    """The task that is running this code."""
    task = CURRENT.get()
    if task is None:
        raise RuntimeError(
            f"{caller} was called outside a running node. "
            "In a thread that the node started, run it through contextvars.copy_context().run."
        )
    return task


def get_config() -> dict[str, Any]:
    """The config of the running node."""
    return current("get_config()").config


def get_store() -> BaseStore:
    """The store that the running graph was compiled with, or None."""
    return current("get_store()").run.store  # type: ignore[return-value]


def get_state() -> dict[str, Any]:
    """The running graph's state as the step began, which a node that was given a Send does not otherwise see."""
    run = current("get_state()").run
    managed = {name: spec.get(run) for name, spec in run.program.channels.items() if is_managed(spec)}
    return run.board.read(run.program._views[1].names) | managed


def strand(index: int) -> AbstractContextManager[None]:
    """Mark one of several parts of a node that run at once, each with its own index from 0 up.

    Interrupts, subgraphs and ``@task`` calls are told apart by their order. Within a strand they are
    counted separately, so each part finds its own answers on resume whichever part is quicker.
    It is for threads: each asyncio task that a node starts is a strand already.
    """
    return current("strand()").attempt.strand(index)


def get_stream_writer() -> Callable[[Any], None]:
    """A function that sends its argument to the ``custom`` stream."""
    return current("get_stream_writer()").write_chunk


def get_runtime(context_schema: type[C] | None = None) -> Runtime[C]:
    """The ``Runtime`` of the running node. ``context_schema`` only informs type checkers."""
    return current("get_runtime()").runtime


def interrupt(value: Any, *, response_schema: Any = None, key: str | None = None) -> Any:
    """Pause the run and show ``value``. On resume the node runs again, and this returns the answer.

    Answers find their questions by order within the node or, with ``key``, by that key alone.
    ``response_schema`` is a JSON schema to show, or a type to show and to validate the answer with.
    """
    task = current("interrupt()")
    question = "question" if key is None else f"key {key}"
    part, count = task.place_of(question)
    identity = digest(f"{task.ns}:{part}{question}:{count}")
    adapter = None
    if response_schema is not None and not isinstance(response_schema, dict):
        adapter = pydantic_types("response_schema").adapter_for(response_schema)
    answer = task.run.answer(identity, spare=key is None)
    if answer is MISSING:
        schema = adapter.json_schema() if adapter else response_schema
        raise GraphInterrupt((Interrupt(value, identity, response_schema=schema),))
    try:
        return adapter.validate_python(answer) if adapter else answer
    except ValueError as error:
        error._rejected_interrupt = identity  # type: ignore[attr-defined]
        raise


def pydantic_types(feature: str) -> Any:
    """The module that needs pydantic, or an error that says which feature wants it."""
    try:
        from stepgraph._program import pydantic_types as module
    except ImportError as error:
        raise ImportError(f"{feature} needs pydantic: pip install pydantic") from error
    return module
