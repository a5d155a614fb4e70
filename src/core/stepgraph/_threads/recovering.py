"""``recover``: goes on with the threads that no run holds and that wait for nobody any longer."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import lru_cache
from inspect import iscoroutinefunction
from time import time
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._names import UNNAMED
from stepgraph._program.compiled import needs_loop
from stepgraph._program.program import Program
from stepgraph._run.loop import Loop
from stepgraph._run.run import Run
from stepgraph._run.start import CallOptions, new_run
from stepgraph._storage.formats import tokens
from stepgraph._storage.formats.records import LEASE
from stepgraph._storage.listing import Heads, look_at
from stepgraph._storage.standing import Standing, progress_of
from stepgraph._threads.owners import saver_of
from stepgraph._threads.snapshots import get_state
from stepgraph._types.commands import Command
from stepgraph._types.runtime import RunControl
from stepgraph._types.snapshots import ThreadInfo
from stepgraph.errors import GraphChangedError, GraphDrained, SerializationError, ThreadConflictError

LOG = logging.getLogger("stepgraph.recovery")


def check_recoverable(program: Program) -> None:
    """Raise unless the graph can tell its own threads from others', and a dead run from a slow one."""
    if program.name == UNNAMED or program.if_busy is None:
        raise ValueError(
            "Recovery needs a graph with a name and leases, as in compile(saver, name='support', if_busy='reject')."
        )


@lru_cache(maxsize=1024)
def _log_once(thread_id: str, problem: str) -> None:
    LOG.warning("Thread %r is left for another graph. %s", thread_id, problem)


class Recovery:
    """One pass over a saver's threads, oldest first. ``context`` is a value, or a function of the ``ThreadInfo``."""

    def __init__(self, program: Program, context: Any, control: RunControl | None, *, asynchronous: bool) -> None:
        check_recoverable(program)
        if not asynchronous and needs_loop(program):  # each thread would be taken up only to fail
            raise TypeError(
                f"The graph {program.name!r} has async functions, which recover() cannot run. Use arecover()."
            )
        self._program, self._saver = program, saver_of(program)
        self._context, self._control, self._asynchronous = context, control, asynchronous

    def run(self) -> Steps[list[ThreadInfo]]:
        """How each thread that it took up stands afterwards."""
        taken = []
        for thread_id in (yield from self._candidates()):
            if self._control and self._control.drain_requested:
                break
            try:
                if (found := (yield from look_at(self._saver, thread_id))) and (yield from self._take_up(found)):
                    after = (yield from look_at(self._saver, thread_id)) or found
                    LOG.info("Thread %r is %s.", thread_id, after.status)
                    taken.append(after.info)
            except Exception:
                LOG.exception("Thread %r could not be recovered.", thread_id)
        return taken

    def _candidates(self) -> Steps[list[str]]:
        heads, now, found = Heads(self._saver, (*tokens.UNDER_LEASE, tokens.EXPIRING)), time(), []
        while head := (yield from heads.take()):
            if (mark := tokens.mark_of(head[0])) in tokens.UNDER_LEASE or tokens.may_have_expired(mark, now):
                found.append(head[1])
        return found[::-1]

    def _take_up(self, found: Standing) -> Steps[bool]:
        """Whether this was a thread for it, and no other worker was quicker."""
        thread, step = found.thread, found.step
        if found.status == "damaged":
            LOG.error("Thread %r is damaged. %s", thread.id, found.problem)
        if found.status in ("running", "damaged") or found.info.graph != self._program.name:
            return False
        if thread.mark == tokens.LEASED:
            return (yield from self._shut_out(found))
        deadlines = step.deadlines if step and found.status in ("paused", "stalled") else {}
        expired = {identity: default for identity, (when, default) in deadlines.items() if when <= time()}
        if expired or found.status == "stalled":
            return (yield from self._can_resume(found)) and (yield from self._go_on(found, expired))
        if thread.mark not in tokens.UNDER_LEASE:
            return False
        with suppress(ThreadConflictError):  # its lease is over, and there is nothing to run
            mark = tokens.FAILED if found.status == "failed" else step.mark if step else tokens.UNMARKED
            yield from thread.advance("", {} if step else {LEASE: None}, thread.latest, thread.task_count, mark)
            if found.status == "failed":
                LOG.error("Thread %r has failed: %s.", thread.id, found.problem or (step and step.failures[0].error))
                return True
        return False

    def _shut_out(self, found: Standing) -> Steps[bool]:
        """End a lapsed lease, and look again. Its run may be alive, and store an answer without moving the token."""
        thread = found.thread
        try:
            yield from thread.advance("", {}, thread.latest, thread.task_count, tokens.STALLED)
        except ThreadConflictError:
            return False
        now = yield from look_at(self._saver, thread.id)
        return now is not None and (yield from self._take_up(now))

    def _can_resume(self, found: Standing) -> Steps[bool]:
        """While an upgrade is rolled out, a thread that this graph cannot read may be for another worker."""
        try:
            yield from get_state(self._program, {"thread_id": found.thread.id}, subgraphs=True)
        except (GraphChangedError, SerializationError) as error:
            _log_once(found.thread.id, str(error))
            return False
        return True

    def _go_on(self, found: Standing, expired: dict[str, bytes]) -> Steps[bool]:
        thread, decode = found.thread, self._program.codec.decode
        answers = {identity: decode(data, "the default of an interrupt") for identity, data in expired.items()}
        run = yield from self._new_run(found, Command(resume=answers) if answers else None)
        lease = run.options.lease
        assert lease is not None
        terms, progress = found.lease or lease.record, (yield from progress_of(thread))
        earlier = terms.recoveries if terms.progress == progress else 0
        terms = attrs.evolve(terms, recoveries=earlier + 1 if found.status == "stalled" else 0, progress=progress)
        try:
            yield from lease.take_over(thread, terms)
        except ThreadConflictError:
            return False
        why = f"{len(expired)} of its questions expired" if expired else "its run has stopped"
        LOG.info("Taking up thread %r at %s: %s.", thread.id, ", ".join(dict.fromkeys(found.info.next)), why)
        error = yield from Loop(run).run()
        if error is not None and not isinstance(error, Exception):
            raise error
        if error is not None and not isinstance(error, GraphDrained):
            LOG.error("Thread %r ended with an error.", thread.id, exc_info=error)
        return True

    def _new_run(self, found: Standing, value: Command[Any] | None) -> Steps[Run]:
        """A run like the one that it replaces, as far as that was stored."""
        info, terms, context, schema = found.info, found.lease, self._context, self._program.context_schema
        if callable(context) and type(context) is not schema:
            awaited = iscoroutinefunction(context)
            if awaited and not self._asynchronous:
                raise TypeError("context is an async function, which recover() cannot call. Use arecover().")
            context = yield context, context if awaited else None, (info,)
        config: dict[str, Any] = {"configurable": found.record and found.record.metadata}
        if terms:
            config = {"configurable": terms.configurable, "metadata": terms.metadata, **terms.limits}
        config["thread_id"] = info.thread_id
        before, after = map(self._breakpoints, (terms.before, terms.after) if terms else ([], []))
        call = CallOptions(None, context, before, after, None, self._control)
        return new_run(self._program, value, config, call, None, asynchronous=self._asynchronous, streaming=False)

    def _breakpoints(self, stored: list[str] | str) -> Any:
        names = map(self._program.present_name, stored)
        return stored if stored == "*" else [name for name in names if name in self._program.nodes]
