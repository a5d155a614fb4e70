"""Runs the command: opens both ends, brings each thread, and says what became of it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import stepgraph
from stepgraph import compat
from stepgraph.commands import UsageError, load_graph, open_checkpointer, say
from stepgraph.errors import GraphChangedError, SerializationError, StorageError, ThreadConflictError
from stepgraph.importing import ImportedCheckpoint, import_thread
from stepgraph.pregel import Pregel
from stepgraph_langgraph.importing._errors import CannotImport
from stepgraph_langgraph.importing._program import Program
from stepgraph_langgraph.importing._real import load_saver
from stepgraph_langgraph.importing._report import ALREADY, IMPORTED, LEFT, Report, Result
from stepgraph_langgraph.importing._sources import Source, source_at, sqlite_file
from stepgraph_langgraph.importing._translating import NEWEST, ORIGIN, Translation
from stepgraph_langgraph.importing._values import StrictSerializer

_DEFAULT = "sqlite:///stepgraph.db"
_EXISTS = "a thread with its id exists here already, and is never overwritten."
_MOVED_ON = "it has gone on in the source since it was imported. To import it anew, delete it here first."


def run(args: argparse.Namespace) -> int:
    """The source is checked before the user's code is imported, and both before a file is made."""
    with closing(source_at(args.source)) as source:
        modules = load_saver(source.kind)
        threads = _chosen(source.threads(), args.thread)
        compat.install()
        graph = load_graph(args.target)
        if kept := sorted(graph.channels.keys() & args.drop):
            raise UsageError(f"--drop is for keys that the state no longer has, but it has {kept[0]!r}.")
        read = _reader(source, modules, Program(graph, frozenset(args.drop)), _module_of(args.target))
        with _destination(args, graph, source) as saver:
            _check_destination(saver)
            say(f"Reading {args.source}, which must be trusted: LangGraph's reader imports whatever its data names.")
            graph = graph.copy({"checkpointer": saver})
            # The user's classes and reducers may print.
            with redirect_stdout(sys.stderr), Report(len(threads), dry_run=args.dry_run) as report:
                for thread_id, newest in threads.items():
                    report.add(_bring(graph, thread_id, newest, read, dry_run=args.dry_run))
    return report.conclude(as_json=args.json)


def _chosen(threads: dict[str, str], wanted: list[str] | None) -> dict[str, str]:
    for thread_id in wanted or ():
        if thread_id not in threads:
            raise UsageError(f"The source has no thread {thread_id!r}. --dry-run without --thread lists them.")
    return {thread_id: threads[thread_id] for thread_id in wanted} if wanted else threads


def _module_of(target: str) -> ModuleType:
    """The one that ``load_graph`` has imported."""
    source = target.rpartition(":")[0]
    if not source.endswith(".py") and source in sys.modules:
        return sys.modules[source]
    path = Path(source).expanduser().resolve()
    files = ((getattr(module, "__dict__", {}).get("__file__"), module) for module in list(sys.modules.values()))
    return next(module for file, module in files if file and Path(file).name == path.name and path.samefile(file))


def _reader(
    source: Source, modules: dict[str, ModuleType], program: Program, script: ModuleType
) -> Callable[[str], ImportedCheckpoint]:
    saver = getattr(modules[f"langgraph.checkpoint.{source.kind}"], f"{source.kind.title()}Saver")
    renamed = {old: new for one in program.graph.migrations for old, new in one.classes.items()}
    make_saver = partial(saver, serde=StrictSerializer(modules, script, renamed))
    return partial(source.read, make_saver=make_saver, use=lambda thread: Translation(thread, program).outermost())


def _destination(args: argparse.Namespace, graph: Pregel, source: Source) -> AbstractContextManager[Any]:
    own, memory = graph.checkpointer, stepgraph.checkpointer("memory")
    uses_own = args.checkpointer is None and not isinstance(own, (type(None), bool, type(memory)))
    file = None if uses_own else sqlite_file(args.checkpointer or _DEFAULT)
    if file and source.file and file.exists() and file.samefile(source.file):
        raise UsageError(
            f"The threads would be stored in {file}, but that is the source, which is never changed. "
            "Name another place with --checkpointer."
        )
    if (args.checkpointer or "").partition(":")[0] == "memory" or str(file) == ":memory:":
        raise UsageError("Threads that are stored in memory end with the command. To only check them, use --dry-run.")
    if args.checkpointer is None and not uses_own:
        say(f"The graph has no durable saver and no --checkpointer is given, so the place for threads is {_DEFAULT}.")
    if args.dry_run and file and not file.exists():
        return nullcontext(memory)
    return open_checkpointer(args.checkpointer, graph, create=True)


def _check_destination(saver: Any) -> None:
    """The graph's own saver may well be on the source, as that of a program which is not ported."""
    try:
        saver.head("")
    except StorageError as error:
        raise UsageError(f"The threads cannot be stored: {error} --checkpointer names another place.") from error


def _bring(
    graph: Pregel, thread_id: str, newest: str, read: Callable[[str], ImportedCheckpoint], *, dry_run: bool
) -> Result:
    """A failure of the place that threads go to ends the command. Any other is this thread's alone."""
    if known := _already_here(graph, thread_id, newest):
        return known
    try:
        checkpoint = read(thread_id)
    except CannotImport as error:
        return Result(thread_id, LEFT, str(error))
    except Exception as error:
        return Result(thread_id, LEFT, f"it cannot be read ({type(error).__name__}: {error}).")
    try:
        import_thread(graph, thread_id, checkpoint, dry_run=dry_run)
    except ThreadConflictError:
        return _already_here(graph, thread_id, newest) or Result(thread_id, LEFT, _EXISTS)
    except (SerializationError, GraphChangedError, ValueError) as error:
        return Result(thread_id, LEFT, str(error))
    return Result(thread_id, IMPORTED, _status(checkpoint))


def _already_here(graph: Pregel, thread_id: str, newest: str) -> Result | None:
    """How a thread stands that an earlier import has brought."""
    config = {"configurable": {"thread_id": thread_id}}
    try:
        first = next(graph.get_state_history(config, filter=ORIGIN, limit=1), None)
    except (SerializationError, GraphChangedError):  # it has been imported for another graph
        return Result(thread_id, LEFT, _EXISTS)
    if first is None:
        return None
    if dict(first.metadata or {}).get(NEWEST) == newest:
        return Result(thread_id, ALREADY)
    return Result(thread_id, LEFT, _MOVED_ON)


def _status(checkpoint: ImportedCheckpoint) -> str:
    if any(task.error for task in checkpoint.tasks):
        return "failed"
    if any(task.questions for task in checkpoint.tasks):
        return "paused"
    return "unfinished" if checkpoint.tasks else "finished"
