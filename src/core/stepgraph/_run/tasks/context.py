"""The functions that a node calls to reach the run around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from time import time
from typing import TYPE_CHECKING, Any, TypeVar

from stepgraph._kernel.channel import MISSING
from stepgraph._run.tasks.attempt import CURRENT, Attempt
from stepgraph._types.commands import LAST_TIME, Deadline, Interrupt, set_deadline
from stepgraph._types.ids import digest
from stepgraph.errors import GraphInterrupt

if TYPE_CHECKING:
    from stepgraph._store.store import BaseStore
    from stepgraph._types.runtime import Runtime

C = TypeVar("C")


def current(caller: str) -> Attempt:
    """The attempt that is running this code."""
    attempt: Attempt | None = CURRENT.get()
    if attempt is None:
        raise RuntimeError(
            f"{caller} was called outside a running node. "
            "In a thread that the node started, run it through contextvars.copy_context().run."
        )
    return attempt


def get_config() -> dict[str, Any]:
    """The config of the running node."""
    return current("get_config()").config


def get_store() -> BaseStore:
    """The store that the running graph was compiled with, or None."""
    return current("get_store()").run.options.store  # type: ignore[return-value]


def get_state() -> dict[str, Any]:
    """The running graph's state as the step began, which a node that was given a Send does not otherwise see."""
    return current("get_state()").read_state()


class _Block:
    """What ``with strand(...)`` gives."""

    def __init__(self, attempt: Attempt, strand: str, name: str) -> None:
        self._attempt, self._strand, self._name = attempt, strand, name
        self.result: Any = None
        """What the block kept before its node paused or failed, or None."""
        if (history := attempt.history) and (kept := history.part(name)) is not MISSING:
            self.result, counts = kept
            attempt.strands.skip_to(counts)

    def keep(self, result: Any) -> None:
        """Should the node pause or fail, have this be the block's ``result`` when the node runs again."""
        if self._attempt.wrote_aside:
            return
        if (history := self._attempt.history) and not self._attempt.fatal:  # or it may be the saver's error, swallowed
            strands = self._attempt.strands
            history.keep_part(self._name, [result, strands.counts(self._strand)], strands.answers_in(self._strand))


def strand(index: int) -> AbstractContextManager[_Block]:
    """Mark one of several parts of a node that run at once, each with its own index from 0 up.

    Interrupts, subgraphs and ``@task`` calls are told apart by their order. Within a strand they are
    counted separately, so each part finds its own answers on resume whichever part is quicker.
    It is for threads: each asyncio task that a node starts is a strand already.

    ``with strand(0) as part`` also lets a part finish for good. After ``part.keep(result)``, if a sibling
    pauses or fails, ``part.result`` has that result when the node runs again. Until then it is None.
    """
    return _block(current("strand()"), index)


@contextmanager
def _block(attempt: Attempt, index: int) -> Iterator[_Block]:
    with attempt.strands.block(index) as (strand, name):
        try:
            yield _Block(attempt, strand, name)
        except GraphInterrupt as pause:
            attempt.strands.paused(index, pause.args[0])
            raise


def get_stream_writer() -> Callable[[Any], None]:
    """A function that sends its argument to the ``custom`` stream."""
    return current("get_stream_writer()").write_chunk


def get_runtime(context_schema: type[C] | None = None) -> Runtime[C]:
    """The ``Runtime`` of the running node. ``context_schema`` only informs type checkers."""
    return current("get_runtime()").runtime


def interrupt(
    value: Any,
    *,
    response_schema: Any = None,
    key: str | None = None,
    expires: float | timedelta | datetime | None = None,
    default: Any = None,
) -> Any:
    """Pause the run and show ``value``. On resume the node runs again, and this returns the answer.

    Answers find their questions by order within the node or, with ``key``, by that key alone.
    ``response_schema`` is a JSON schema to show, or a type to show and to validate the answer with.
    ``expires`` is a time, or how long after it is first asked. From then on ``recover`` answers with ``default``.
    """
    attempt = current("interrupt()")
    if expires is None and default is not None:
        raise ValueError("default is the answer to a question that has expired. Give expires too.")
    question = "question" if key is None else f"key {key}"
    place = attempt.strands.place(question, value)
    identity = place.identity or digest(f"{attempt.ns.text}:{place.strand}{question}:{place.number}")
    adapter = None
    if response_schema is not None and not isinstance(response_schema, dict):
        adapter = pydantic_types("response_schema").adapter_for(response_schema)
    answer = attempt.answer(identity, spare=key is None)
    if answer is MISSING:
        schema = adapter.json_schema() if adapter else response_schema
        asked = Interrupt(value, identity, response_schema=schema)
        if expires is not None:
            set_deadline(asked, _deadline(expires, default, adapter))
        raise GraphInterrupt((asked,))
    attempt.hear([identity])
    attempt.strands.answered(place.strand, identity)
    try:
        return adapter.validate_python(answer) if adapter else answer
    except ValueError as error:
        error._rejected_interrupt = identity  # type: ignore[attr-defined]
        raise


def _deadline(expires: float | timedelta | datetime, default: Any, adapter: Any) -> Deadline:
    if isinstance(expires, datetime):
        when = expires.timestamp()
    elif isinstance(expires, (int, float, timedelta)) and not isinstance(expires, bool):
        when = time() + (expires.total_seconds() if isinstance(expires, timedelta) else expires)
    else:
        raise TypeError(f"expires takes seconds, a timedelta or a datetime, not {expires!r:.80}.")
    if not when <= LAST_TIME:
        raise ValueError(f"expires={expires!r} is no time before the year 9999. For no deadline, leave it out.")
    try:
        if adapter:
            adapter.validate_python(default)
    except ValueError as error:
        raise ValueError(f"default={default!r:.80} does not fit the response_schema: {error}") from None
    return Deadline(max(0.0, when), default)


def pydantic_types(feature: str) -> Any:
    """The module that needs pydantic, or an error that says which feature wants it."""
    try:
        from stepgraph._program import pydantic_types as module
    except ImportError as error:
        raise ImportError(f"{feature} needs pydantic: pip install pydantic") from error
    return module
