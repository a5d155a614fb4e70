"""The four ways to run a graph. Each hands the same generator to one of the two drivers."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from stepgraph._effects import sync
from stepgraph._graph.generics import Context, Input, Output, State, Typed
from stepgraph._lazy import LazyModule
from stepgraph._names import INTERRUPT
from stepgraph._program.compiled import CompiledGraph, program_of
from stepgraph._program.dialect import Keys
from stepgraph._program.program import Breakpoints, StreamMode
from stepgraph._run.config import thread_id_in
from stepgraph._run.loop import Loop
from stepgraph._run.output.streams import Sink, checked_modes
from stepgraph._run.run import Run
from stepgraph._run.start import CallOptions, Durability, new_run
from stepgraph._types.policies import IfBusy

if TYPE_CHECKING:
    from stepgraph._effects import aio
    from stepgraph._types.runtime import RunControl
else:
    aio = LazyModule("stepgraph._effects.aio")

Config = Mapping[str, Any]
Modes = StreamMode | Sequence[StreamMode]
Version = Literal["v1", "v2"]


class Invocable(CompiledGraph, Typed[State, Context, Input, Output]):
    """A graph that can be invoked and streamed."""

    def _sink(
        self, modes: Modes | None, printed: Modes, subgraphs: bool, debug: bool | None, version: Version
    ) -> Sink | None:
        """Where a call's chunks go. ``modes`` is None if the caller reads none."""
        if version not in ("v1", "v2"):
            raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
        if self.debug if debug is None else debug:
            printed = [*checked_modes(printed), "values", "updates"]  # type: ignore[list-item]
        if modes is None and not printed:
            return None
        return Sink(() if modes is None else modes, checked_modes(printed), subgraphs, version)

    def invoke(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
        if_busy: IfBusy | None = None,
    ) -> Any:
        """Run to the end, or to a pause, and return the output.

        ``input`` is new input, a ``Command``, or None to go on where the thread stands. A run that
        paused on questions has them under ``"__interrupt__"``. With a ``stream_mode`` other than
        "values", the result is the list of that stream's chunks. ``if_busy`` replaces the graph's own.
        """
        sink = self._sink(None if stream_mode == "values" else stream_mode, print_mode, subgraphs, debug, version)
        call = CallOptions(output_keys, context, interrupt_before, interrupt_after, durability, control, if_busy)
        run = new_run(program_of(self), input, config, call, sink, asynchronous=False, streaming=False)
        error = sync.finish(Loop(run).run())
        if error is not None:
            raise error
        return _output(run, version) if sink is None or stream_mode == "values" else list(sink.chunks)

    async def ainvoke(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
        if_busy: IfBusy | None = None,
    ) -> Any:
        """Async ``invoke``. Async nodes run on the event loop, and plain ones on threads."""
        sink = self._sink(None if stream_mode == "values" else stream_mode, print_mode, subgraphs, debug, version)
        call = CallOptions(output_keys, context, interrupt_before, interrupt_after, durability, control, if_busy)
        run = new_run(program_of(self), input, config, call, sink, asynchronous=True, streaming=False)
        error = await aio.finish(Loop(run).run())
        if error is not None:
            raise error
        return _output(run, version) if sink is None or stream_mode == "values" else list(sink.chunks)

    def stream(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
        if_busy: IfBusy | None = None,
    ) -> Generator[Any, None, None]:
        """Run as the result is read, yielding chunks. Closing it stops the run, which can resume.

        A list of modes gives ``(mode, chunk)``. ``subgraphs=True`` includes their chunks, with the
        namespace in front. ``version="v2"`` always gives ``{"type", "ns", "data"}``.
        """
        sink = self._sink(
            self.stream_mode if stream_mode is None else stream_mode, print_mode, subgraphs, debug, version
        )
        call = CallOptions(output_keys, context, interrupt_before, interrupt_after, durability, control, if_busy)
        run = new_run(program_of(self), input, config, call, sink, asynchronous=False, streaming=True)
        assert sink is not None
        return sync.iterate(Loop(run).run(), sink.chunks)

    def astream(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
        if_busy: IfBusy | None = None,
    ) -> AsyncGenerator[Any, None]:
        """Async ``stream``."""
        sink = self._sink(
            self.stream_mode if stream_mode is None else stream_mode, print_mode, subgraphs, debug, version
        )
        call = CallOptions(output_keys, context, interrupt_before, interrupt_after, durability, control, if_busy)
        run = new_run(program_of(self), input, config, call, sink, asynchronous=True, streaming=True)
        assert sink is not None
        if run.options.saver is None or run.nesting:
            return aio.iterate(Loop(run).run(), sink.chunks)
        from stepgraph._effects.abandoned import watched_stream

        return watched_stream(thread_id_in(run.config), Loop(run).run(), sink.chunks, run.context)


def _output(run: Run, version: Version) -> Any:
    output, interrupts = run.result.value, run.result.interrupts or ()
    if version == "v2":
        from stepgraph._types.snapshots import GraphOutput

        typed = {} if interrupts and output is None else run.program.dialect.typed(output, "output")
        return GraphOutput(typed, interrupts)
    if interrupts:
        return {**(output if isinstance(output, dict) else {}), INTERRUPT: list(interrupts)}
    return output
