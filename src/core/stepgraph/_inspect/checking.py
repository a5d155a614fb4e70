"""Finds likely mistakes in a graph's shape, without running any of its code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from stepgraph._inspect.wiring import Link, Wiring, spread
from stepgraph._inspect.words import named, series
from stepgraph._kernel.channel import Channel
from stepgraph._kernel.loop import supersteps
from stepgraph._kernel.state import GraphState, Write
from stepgraph._names import BRANCH
from stepgraph._program.actions import is_graph
from stepgraph._program.compiled import CompiledGraph, program_of
from stepgraph.constants import END, START

NOTE = "note"
"""The kind of a finding that is no mistake, but limits what can be checked."""


class Finding(NamedTuple):
    """``subject`` is a node, as ``"outer|inner"`` in a subgraph, or a thread."""

    kind: str
    subject: str
    message: str


def check_graph(graph: CompiledGraph, _around: tuple[CompiledGraph, ...] = ()) -> Iterator[Finding]:
    """The findings for a graph and its subgraphs."""
    program = program_of(graph)
    wiring, around = Wiring(program), (*_around, graph)
    for source, router in wiring.open_routers:
        yield Finding(
            NOTE,
            source,
            f"The router {router} on {named(source)} has no path map or Literal return type, so where it leads is a "
            "guess, and unreachable nodes may go unnoticed.",
        )
    yield from _unreachable(wiring)
    if not wiring.by_hand:  # what a hand-made node writes is its own affair
        for check in (_endless, _skippable, _uneven):
            yield from check(wiring)
    for name, node in program.nodes.items():
        for inner in (found for found in node.subgraphs if found not in around):
            for kind, subject, message in check_graph(inner, around):
                yield Finding(kind, f"{name}|{subject}", f"In {name}: {message}")


def _reached(wiring: Wiring, allowed: Callable[[str], bool] = lambda node: True) -> dict[str, int]:
    """The nodes that can run if only the allowed ones do."""
    joins: dict[str, Channel] = {}

    def onward(node: str) -> Iterator[str]:
        for link in wiring.out_of[node] if allowed(node) else ():
            if link.kind == "join" and link.channel not in joins:
                joins[link.channel] = wiring.program.topology.fresh(link.channel)
            if allowed(link.target) and (link.kind != "join" or _fills(joins[link.channel], [node])):
                yield link.target

    return spread([START] if allowed(START) else [], onward)


def _opens(wiring: Wiring, join: Link, sources: Iterable[str]) -> bool:
    """Whether these sources are enough. The channel is asked, as a plugin's may need fewer than all."""
    return _fills(wiring.program.topology.fresh(join.channel), sources)


def _fills(channel: Channel, sources: Iterable[str]) -> bool:
    channel.update(list(sources))
    channel.finish()
    return channel.is_available()


def _unreachable(wiring: Wiring) -> Iterator[Finding]:
    reached = _reached(wiring)
    if any(source in reached for source, _ in wiring.open_routers):
        return
    for node in (node for node in wiring.nodes if node not in reached):
        sources = dict.fromkeys(link.source for link in wiring.into[node] if link.source not in reached)
        sources.pop(node, None)
        if sources:
            cause = f"it depends on {series(sources)}, which cannot run either."
        elif wiring.by_hand:
            cause = "neither the input nor a node writes to its triggers."
        else:
            cause = "no edge leads to it. If a goto or a Send does, declare that with add_node(..., destinations=...)."
        yield Finding("unreachable", node, f"{node} cannot run: {cause}")


def _can_end(wiring: Wiring, without: str | None = None) -> set[str]:
    """The nodes after which the run can end, and can do so ``without`` running that node.

    That takes every edge, and one choice of each router, to lead to such a node.
    """
    needs = {
        node: {(link.target, None) for link in links if not link.optional}
        | {(None, link.router) for link in links if link.optional}
        for node, links in wiring.out_of.items()
    }

    def freed(node: str) -> Iterator[str]:
        for link in wiring.into[node]:
            needs[link.source].discard((None, link.router) if link.optional else (node, None))
            if not needs[link.source] and link.source != without:
                yield link.source

    return set(spread([node for node, left in needs.items() if not left and node != without], freed))


def _endless(wiring: Wiring) -> Iterator[Finding]:
    # A subgraph goes to one of its destinations only if it hands off, and may simply finish.
    agents = [name for name, node in wiring.program.nodes.items() if node.destinations and is_graph(node.bound)]
    wiring = Wiring(wiring.program, [Link(name, END, "goto", BRANCH + END) for name in agents])
    free = _can_end(wiring)
    stuck = [node for node in _reached(wiring) if node not in free]
    forced = {node: [link for link in wiring.out_of[node] if not link.optional] for node in stuck}
    for node in stuck:
        forced[node] += [
            link for links in wiring.choices(node) if not any(x.target in free for x in links) for link in links
        ]
    for cycle in _cycles(
        {node: [link.target for link in links if link.target in forced] for node, links in forced.items()}
    ):
        inside = {link for node in cycle for link in forced[node] if link.target in cycle}
        joins = [link for link in inside if link.kind == "join"]
        if all(_opens(wiring, join, cycle.keys() & wiring.sources(join)) for join in joins):
            exits = [
                node for node in cycle if any(link.optional and link.target in free for link in wiring.out_of[node])
            ]
            remedy = (
                f"An edge is taken whatever a router or goto on {series(exits)} chooses, so remove that edge."
                if exits
                else "Replace one edge with a router that can choose END."
            )
            path = series(cycle) + (" wake each other" if len(cycle) > 1 else " wakes itself")
            yield Finding("endless-cycle", next(iter(cycle)), f"{path}, with no way out. {remedy}")


def _cycles(following: Mapping[str, list[str]]) -> Iterator[dict[str, None]]:
    """The strongly connected components that hold a cycle, by Kosaraju's method."""
    finished: dict[str, None] = {}
    entered: set[str] = set()
    stack = [(node, False) for node in reversed(list(following))]
    while stack:
        node, leaving = stack.pop()
        if leaving:
            finished[node] = None
        elif node not in entered:
            entered.add(node)
            stack += [(node, True), *((target, False) for target in following[node])]
    leading: dict[str, list[str]] = {node: [] for node in following}
    for node, targets in following.items():
        for target in targets:
            leading[target].append(node)
    rank = {node: index for index, node in enumerate(following)}
    for node in reversed(finished):
        if node in entered:
            members = spread([node], lambda name: entered.intersection(leading[name]))
            entered.difference_update(members)
            if len(members) > 1 or node in following[node]:
                yield dict.fromkeys(sorted(members, key=rank.__getitem__))


def _skippable(wiring: Wiring) -> Iterator[Finding]:
    joins = {link.channel: link for link in wiring.links if link.kind == "join"}
    for join in joins.values() if any(link.optional for link in wiring.links) else ():
        sources = wiring.sources(join)
        skipped: dict[str, str] = {}
        for source in sources:
            running = _reached(wiring, _can_end(wiring, source).__contains__)
            if not running.keys().isdisjoint(sources):
                leads = wiring.before(source)
                ways = [
                    link for node in running for link in wiring.out_of[node] if link.optional and link.target in leads
                ]
                for link in sorted(ways, key=lambda link: leads[link.target])[:1]:
                    skipped[source] = f"the {'router on' if link.router else 'goto of'} {named(link.source)}"
        certain = [source for source in sources if source not in skipped] or sources[:1]
        if skipped and not _opens(wiring, join, certain):
            yield Finding(
                "skippable-join",
                join.target,
                f"{join.target} waits for {series(sources)}, but {series(dict.fromkeys(skipped.values()))} may skip "
                f"{series(skipped, 'or')}. Then it never runs. Use plain edges into it, and defer=True.",
            )


class _Token(NamedTuple):
    """A task that calls nothing."""

    name: str
    triggers: tuple[str, ...]
    writes: list[Write]


def _uneven(wiring: Wiring) -> Iterator[Finding]:
    ways_out = Counter({node: len(wiring.choices(node)) for node in wiring.nodes})
    ways_out.update(link.source for link in wiring.links if not link.optional)
    starts = [node for node in _reached(wiring) if node == START or ways_out[node] > 1]
    for node in wiring.nodes:
        if len({link.channel if link.kind == "join" else link.source for link in wiring.into[node]}) < 2:
            continue
        distance, tried = wiring.before(node), {node}
        for start in (start for start in starts if start in distance and start not in tried):
            arrivals = _rehearse(wiring, start, node, distance, tried)
            if len(arrivals) > 1:
                sources = sorted({source for group in arrivals for source in group})
                plain = {link.source for link in wiring.into[node] if link.kind == "edge"}.issuperset(sources)
                join = f"add_edge({sources}, {node!r}) or " if plain else ""
                yield Finding(
                    "uneven-fan-in",
                    node,
                    f"{node} can run {len(arrivals)} times, as its sources finish in different steps: "
                    f"{', then '.join(map(series, arrivals))}. "
                    f"To run it once, use {join}defer=True.",
                )
                break


def _rehearse(wiring: Wiring, start: str, goal: str, distance: Mapping[str, int], tried: set[str]) -> list[list[str]]:
    """Let the kernel play the graph from ``start``, with each router heading for the goal.

    Each node writes once at most, so loops do not count. Returns who woke the goal, for each time.
    """
    state, done = GraphState(wiring.program.topology), {goal}
    arrivals: list[list[str]] = []
    woke: dict[str, list[str]] = {}

    def writes(node: str) -> Iterator[Write]:
        links = [link for link in wiring.out_of[node] if not link.optional]
        links += [min(ways, key=lambda link: distance.get(link.target, len(distance))) for ways in wiring.choices(node)]
        for link in links:
            if link.target != END and link.target in distance:
                woke.setdefault(link.channel, []).append(node)
                yield link.channel, node

    def make(name: str, triggers: tuple[str, ...], place: int, send: Any) -> _Token:
        if name == goal:
            fired = [fact.channel for fact in state.triggers(name) if fact.fires]
            arrivals.append(sorted({source for channel in fired for source in woke.pop(channel, ())}))
        return _Token(name, triggers, [])

    state.commit((), [(START if start == START else BRANCH + start, None)])
    for tasks in islice(supersteps(state, make), 2 * len(wiring.nodes) + 2):  # a plugin's channel may never rest
        for task in tasks:
            if task.name not in done:
                done.add(task.name)
                task.writes.extend(writes(task.name))
    tried |= done
    return arrivals
