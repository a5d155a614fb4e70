"""The four ways to run a graph. Each hands the same generator to one of the two drivers."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from stepgraph._effects import sync
from stepgraph._graph.generics import Context, Input, Output, State, Typed
from stepgraph._names import INTERRUPT
from stepgraph._program.program import Breakpoints, Keys, Program, StreamMode, View
from stepgraph._run.loop import execute
from stepgraph._run.run import Durability, Run
from stepgraph._run.streams import Sink, checked_modes

if TYPE_CHECKING:
    from stepgraph._types.runtime import RunControl

Config = Mapping[str, Any]
Modes = StreamMode | Sequence[StreamMode]
Version = Literal["v1", "v2"]


@cache
def async_driver() -> Any:
    """Imported on first use, as it imports asyncio."""
    from stepgraph._effects import aio

    return aio


class Invocable(Program, Typed[State, Context, Input, Output]):
    """A program that can be invoked and streamed."""

    def _prepare(
        self,
        driver: Any,
        config: Config | None,
        keys: Keys | None,
        streaming: bool,
        modes: Modes,
        printed: Modes,
        subgraphs: bool,
        debug: bool | None,
        version: Version,
    ) -> Run:
        if version not in ("v1", "v2"):
            raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
        run = Run(self, config, driver, self._views[streaming] if keys is None else View(self, keys))
        if self.debug if debug is None else debug:
            printed = [*checked_modes(printed), "values", "updates"]  # type: ignore[list-item]
        if streaming or modes != "values":
            run.stream_to(Sink(modes, checked_modes(printed), subgraphs, version))
        elif printed:
            run.stream_to(Sink((), checked_modes(printed), subgraphs, version))
        return run

    def _outcome(self, run: Run, version: Version) -> Any:
        output, interrupts = run.output, run.interrupts or ()
        if version == "v2":
            from stepgraph._types.snapshots import GraphOutput

            return GraphOutput({} if interrupts and output is None else self._typed(output, "output"), interrupts)
        if interrupts:
            return {**(output if isinstance(output, dict) else {}), INTERRUPT: list(interrupts)}
        return output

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
    ) -> Any:
        """Run to the end, or to a pause, and return the output.

        ``input`` is new input, a ``Command``, or None to go on where the thread stands. A run that
        paused on questions has them under ``"__interrupt__"``. With a ``stream_mode`` other than
        "values", the result is the list of that stream's chunks.
        """
        run = self._prepare(sync, config, output_keys, False, stream_mode, print_mode, subgraphs, debug, version)
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        error = sync.finish(execute(run, input))
        if error is not None:
            raise error
        return self._outcome(run, version) if stream_mode == "values" else _chunks(run)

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
    ) -> Any:
        """Async ``invoke``. Async nodes run on the event loop, and plain ones on threads."""
        run = self._prepare(
            async_driver(), config, output_keys, False, stream_mode, print_mode, subgraphs, debug, version
        )
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        error = await async_driver().finish(execute(run, input))
        if error is not None:
            raise error
        return self._outcome(run, version) if stream_mode == "values" else _chunks(run)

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
    ) -> Generator[Any, None, None]:
        """Run as the result is read, yielding chunks. Closing it stops the run, which can resume.

        A list of modes gives ``(mode, chunk)``. ``subgraphs=True`` includes their chunks, with the
        namespace in front. ``version="v2"`` always gives ``{"type", "ns", "data"}``.
        """
        modes = self.stream_mode if stream_mode is None else stream_mode
        run = self._prepare(sync, config, output_keys, True, modes, print_mode, subgraphs, debug, version)
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        assert run.sink is not None
        return sync.iterate(execute(run, input), run.sink.chunks)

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
    ) -> AsyncGenerator[Any, None]:
        """Async ``stream``."""
        modes = self.stream_mode if stream_mode is None else stream_mode
        run = self._prepare(async_driver(), config, output_keys, True, modes, print_mode, subgraphs, debug, version)
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        assert run.sink is not None
        return async_driver().iterate(execute(run, input), run.sink.chunks)  # type: ignore[no-any-return]


def _chunks(run: Run) -> list[Any]:
    return list(run.sink.chunks) if run.sink else []
