"""``stepgraph worker``: recovers a graph's threads on an interval, until it is told to stop."""

from __future__ import annotations

import argparse
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import gmtime, monotonic
from typing import TYPE_CHECKING, Any

from stepgraph._cli.arguments import duration, positive, read_json
from stepgraph._cli.errors import UsageError
from stepgraph._cli.storage import add_shared_options, add_storage_options, open_checkpointer, shared_for
from stepgraph._cli.targets import load_graph
from stepgraph._cli.terminal import say
from stepgraph._effects import Steps, sync
from stepgraph._effects.wakeup import Wakeup
from stepgraph._types.runtime import RunControl

if TYPE_CHECKING:
    from stepgraph._graph.pregel import Pregel

_LOG = logging.getLogger("stepgraph.recovery")
_ALERT = 0.2
"""The main thread wakes this often. A signal that lands on another, or just before a wait, is handled only then."""


def add_commands(commands: Any) -> None:
    """Add ``worker``."""
    parser = commands.add_parser(
        "worker",
        help="go on with stalled threads, and answer expired questions",
        description="Go on with a graph's stalled threads, and answer its expired questions. Any number of workers "
        "may run. On SIGTERM or Ctrl-C a worker finishes the steps that it has begun, and leaves the rest to others.",
    )
    parser.set_defaults(handler=_work)
    add = parser.add_argument
    add("target", metavar="FILE_OR_MODULE:NAME", help="a graph that was compiled with name= and if_busy=")
    add("--interval", metavar="SECONDS", type=duration, default="5", help="between two looks (default: 5)")
    add("--once", action="store_true", help="look once, and exit")
    add("--jobs", metavar="N", type=positive, default=1, help="how many threads it runs at once (default: 1)")
    add("--context", metavar="JSON", help="what nodes read as runtime.context")
    add("--async", dest="on_loop", action="store_true", help="use an event loop even if no node is an `async def`")
    add_storage_options(parser)
    add_shared_options(parser)


def _work(args: argparse.Namespace) -> int:
    from stepgraph._program.compiled import needs_loop, program_of
    from stepgraph._threads.recovering import check_recoverable

    if not args.interval:
        raise UsageError("--interval must be above 0.")
    context = None if args.context is None else read_json("--context", args.context)
    graph = load_graph(args.target)
    try:
        check_recoverable(program_of(graph))
    except ValueError as error:
        raise UsageError(str(error)) from None
    with open_checkpointer(args.checkpointer, graph, create=True) as saver, ExitStack() as stack, _logging_to_stderr():
        graph = graph.copy({"checkpointer": saver, **shared_for(args, graph, stack)})
        _Worker(graph, context, args, args.on_loop or needs_loop(graph)).work()
    return 0


class _Worker:
    """Each of its jobs calls ``recover`` by itself. They share out the threads as separate workers would."""

    def __init__(self, graph: Pregel, context: Any, args: argparse.Namespace, on_loop: bool) -> None:
        self._graph, self._args, self._on_loop = graph, args, on_loop
        self._control = RunControl()
        self._options: dict[str, Any] = {"context": context, "control": self._control}
        self._wakeups = [Wakeup() for _ in range(args.jobs)]

    def work(self) -> None:
        before = {number: signal.signal(number, self._drain) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            _LOG.info("Watching the threads of %r.", self._graph.name)
            self._run([self._job(wakeup) for wakeup in self._wakeups])
            if self._control.drain_requested:
                _LOG.info("Drained on %s.", self._control.drain_reason)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _drain(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process, and its leases lapse
        self._stop(signal.Signals(number).name)

    def _stop(self, reason: str) -> None:
        self._control.request_drain(reason)
        for wakeup in self._wakeups:
            wakeup.set()

    def _run(self, jobs: list[Steps[None]]) -> None:
        if self._on_loop:
            import asyncio

            from stepgraph._effects import aio

            async def together() -> None:
                running = asyncio.gather(*map(aio.drive, jobs))
                while not running.done():
                    await asyncio.wait([running], timeout=_ALERT)
                await running

            asyncio.run(together())
        else:
            from concurrent.futures import ThreadPoolExecutor, wait

            with ThreadPoolExecutor(len(jobs)) as pool:
                started = [pool.submit(sync.drive, job) for job in jobs]
                while wait(started, _ALERT).not_done:
                    pass
            for job in started:
                job.result()

    def _job(self, wakeup: Wakeup) -> Steps[None]:
        graph, options = self._graph, self._options
        try:
            while not self._control.drain_requested:
                try:
                    yield lambda: graph.recover(**options), lambda: graph.arecover(**options), ()
                except Exception as error:
                    if self._args.once:
                        raise
                    _LOG.error("The threads cannot be looked at now: %s", error)
                if self._args.once:
                    return
                yield wakeup.wait(monotonic() + self._args.interval.total_seconds())
        except BaseException:  # such as a node's sys.exit(), which ends the whole worker
            self._stop("an error")
            raise


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Unless the user's module has set logging up, in which case it goes where that says."""
    handler, level = _ToStderr(), _LOG.level
    handler.setFormatter(formatter := logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    formatter.converter = gmtime
    if not _LOG.hasHandlers():
        _LOG.addHandler(handler)
    _LOG.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        _LOG.removeHandler(handler)
        _LOG.setLevel(level)
