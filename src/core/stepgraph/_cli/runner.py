"""``stepgraph run``: loads a graph, runs it, and prints what it gives."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack, aclosing, closing
from functools import partial
from typing import Any, TextIO

import stepgraph
from stepgraph._cli import resuming
from stepgraph._cli.arguments import read_json, read_object
from stepgraph._cli.errors import UsageError
from stepgraph._cli.output import diverted_stdout, write_json
from stepgraph._cli.storage import open_checkpointer, shared_for
from stepgraph._cli.targets import load_graph
from stepgraph._cli.terminal import say
from stepgraph._complaints import add_note
from stepgraph._graph.pregel import Pregel
from stepgraph._program.compiled import needs_loop
from stepgraph._run.config import merge
from stepgraph._run.output.streams import checked_modes
from stepgraph.errors import GraphRecursionError


def run(args: argparse.Namespace) -> int:
    """Everything that can be checked is checked before the user's code is imported or a file is made."""
    _check(args)
    given = None if args.input is None else read_json("--input", args.input)
    answer = None if args.resume is None else read_json("--resume", args.resume)
    if args.resume is not None and answer is None:
        raise UsageError("--resume null is no answer. Give any other value, such as false or '\"\"'.")
    options = _options(args)
    with diverted_stdout(restore=not args.owns_process) as results, ExitStack() as stack:
        graph, ending = load_graph(args.target), resuming.Ending()
        observers = [*graph.observers, ending]
        if args.explain:
            observers.append(stepgraph.observer("log", write=say))
        saver = None
        if args.thread is not None:
            saver = stack.enter_context(open_checkpointer(args.checkpointer, graph, create=args.resume is None))
        graph = graph.copy({"checkpointer": saver, **shared_for(args, graph, stack)})
        value = resuming.opening_value(graph, options["config"], args.thread, given, answer)
        try:
            with ExitStack() as display:
                # Lines of JSON on the same screen are progress enough, and would tear the display.
                if sys.stderr.isatty() and not (args.no_progress or (args.stream and results.isatty())):
                    from stepgraph._cli.progress import Progress

                    observers.append(display.enter_context(Progress()))
                output = _execute(graph.copy({"observers": observers}), value, options, args.on_loop, results)
        except BaseException as error:
            if answer is not None and (refusal := resuming.as_usage_error(error, args.thread)):
                raise refusal from None
            _advise(error, args, value)
            raise
        if not args.stream:
            write_json(output, results)
        if ending.questions is not None:
            say(resuming.how_to_resume(args, ending.questions))
    return 0


def _check(args: argparse.Namespace) -> None:
    for option in ("resume", "checkpointer"):
        if getattr(args, option) is not None and args.thread is None:
            raise UsageError(f"--{option} is for a stored thread. Add --thread ID; `stepgraph threads` lists them.")
    if args.thread == "":
        raise UsageError("--thread is empty. Give the thread a name.")
    if args.subgraphs and not args.stream:
        raise UsageError("--subgraphs adds to a stream. Add --stream MODE, such as --stream updates.")
    if [args.input, args.resume, args.context, args.config].count("-") > 1:
        raise UsageError("Only one option can read stdin. Give the others as JSON or as @FILE.")


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of the call."""
    config = None if args.config is None else read_object("--config", args.config)
    options: dict[str, Any] = {
        "config": merge(config, {"recursion_limit": args.recursion_limit, "thread_id": args.thread}),
        "context": None if args.context is None else read_json("--context", args.context),
    }
    if args.stream:
        modes = list(dict.fromkeys(mode.strip() for listed in args.stream for mode in listed.split(",")))
        try:
            checked_modes(modes)
        except ValueError as error:
            raise UsageError(f"--stream: {error}") from None
        options |= {"stream_mode": modes if len(modes) > 1 else modes[0], "subgraphs": args.subgraphs}
    return options


def _execute(graph: Pregel, value: Any, options: dict[str, Any], on_loop: bool, results: TextIO) -> Any:
    emit = partial(write_json, stream=results, indent=None)
    if on_loop or needs_loop(graph):
        import asyncio

        return asyncio.run(_aexecute(graph, value, options, emit))
    if "stream_mode" not in options:
        return graph.invoke(value, **options)
    with closing(graph.stream(value, **options)) as chunks:
        for chunk in chunks:
            emit(chunk)
    return None


async def _aexecute(graph: Pregel, value: Any, options: dict[str, Any], emit: Callable[[Any], None]) -> Any:
    if "stream_mode" not in options:
        return await graph.ainvoke(value, **options)
    async with aclosing(graph.astream(value, **options)) as chunks:
        async for chunk in chunks:
            emit(chunk)
    return None


def _advise(error: BaseException, args: argparse.Namespace, value: Any) -> None:
    """Add the remedy in the command line's own terms."""
    if isinstance(error, GraphRecursionError):
        add_note(error, "On the command line, that is --recursion-limit N.")
    elif isinstance(error, KeyboardInterrupt) and args.thread is not None:
        add_note(error, f"Thread {args.thread!r} keeps its finished work. Run the same command to continue.")
    elif isinstance(error, Exception) and args.input is None and value == {}:
        add_note(error, "No --input was given, so the run started from {}.")
    elif isinstance(error, Exception) and "ainvoke(" in str(error) and not args.on_loop:
        add_note(error, "On the command line, that is --async.")
