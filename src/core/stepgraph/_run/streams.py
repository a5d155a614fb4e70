"""What each stream mode says, and the queue in which chunks wait for their reader."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from stepgraph._effects.workers import Wakeup
from stepgraph._kernel.state import Write
from stepgraph._names import INTERRUPT, RETURN, suggest
from stepgraph._program.program import StreamMode, View
from stepgraph._run.config import users_own
from stepgraph._types.commands import Interrupt
from stepgraph.errors import GraphBubbleUp

if TYPE_CHECKING:
    from stepgraph._run.run import Run
    from stepgraph._run.task import Task

T = TypeVar("T")
MODES = get_args(StreamMode)
_FROM_INSIDE = frozenset({"custom", "messages", "tools"})


def checked_modes(modes: str | Sequence[str]) -> frozenset[str]:
    """One mode or several, as a set."""
    names = frozenset([modes] if isinstance(modes, str) else modes)
    for name in names:
        if name not in MODES:
            raise ValueError(f"{name!r} is not a stream mode. {suggest(name, MODES)}")
    return names


class Sink:
    """One reader's stream. Any thread may put chunks in it."""

    def __init__(self, modes: str | Sequence[str], printed: Collection[str], subgraphs: bool, version: str) -> None:
        self.wanted = checked_modes(modes)
        self.printed = printed
        self.modes = self.wanted.union(printed)
        self.subgraphs = subgraphs
        self.live = subgraphs or not _FROM_INSIDE.isdisjoint(self.modes)
        """Whether chunks come from inside running nodes, which then cannot run on the reader's thread."""
        self.chunks: deque[Any] = deque()
        self.bell: Wakeup | None = None
        self._tagged, self._parts = not isinstance(modes, str), version == "v2"

    def deliver(self, ns: tuple[str, ...], mode: str, data: Any, run: Run | None = None) -> None:
        """Add a chunk in the shape that the reader asked for."""
        if mode in self.printed:
            print(f"[{mode}]", *([f"[graph={ns}]"] if ns else []), repr(data))
            if mode not in self.wanted:
                return
        if self._parts:
            data = _part(ns, mode, data, run)
        elif self.subgraphs:
            data = (ns, mode, data) if self._tagged else (ns, data)
        elif self._tagged:
            data = (mode, data)
        self.chunks.append(data)
        if bell := self.bell:
            bell.ring()


def _part(ns: tuple[str, ...], mode: str, data: Any, run: Run | None) -> dict[str, Any]:
    def typed(values: Any) -> Any:
        return run.program._typed(values, "output" if mode == "values" else "state") if run else values

    if mode == "values":
        paused = isinstance(data, dict) and INTERRUPT in data
        values = {key: value for key, value in data.items() if key != INTERRUPT} if paused else data
        return {"type": mode, "ns": ns, "data": typed(values), "interrupts": data[INTERRUPT] if paused else ()}
    if mode == "checkpoints":
        data = {**data, "values": typed(data["values"])}
    elif mode == "debug" and data["type"] == "checkpoint":
        data = {**data, "payload": {**data["payload"], "values": typed(data["payload"]["values"])}}
    return {"type": mode, "ns": ns, "data": data}


def as_listed(tasks: Iterable[T]) -> list[T]:
    """Tasks in the order that users see them: Sends first."""
    return sorted(tasks, key=lambda task: task.place < 0)  # type: ignore[attr-defined]


def update_of(writes: Sequence[Write], view: View) -> Any:
    """A task's writes as the ``updates`` mode shows them."""
    names, shown, count = view.names, {}, 0
    for name, value in writes:
        if name in names:
            shown[name] = value
            count += 1
        elif name == RETURN:
            return value
    if count == len(shown):
        return view.of(shown) if shown else None
    return [view.of({name: value}) for name, value in writes if name in names]


def result_of(writes: Sequence[Write], view: View) -> dict[str, Any]:
    """A task's writes as the ``tasks`` mode and snapshots show them."""
    grouped: dict[str, list[Any]] = {}
    for name, value in writes:
        if name in view.names or name == RETURN:
            grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else {"$writes": values} for name, values in grouped.items()}


def interrupt_fields(interrupt: Interrupt[Any]) -> dict[str, Any]:
    """An interrupt as events show it."""
    return {"value": interrupt.value, "id": interrupt.id, "response_schema": interrupt.response_schema}


def emit_event(run: Run, mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
    """Send an event to its own mode and, with its step and time, to ``debug``."""
    run.emit(mode, payload)
    if "debug" in run.modes:
        run.emit("debug", {"step": step, "timestamp": datetime.now(UTC).isoformat(), "type": kind, "payload": payload})


def wants_tasks(run: Run) -> bool:
    """Whether any stream shows task events."""
    return "tasks" in run.modes or "debug" in run.modes


def emit_start(task: Task) -> None:
    """A task is about to run."""
    if task.node.hidden:
        return
    try:
        payload = {"id": task.shown_id, "name": task.label, "input": task.read(), "triggers": task.causes}
    except Exception:  # the task will meet the same error, and fail as it would with no stream
        return
    metadata = users_own(task.config["metadata"])
    if task.config["tags"]:
        metadata["tags"] = task.config["tags"]
    emit_event(task.run, "tasks", "task", task.run.step, {**payload, "metadata": metadata} if metadata else payload)


def emit_update(task: Task, *, cached: bool = False) -> None:
    """A task has its result."""
    if "updates" in task.run.modes and not task.node.hidden:
        chunk = {task.label if task.failure else task.name: update_of(task.writes, task.run.view)}
        task.run.emit("updates", {**chunk, "__metadata__": {"cached": True}} if cached else chunk)


def emit_end(task: Task, error: BaseException | None) -> None:
    """A task has finished, paused or failed."""
    run = task.run
    if task.interrupts == () or (task.interrupts and task.caller) or isinstance(error, GraphBubbleUp):
        return  # another task, or the run, reports this
    if task.interrupts:
        run.emit("updates", {INTERRUPT: task.interrupts})
        if "values" in run.modes:
            values = run.view.of(run.board.read(run.view.names))
            run.emit("values", {**(values if isinstance(values, dict) else {}), INTERRUPT: task.interrupts})
    if wants_tasks(run) and not task.node.hidden:
        payload = {
            "id": task.shown_id,
            "name": task.label,
            "error": error,
            "result": result_of(task.writes if task.done else (), run.program._views[1]),
            "interrupts": [interrupt_fields(interrupt) for interrupt in task.interrupts or ()],
        }
        emit_event(run, "tasks", "task_result", run.step, payload)
