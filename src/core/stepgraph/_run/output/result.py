"""What a run returns, and the ``values`` stream that leads up to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph._kernel.channel import waiting_for
from stepgraph._kernel.state import Finished, GraphState, Write
from stepgraph._names import INTERRUPT
from stepgraph._program.drafts import complain
from stepgraph._program.program import Program, View
from stepgraph._run.output.streams import Streams
from stepgraph._types.commands import Interrupt


class Result:
    """The output is read once, at the end, unless a stream wants each step's or a value may not last."""

    def __init__(self, view: View, state: GraphState, streams: Streams | None) -> None:
        self.view, self._state, self._streams = view, state, streams
        self.value: Any = None
        self.interrupts: tuple[Interrupt[Any], ...] | None = None
        """Set if the run paused: empty at a breakpoint."""
        self._shown = False
        self._eager = view.volatile or (streams is not None and "values" in streams.modes)
        self.follows_steps = True
        """Whether ``after_step`` has anything left to do."""

    def _read(self) -> Any:
        return self.view.of(self._state.read(self.view.names))

    def show(self) -> None:
        """The state is due in the ``values`` stream, and is the run's output unless more follows."""
        self._shown, self.follows_steps = True, self._eager
        if self._eager:
            self.value = self._read()
            if self._streams:
                self._streams.emit("values", self.value)

    def after_step(self, ran: Sequence[Finished]) -> None:
        """Show the state if the step wrote to a part of it that is in view."""
        view = self.view
        if view.names.isdisjoint(self._state.updated or ()):
            return
        if not view.volatile or any(name in view.names for task in ran for name, _ in task.writes):
            self.show()

    def pause(self, questions: tuple[Interrupt[Any], ...]) -> None:
        """The run stops short of its end."""
        self.interrupts = questions

    def conclude_pause(self, finished: list[Write]) -> None:
        """Work out what an outermost run shows at a pause: also the writes of the tasks that did finish."""
        if self.interrupts:
            self._shown, self.value = True, self._read()
        if any(name in self.view.names for name, _ in finished):
            self._state.commit((), finished)
            self.show()
        if not self.interrupts and self._streams:
            self._streams.emit("updates", {INTERRUPT: ()})

    def conclude(self, program: Program) -> None:
        """Work out the output of a run that has finished or paused."""
        state = self._state
        if self._shown and not self.view.volatile:
            self.value = self._read()
        if self.interrupts is not None:
            return
        for name in program.joins:
            if name in state.versions and (lacking := waiting_for(state.channels[name])):
                skipped = ", ".join(program.topology.trigger_to_nodes.get(name, ())) or "what follows"
                complain(
                    f"The run ended while {name} was still waiting for {', '.join(lacking)}, so {skipped} did not run. "
                    "If a source can be skipped, use plain edges and defer=True.",
                    program.strict,
                )
        if report := program.dialect.report:
            self.value = report(state)
