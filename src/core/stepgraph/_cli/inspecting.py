"""``stepgraph why``, ``trace``, ``draw`` and ``check``."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgraph._cli.arguments import positive
from stepgraph._cli.errors import FAILED, UsageError
from stepgraph._cli.output import as_json, write_json
from stepgraph._cli.storage import add_storage_options, open_checkpointer
from stepgraph._cli.targets import load_graph
from stepgraph._cli.terminal import say
from stepgraph._complaints import suggest
from stepgraph._inspect.words import visible

if TYPE_CHECKING:
    from stepgraph._graph.pregel import Pregel

_FORMATS = {
    ".mmd": "mermaid",
    ".dot": "dot",
    ".gv": "dot",
    ".json": "json",
    ".txt": "text",
    ".svg": "svg",
    ".png": "png",
}
_KINDS = ("unreachable", "endless-cycle", "skippable-join", "uneven-fan-in", "cannot-resume", "hidden-keys")


def add_commands(commands: Any) -> None:
    """Add the four commands."""

    def command(name: str, handler: Any, purpose: str) -> Any:
        parser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        parser.set_defaults(handler=handler)
        parser.add_argument("target", metavar="FILE_OR_MODULE:NAME", help="a compiled graph, such as agent.py:graph")
        return parser

    why = command("why", _why, "say why a node ran, or did not")
    why.add_argument("node", metavar="NODE", help="its name, or OUTER:INNER for one in a subgraph")
    why.add_argument("--step", metavar="N", type=int, help="ask about one step, not the whole latest run")
    why.add_argument("--checkpoint", metavar="ID", help="take this checkpoint as the end, to ask about another branch")

    trace = command("trace", _trace, "write a thread's steps as one self-contained HTML page")
    trace.add_argument("-o", "--output", metavar="FILE", default="trace.html", help="default: trace.html; - is stdout")
    for parser in (why, trace):
        parser.add_argument("--thread", metavar="ID", required=True, help="the stored thread")
        add_storage_options(parser)

    draw = command("draw", _draw, "draw a graph")
    draw.add_argument("-o", "--output", metavar="FILE", default="-", help="default: stdout")
    formats = list(dict.fromkeys(_FORMATS.values()))
    draw.add_argument("--format", choices=formats, help="default: by the file's suffix, or mermaid")
    draw.add_argument("--xray", metavar="LEVELS", nargs="?", type=positive, const=True, help="open subgraphs")

    check = command("check", _check, "look for mistakes in a graph, and exit with 1 if there are any")
    check.add_argument("--checkpointer", metavar="URL", help="also check that the threads stored there fit the graph")
    check.add_argument(
        "--ignore",
        metavar="KIND[:NAME]",
        action="append",
        default=[],
        help=f"accept findings of a kind, or those for one node or thread: {', '.join(_KINDS)}",
    )
    for parser in (why, check):
        parser.add_argument("--json", action="store_true", help="print JSON")


@contextmanager
def _stored(args: argparse.Namespace) -> Iterator[tuple[Pregel, dict[str, Any]]]:
    """The graph on the checkpointer that ``run`` would use, and the config of a thread that exists."""
    graph = load_graph(args.target)
    with open_checkpointer(args.checkpointer, graph) as saver:
        if not saver.logs(args.thread):
            known = {thread for thread, _ in saver.logs()}
            raise UsageError(f"There is no thread {args.thread!r}. {suggest(args.thread, known)}")
        yield graph.copy({"checkpointer": saver}), {"configurable": {"thread_id": args.thread}}


def _write(path: str, data: str | bytes) -> None:
    if path == "-":
        (sys.stdout if isinstance(data, str) else sys.stdout.buffer).write(data)  # type: ignore[arg-type]
        return
    try:
        Path(path).expanduser().write_bytes(data.encode() if isinstance(data, str) else data)
    except OSError as error:
        raise UsageError(f"Cannot write {path!r}: {error.strerror}. Name another file with -o.") from error
    say(f"Wrote {path}")


def _why(args: argparse.Namespace) -> int:
    import attrs

    with _stored(args) as (graph, config):
        config["configurable"]["checkpoint_id"] = args.checkpoint
        try:
            explanation = graph.explain(config, args.node, args.step)
        except ValueError as error:
            raise UsageError(str(error)) from error
    if args.json:
        write_json({**attrs.asdict(explanation), "steps": explanation.steps, "text": str(explanation)})
    else:
        print(explanation)
    return 0


def _trace(args: argparse.Namespace) -> int:
    from stepgraph._effects import sync
    from stepgraph._inspect.page import page_of
    from stepgraph._inspect.tracing import trace
    from stepgraph._program.compiled import program_of

    with _stored(args) as (graph, config):
        data = sync.finish(trace(program_of(graph), config))
    _write(args.output, page_of({**data, "graph": args.target}))
    return 0


def _draw(args: argparse.Namespace) -> int:
    kind = args.format or ("mermaid" if args.output == "-" else _FORMATS.get(Path(args.output).suffix.lower()))
    if kind is None:
        raise UsageError(f"Give --format, or end the file's name in one of {', '.join(_FORMATS)}.")
    if kind == "png" and args.output == "-" and sys.stdout.isatty():
        raise UsageError("A terminal cannot show a PNG. Name a file with -o.")
    graph = load_graph(args.target).get_graph(xray=args.xray or False)
    draw = {"json": lambda: as_json(graph.to_json(), indent=2) + "\n", "text": lambda: graph.draw_ascii() + "\n"}
    try:
        drawn = (draw.get(kind) or getattr(graph, f"draw_{kind}"))()
    except RuntimeError as error:
        raise UsageError(str(error)) from error
    _write(args.output, drawn)
    return 0


def _check(args: argparse.Namespace) -> int:
    from stepgraph._effects import sync
    from stepgraph._inspect.checking import NOTE, check_graph
    from stepgraph._inspect.compatibility import check_threads
    from stepgraph._inspect.words import counted

    for kind in (entry.partition(":")[0] for entry in args.ignore):
        if kind not in _KINDS:
            raise UsageError(f"--ignore does not know {kind!r}. {suggest(kind, _KINDS)}")
    graph = load_graph(args.target)
    findings, checked = list(check_graph(graph)), "the graph"
    if args.checkpointer is not None:
        with open_checkpointer(args.checkpointer) as saver:
            threads, found = sync.finish(check_threads(graph, saver))
        findings, checked = findings + found, f"the graph and {counted(threads, 'stored thread')}"
    findings = [f for f in findings if f.kind not in args.ignore and f"{f.kind}:{f.subject}" not in args.ignore]
    problems = sum(finding.kind != NOTE for finding in findings)
    if args.json:
        write_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            print(visible(f"{finding.kind}: {finding.message}"))
        print(f"Found {counted(problems, 'problem') if problems else 'no problems'} in {checked}.")
    return FAILED if problems else 0
