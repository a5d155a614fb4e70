"""PageRank and shortest paths, written as vertex programs in the manner of Google's Pregel.

    python vertex_programs.py [--dask ADDRESS] [--checkpointer URL]

In each superstep, every vertex that has a message computes a new value and may send messages along
its edges. A reducer merges the messages for one vertex. A vertex with no message is inactive, and
the run ends when all are. The vertices are split into partitions, and each partition is one task.

It needs NetworkX for its data: the co-appearances of characters in Les Misérables, from
D. E. Knuth, The Stanford GraphBase (1993).
"""

import argparse
import math
import operator
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import uuid4

import stepgraph
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, Overwrite, Send

Numbers = dict[Hashable, float]
"""A number for each of some vertices."""
Edges = Mapping[Hashable, Numbers]
"""For every vertex, the weight of the edge to each of its neighbours."""
Config = Mapping[str, Any] | None

DAMPING = 0.85
TOLERANCE = 1e-6


class VertexProgram(NamedTuple):
    initial: float
    combine: Callable[[float, float], float]
    """Merges two messages for one vertex."""
    compute: Callable[[float, float, Numbers], tuple[float, Numbers]]
    """From a vertex's value, its message and its edges, to its new value and the messages that it sends."""


def pass_on_rank(rank: float, gained: float, edges: Numbers) -> tuple[float, Numbers]:
    """Keep the rank that arrived, and share a damped copy among the neighbours while it still matters."""
    total = sum(edges.values())
    if gained < TOLERANCE or not total:
        return rank + gained, {}
    return rank + gained, {neighbour: DAMPING * gained * weight / total for neighbour, weight in edges.items()}


def relax(distance: float, offered: float, edges: Numbers) -> tuple[float, Numbers]:
    """Take a shorter path, and offer it to the neighbours."""
    if offered >= distance:
        return distance, {}
    return offered, {neighbour: offered + weight for neighbour, weight in edges.items()}


def build(program: VertexProgram, edges: Edges, partitions: int = 4, **options: Any) -> Any:
    """A graph that runs the program. ``options`` go to ``compile``; its ``executor`` runs the partitions."""
    home = {vertex: index % partitions for index, vertex in enumerate(edges)}

    def merge(inbox: Numbers, sent: Numbers) -> Numbers:
        return inbox | {to: program.combine(inbox[to], one) if to in inbox else one for to, one in sent.items()}

    class State(TypedDict):
        values: Annotated[Numbers, operator.or_]
        inbox: Annotated[Numbers, merge]

    def deliver(state: State) -> Command[str]:
        active: dict[int, list[tuple[Hashable, float, float]]] = {}
        for vertex, message in state["inbox"].items():
            active.setdefault(home[vertex], []).append((vertex, state["values"].get(vertex, program.initial), message))
        return Command(update={"inbox": Overwrite({})}, goto=[Send("compute", part) for part in active.values()])

    # The edges are in this function's closure, so they go to a remote worker once and not in every superstep.
    def compute(partition: list[tuple[Hashable, float, float]]) -> State:
        values: Numbers = {}
        outbox: Numbers = {}
        for vertex, value, message in partition:
            values[vertex], sent = program.compute(value, message, edges[vertex])
            for to, one in sent.items():
                outbox[to] = program.combine(outbox[to], one) if to in outbox else one
        return {"values": values, "inbox": outbox}

    builder = StateGraph(State).add_node(deliver, executor="inline").add_node(compute)
    return builder.add_edge(START, "deliver").add_edge("compute", "deliver").compile(**options)


def pagerank(edges: Edges, config: Config = None, **options: Any) -> Numbers:
    """Each vertex's share of the rank."""
    graph = build(VertexProgram(0.0, operator.add, pass_on_rank), edges, **options)
    ranks = graph.invoke({"values": Overwrite({}), "inbox": dict.fromkeys(edges, 1.0)}, config)["values"]
    total = sum(ranks.values())  # scaling by it also shares out what vertices without edges could not pass on
    return {vertex: rank / total for vertex, rank in ranks.items()}


def shortest_paths(edges: Edges, source: Hashable, config: Config = None, **options: Any) -> Numbers:
    """The distance to each vertex that can be reached from the source. No weight may be negative."""
    graph = build(VertexProgram(math.inf, min, relax), edges, **options)
    return dict(graph.invoke({"values": Overwrite({}), "inbox": {source: 0}}, config)["values"])


def edges_of(network: Any) -> Edges:
    """The edges of a NetworkX graph."""
    return {vertex: {to: data.get("weight", 1) for to, data in out.items()} for vertex, out in network.adjacency()}


def main() -> None:
    import networkx

    parser = argparse.ArgumentParser(description="Rank the characters of Les Misérables.")
    parser.add_argument("--dask", metavar="ADDRESS", help="run the partitions on this scheduler's workers")
    parser.add_argument("--checkpointer", metavar="URL", help="store every superstep there")
    args = parser.parse_args()
    edges, options = edges_of(networkx.les_miserables_graph()), {}
    with ExitStack() as stack:
        if args.dask:
            options["executor"] = stack.enter_context(stepgraph.executor("dask", address=args.dask))
        if args.checkpointer:
            options["checkpointer"] = stack.enter_context(stepgraph.checkpointer(args.checkpointer))
        thread = {"configurable": {"thread_id": f"vertex-programs-{uuid4()}"}}
        ranks = pagerank(edges, thread, **options)
        distances = shortest_paths(edges, "Valjean", thread, **options)
    for name in sorted(ranks, key=ranks.__getitem__, reverse=True)[:3]:
        print(f"{name}: rank {ranks[name]:.4f}, distance from Valjean {distances[name]}")


if __name__ == "__main__":
    main()
