"""The start and end of a run on a thread: new input, a resume with its answers, or a fork."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import proxy

from stepgraph._effects import Steps
from stepgraph._lazy import LazyModule
from stepgraph._names import UNNAMED
from stepgraph._run.config import RECURSION_LIMIT, stored_metadata, thread_id_in
from stepgraph._run.input import Planned, amend, command_draft, input_writes
from stepgraph._run.persist import answering, forks
from stepgraph._run.persist.locating import Location, locate_call, locate_root
from stepgraph._run.persist.migrating import Reused
from stepgraph._run.persist.recorder import Recorder
from stepgraph._run.persist.restoring import check_resumable, lost_triggers
from stepgraph._run.run import Run
from stepgraph._run.tasks.task import CURRENT, Task
from stepgraph._storage.formats import tokens
from stepgraph._storage.formats.records import ResumeRecord
from stepgraph._storage.reader import Stored
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.views import despite_pruning, named_thread, open_thread
from stepgraph._storage.writer import Origin
from stepgraph._types.commands import Command
from stepgraph.errors import GraphDrained, UnknownInterruptError

if TYPE_CHECKING:
    from stepgraph._effects import abandoned
else:
    abandoned = LazyModule("stepgraph._effects.abandoned")


def enter(run: Run) -> Steps[None]:
    """Load the run's checkpoint and apply its input. Unless it saves only at exit, store that before any node runs."""
    if run.asynchronous and not run.nesting:
        yield from abandoned.outwait_abandoned_streams(thread_id_in(run.config))
    where = yield from (_locate_call(run) if run.nesting else _locate_root(run))
    value = None if where.repeated else run.input
    resumes = value is None or isinstance(value, Command)
    where = where.for_program(run.program, _reused(run, where, value) if resumes else None)
    recorder = attach(run, where, origin_of(run, where.stored), takes_steps=True)
    run.limit_steps(run.config.get("recursion_limit", RECURSION_LIMIT))
    if run.nesting and not where.repeated:
        recorder.start_over()
        recorder.acts_on(run.nesting.caller.heard)
    if where.stored and resumes:
        yield from _resume(run, recorder, where, value)
    else:
        yield from _start(run, recorder, where, value)


def _reused(run: Run, where: Location, command: Command[Any] | None) -> Reused | None:
    """Which finished tasks a resume will not run again."""
    if where.stored is None:
        return None
    answering = where.visit.answering or bool(command and command.resume is not None)
    course = forks.course_from(where, run.ns, answering=answering, commanded=command is not None)
    # Going back in time may take back what a task did after a question or in a subgraph.
    return lambda task: course.keeps_results and not (course.past and (task.interrupts or task.children))


def _locate_root(run: Run) -> Steps[Location]:
    if run.options.lease:
        return (yield from locate_root((yield from _take_thread(run)), run.config))
    return (yield from despite_pruning(partial(_locate_without_lease, run)))


def _locate_without_lease(run: Run) -> Steps[Location]:
    thread = yield from open_thread(run.options.saver, run.config)
    thread.mark_as(tokens.UNMARKED)
    where = yield from locate_root(thread, run.config)
    thread.allow_pruning(not where.visit.pins)  # time travel needs checkpoints that pruning drops
    return where


def _take_thread(run: Run) -> Steps[StoredThread]:
    """The thread of an outermost run, under its lease."""
    lease, value = run.options.lease, run.input
    assert lease is not None
    if lease.thread:
        return lease.thread
    from stepgraph._run.persist.turns import in_turn

    answer = value.resume if isinstance(value, Command) else None

    def claim(thread: StoredThread) -> Steps[StoredThread]:
        if thread.token or (value is not None and answer is None):  # a missing thread cannot be resumed
            yield from lease.claim(thread)
        return thread

    saver, name, control = run.options.saver, named_thread(run.config), run.options.control
    return (
        yield from in_turn(saver, name, lease.if_busy, claim, inside=calling_lease(), answer=answer, control=control)
    )


def calling_lease() -> Any:
    """The lease of the run whose node is calling, if there is one."""
    attempt = CURRENT.get()
    return attempt.run.options.lease if attempt and not attempt.closed else None


def _locate_call(run: Run) -> Steps[Location]:
    assert run.nesting is not None
    caller, history = run.nesting.caller, run.nesting.caller.history
    assert history is not None
    if run.ns.persistent:
        history.recorder.visit.enter(run.ns.text, run)
    if run.nesting.notes:
        yield from history.recorder.put({}, run.nesting.notes, frozenset(), run)
    return (yield from despite_pruning(partial(locate_call, history, caller.task_id, run.ns)))


def origin_of(run: Run, stored: Stored | None) -> Origin:
    """What the checkpoints that a run adds to ``stored`` have in common."""
    metadata = stored_metadata(run.config)
    if run.nesting is None or (history := run.nesting.caller.history) is None:
        earlier = {**stored.record.earlier_metadata, **stored.record.metadata} if stored else {}
        return Origin(
            metadata=metadata,
            graph="" if run.program.name == UNNAMED else run.program.name,
            earlier_metadata={key: value for key, value in earlier.items() if key not in metadata},
            migrations=run.program.migration_counts,
        )
    return Origin(
        metadata=metadata,
        parents=run.parents,
        caller=run.nesting.caller.task_id if run.ns.persistent else None,
        graph=run.program.fingerprint,
        attempt=history.identity,
        migrations=run.program.migration_counts,
    )


def attach(run: Run, where: Location, origin: Origin, *, takes_steps: bool = False) -> Recorder:
    """Give the run a recorder, and the state that it goes on from. A run that ``takes_steps`` does so in ``Loop``."""
    caller, stored = run.nesting and run.nesting.caller, where.stored
    recorder = Recorder(
        run.program,
        run.state,
        visit=where.visit,
        ns=run.ns,
        scope=proxy(run),  # a cycle would keep the state alive after the run
        origin=origin,
        stored=where.original or stored,
        latest=where.latest,
        every=0 if run.options.at_exit else run.program.checkpoint_every,
        caller=caller.history if caller else None,
        outer_answers=caller.run.answers if caller else None,
        outer=caller.run.recorder if caller else None,
        lanes=where.lanes,
    )
    if takes_steps and run.program.is_inert and not (run.events or run.streams):
        recorder.follow_lulls(caller.run.recorder if caller else None)
    if stored:
        recorder.restore(where.reader, stored, migrated=where.original is not None)
        if run.events:
            run.events.restored()
    run.record_with(recorder, stored.record.step + 1 if stored else -1)
    return recorder


def _start(run: Run, recorder: Recorder, where: Location, value: Any) -> Steps[None]:
    """Apply new input, in place of any tasks that were due."""
    state, writer, stored = run.state, recorder.writer, where.stored
    if isinstance(value, Command) and value.resume is not None:
        raise UnknownInterruptError(
            f"There is no thread {writer.thread.id!r} to resume. Check the thread_id, or start it with an input.",
            reason="not_pending",
        )
    writes = input_writes(run.program, state, value, nested=run.nesting is not None, thread_id=writer.thread.id)
    dropped = state.plan(Planned) if stored else []
    recorder.visit.unpin(run.ns.text)
    if stored:
        writer.drop(lost_triggers(run.program, stored))
        for record in stored.results.tasks.values():
            recorder.remember(record.memory)
    run.take_input(writes, dropped)
    for task in dropped:
        writer.note_seen(state, task.name)
    planned = state.plan(Planned)
    recorder.stage("input", run.step - 1, [], planned)
    if run.options.at_exit:
        return
    if not run.nesting:
        yield from writer.thread.rewrite(where.reader.merged_packs())
    nodes = [run.program.nodes[task.name] for task in planned]
    # A step that calls none of the user's code cannot be cut short by it, so both checkpoints go in one write.
    uneventful = len(nodes) == 1 and nodes[0].action is None and not nodes[0].routers
    shown = run.streams and (run.streams.show_checkpoints or not nodes[0].hidden) if uneventful else False
    if uneventful and not shown and run.program.checkpoint_every == 1:
        writer.seal()
    else:
        yield from recorder.save()


def _resume(run: Run, recorder: Recorder, where: Location, command: Command[Any] | None) -> Steps[None]:
    """Go on with the step that a checkpoint had planned: in place if it is the newest, and otherwise in a fork."""
    stored, state, writer, visit = where.stored, run.state, recorder.writer, where.visit
    assert stored is not None
    record, results, planned = stored.record, stored.results, state.plan(Planned)
    check_resumable(run.program, where.reader, stored, planned)
    past, given = record.id != where.latest, command_draft(run.program, state, command) if command else None
    writes = given.writes if given else []
    used = [] if past else answering.used_answers(results)
    recorder.answers.load((where.original or stored).results.resume or ResumeRecord(), used)
    if command and command.resume is not None:
        if not (planned or writes):
            raise answering.finished(visit.thread.id)
        yield from answering.bind(recorder, stored, command.resume, used, past=past)
    _, forking, keeps_results = forks.course_from(where, run.ns, answering=visit.answering, commanded=bool(command))
    visit.unpin(run.ns.text)
    tasks = forks.carried(visit, results.tasks, visit.pinned_inside(run.ns), past=past) if keeps_results else {}
    notes = list(results.notes.values()) if keeps_results else []
    if forking:
        notes = forks.fork(recorder, record, run.step, planned, notes, same_tasks=keeps_results)
        run.next_step()
    elif command:
        writer.discard(answering.notes_of_pruned_answers(results, recorder.answers.record))
    for key, task in tasks.items():
        if forking or task is not results.tasks[key]:
            writer.keep(key, task)
    prunable = visit.thread.outlives_pruning
    if writes:
        visit.thread.allow_pruning(False)  # the checkpoint is written again, and names a parent that pruning drops
        stored_writes = recorder.encoder.whole_writes(writes)
        writer.seal()  # a fork must not take in writes that are stored beside it
        recorder.freezer.lull = None  # an operator may call a method of a write
        amend(state, writes, recorder.checkpoint.id, len(recorder.answers.record.writes))
        writer.note(state, state.changed)
        recorder.answers.add_writes(stored_writes)
        writer.mark_amended()
        if run.events:
            run.events.committed(run.step - 1, [given])
    if command or forking:
        recorder.answers.keep()
    recorder.resume(tasks, notes)
    if (lease := run.options.lease) and not run.nesting and (planned or command):
        if not lease.recovering:
            writer.enclose(lease.note_resume(recorder.checkpoint.id))
        elif command:  # its answers are the defaults of expired questions
            recorder.answers.make_final(answering.ids_in(command.resume))
    if planned or command or forking:
        yield from recorder.save(claim=run.nesting is None)
    if writes:
        visit.thread.allow_pruning(prunable)
    if tasks and _has_an_event_loop(run):
        yield from recorder.prefetch_calls()
    run.result.show()


def _has_an_event_loop(run: Run) -> bool:
    """A sync subgraph of an async run may hand work back to that run's loop."""
    while run.nesting and not run.asynchronous:
        run = run.nesting.caller.run
    return run.asynchronous


def leave(run: Run, error: BaseException | None, tasks: Sequence[Task], *, began: bool) -> Steps[None]:
    """Make the last save, and give up the lease. ``began`` says that ``enter`` has come to its end."""
    lease = None if run.nesting else run.options.lease
    try:
        if run.recorder:
            yield from _save_last(run, run.recorder, error, tasks, began)
    except BaseException as raised:
        if lease and not isinstance(raised, GeneratorExit):
            with suppress(Exception):  # then it lapses
                yield from lease.release(began=began)
        raise
    if lease:
        yield from lease.release(began=began)


def _save_last(
    run: Run, recorder: Recorder, error: BaseException | None, tasks: Sequence[Task], began: bool
) -> Steps[None]:
    mark = None
    if error is not None and (not began or _cuts_short(run, error)):
        mark = recorder.visit.thread.mark
        mark = tokens.STALLED if began and mark == tokens.LEASED else mark
    yield from recorder.close(
        {task.key: task.record for task in tasks if task.record},
        rejected=getattr(error, "_rejected_interrupt", None),
        paused=run.result.interrupts is not None,
        mark=mark,
    )
    if run.ns.persistent and run.nesting and recorder.writer.sealed:
        recorder.visit.leave(run.ns.text, run, recorder.writer.sealed.id)


def _cuts_short(run: Run, error: BaseException) -> bool:
    """Whether the run ends for a reason outside its graph, so that another may simply go on with it."""
    return not isinstance(error, Exception) or isinstance(error, GraphDrained) or run.is_savers_own(error)
