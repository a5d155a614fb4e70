"""Finds the graph that wrote a namespace, however the node that called it got hold of it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from stepgraph._complaints import suggest
from stepgraph._effects import Steps
from stepgraph._names import BRANCH, JOIN
from stepgraph._program.actions import is_graph
from stepgraph._program.compiled import CompiledGraph, program_of, programs_with
from stepgraph._program.nodes import Node
from stepgraph._program.program import Program
from stepgraph._run.config import merge
from stepgraph._run.tasks.attempt import CURRENT
from stepgraph._storage.formats.records import UNKNOWN_KIND, CheckpointRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.views import configurable_of, open_thread
from stepgraph._types.namespace import Namespace
from stepgraph.constants import TASKS

_CALL_NUMBER = r"([0-9]+\.)*[0-9]{1,18}"


class UnknownSubgraphError(ValueError):
    """No graph of this process is the one that a namespace belongs to."""


def saver_of(program: Program) -> Any:
    """The graph's saver or, for a subgraph that is asked from inside a node, the run's."""
    saver = program.checkpointer
    if saver in (None, True) and (attempt := CURRENT.get()):
        saver = attempt.run.options.saver
    if saver is None or isinstance(saver, bool):
        raise ValueError("No checkpointer set, so there is no stored state. Use compile(checkpointer=...).")
    return saver


def open_reader(
    program: Program, config: Mapping[str, Any], thread: StoredThread | None = None, *, skips_calls: bool = False
) -> Steps[CheckpointReader]:
    """A reader of the namespace that a config names. ``thread`` is its thread, if that is open already."""
    config = merge(program.config, config)
    thread = thread or (yield from open_thread(saver_of(program), config))
    ns = Namespace(configurable_of(config).get("checkpoint_ns") or "")
    reader = CheckpointReader(thread, ns.text, skips_calls=skips_calls)
    if ns and not ns.persistent and not (yield from reader.latest_id()):
        # A task's config has the namespace with ids, also where its subgraph is a persistent one.
        persistent = reader.beside(ns.without_ids().text)
        if (yield from persistent.latest_id()):
            return persistent
    return reader


def owner_of(program: Program, reader: CheckpointReader) -> Steps[Program]:
    """The graph whose checkpoints a reader reads, given the outermost one."""
    if not reader.ns:
        return program
    latest = yield from reader.latest_id()
    record = (yield from reader.need(latest)) if latest else None
    named = _named_in_code(program, Namespace(reader.ns))
    wanted = record.graph if record and not _is_the_node(program, Namespace(reader.ns)) else ""
    if found := wanted and ([one for one in named if one.fingerprint == wanted] or programs_with(wanted)):
        return found[0].within(program.heritage)
    if named:  # the graph has changed since, or format 1 does not say which it was
        return max(named, key=lambda candidate: _likeness(candidate, record)).within(program.heritage)
    name = Namespace(reader.ns).levels[0].name
    known = [name for name, node in program.nodes.items() if node.subgraphs]
    raise UnknownSubgraphError(
        f"No subgraph was found in node {name!r} for namespace {reader.ns!r}. If the node builds it, "
        f"build it in this process first. {suggest(name, known)}"
    )


def _is_the_node(program: Program, ns: Namespace) -> bool:
    """Whether each node along the namespace is itself a graph, so that no other can be meant."""
    for name, _ in ns.levels:
        if name not in program.nodes or not is_graph(graph := program.nodes[name].bound):
            return False
        program = program_of(graph)  # type: ignore[arg-type]
    return True


def _likeness(program: Program, record: CheckpointRecord | None) -> int:
    names = {*record.next, *record.seen, *(task.name for task in record.tasks())} if record else set()
    return len(names & program.nodes.keys())


def _named_in_code(program: Program, ns: Namespace) -> list[Program]:
    """The graphs that the code of the nodes along a namespace refers to, the likeliest first."""
    found, last = [program], list[Program]()
    for stored_name, _ in ns.levels:
        names = [one.present_name(stored_name) for one in (*found, program)]
        name = next((name for name in names if any(name in graph.nodes for graph in found)), stored_name)
        if re.fullmatch(_CALL_NUMBER, name) and not any(name in graph.nodes for graph in found):
            count = min(int(name.rpartition(".")[2]), len(found) - 1)  # a node's later calls are numbered
            found = found[count:] + found[:count]
        elif nodes := [graph.nodes[name] for graph in found if name in graph.nodes]:
            found = last = [program_of(graph) for node in nodes for graph in node.subgraphs]
        elif not last:
            return []
        # Anything else is a @task call inside the node.
    return found


def stand_in(program: Program, stored: Stored) -> Program:
    """A graph that can show a checkpoint whose own graph is not at hand: each key that stores its value."""
    record, state, results = stored
    written = [name for task in results.tasks.values() for name, _ in task.writes or ()]
    unshown = {TASKS, *(name for name, kind in state.kinds.items() if kind not in ("", UNKNOWN_KIND))}
    names = dict.fromkeys(name for name in (*state.values, *state.versions, *written) if name not in unshown)
    holder, queue = (program.registry.get("channels", kind) for kind in ("AnyValue", "Topic"))
    keys = [name for name in names if not name.startswith((BRANCH, JOIN, "__")) or name == "__root__"]
    graph = CompiledGraph(
        nodes={name: Node(channels=(), triggers=()) for name in record.next},
        channels={**{name: holder(Any) for name in names}, TASKS: queue(Any)},
        input_channels=(),
        output_channels=(),
        stream_channels=keys[0] if keys == ["__root__"] else keys,
        registry=program.registry,
    )
    return program_of(graph).with_codec(program.codec)
