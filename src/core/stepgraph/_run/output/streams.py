"""What each stream mode says, and the queue in which chunks wait for their reader."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar, get_args

from stepgraph._complaints import suggest
from stepgraph._effects.wakeup import Wakeup
from stepgraph._kernel.state import Write
from stepgraph._names import INTERRUPT, RETURN
from stepgraph._program.dialect import Dialect
from stepgraph._program.program import StreamMode, View
from stepgraph._run.scope import Scope
from stepgraph._types.commands import Interrupt
from stepgraph._types.namespace import Namespace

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
        self._wakeup: Wakeup | None = None
        self._tagged, self._parts = not isinstance(modes, str), version == "v2"

    def on_chunk(self, wakeup: Wakeup | None) -> None:
        """Set this for each chunk from now on."""
        self._wakeup = wakeup

    def deliver(self, ns: tuple[str, ...], mode: str, data: Any, dialect: Dialect | None = None) -> None:
        """Add a chunk in the shape that the reader asked for."""
        if mode in self.printed:
            print(f"[{mode}]", *([f"[graph={ns}]"] if ns else []), repr(data))
            if mode not in self.wanted:
                return
        if self._parts:
            data = _part(ns, mode, data, dialect)
        elif self.subgraphs:
            data = (ns, mode, data) if self._tagged else (ns, data)
        elif self._tagged:
            data = (mode, data)
        self.chunks.append(data)
        if wakeup := self._wakeup:
            wakeup.set()


class Streams:
    """The sinks that get one run's chunks: its own, and those of the runs around it that include subgraphs."""

    def __init__(
        self, sinks: tuple[Sink, ...], own: Sink | None, ns: Namespace, dialect: Dialect, caller: Scope | None
    ) -> None:
        self.sinks, self.own, self._ns, self._dialect, self._caller = sinks, own, ns.parts, dialect, caller
        self.modes = frozenset[str]().union(*(sink.modes for sink in sinks))
        self.show_tasks = not self.modes.isdisjoint(("tasks", "debug"))
        self.show_checkpoints = not self.modes.isdisjoint(("checkpoints", "debug"))

    def emit(self, mode: str, data: Any) -> None:
        """Send a chunk about the run, unless that is inside a dead attempt."""
        if self._caller is None or not self._caller.stopped:
            for sink in self.sinks:
                if mode in sink.modes:
                    sink.deliver(self._ns, mode, data, self._dialect)

    def emit_event(self, mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
        """Send an event to its own mode and, with its step and time, to ``debug``."""
        self.emit(mode, payload)
        if "debug" in self.modes:
            now = datetime.now(UTC).isoformat()
            self.emit("debug", {"step": step, "timestamp": now, "type": kind, "payload": payload})

    def relay(self, mode: str, chunk: Any, ns: Namespace | None = None) -> None:
        """Send a chunk from inside a node as it is, by default under the run's namespace."""
        for sink in self.sinks:
            if mode in sink.modes:
                sink.deliver(self._ns if ns is None else ns.parts, mode, chunk)


def _part(ns: tuple[str, ...], mode: str, data: Any, dialect: Dialect | None) -> dict[str, Any]:
    def typed(values: Any) -> Any:
        return dialect.typed(values, "output" if mode == "values" else "state") if dialect else values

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
