"""What a graph declares about which node leads to which. Nothing here runs a node or a router."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from stepgraph._names import BRANCH
from stepgraph._program.dialect import listed
from stepgraph._program.nodes import ChannelWrite, ChannelWriteEntry
from stepgraph._program.program import Program
from stepgraph.constants import END, START, TASKS


class Link(NamedTuple):
    """One way in which ``source`` can wake ``target``, through ``channel``."""

    source: str
    target: str
    kind: Literal["edge", "join", "router", "goto", "write"]
    """A "write" is a hand-made node's, and may be skipped."""
    channel: str
    router: str | None = None
    label: str | None = None

    @property
    def optional(self) -> bool:
        """Whether the source can run without taking it."""
        return self.kind not in ("edge", "join")


class Wiring:
    """A graph's links, indexed from both ends.

    A router with no path map is taken to lead to END, and to the nodes that nothing else leads to.
    """

    def __init__(self, program: Program, undeclared: Iterable[Link] = ()) -> None:
        self.program = program
        self.by_hand = START not in program.nodes
        """Whether the nodes subscribe to channels themselves, with no ``StateGraph``."""
        self.nodes = list(dict.fromkeys([START, *program.nodes]))
        self.links = [*(_subscriptions(program) if self.by_hand else _declared(program)), *undeclared]
        reached = {link.target for link in self.links if link.source != link.target}
        self.orphans = [name for name in self.nodes[1:] if name not in reached]
        self.open_routers = [
            (name, router.name) for name, node in program.nodes.items() for router in node.routers if not router.ends
        ]
        self.links += [
            Link(source, target, "router", BRANCH + target, router)
            for source, router in self.open_routers
            for target in (*self.orphans, END)
            if target != source
        ]
        self.into: dict[str, list[Link]] = {name: [] for name in (*self.nodes, END)}
        self.out_of: dict[str, list[Link]] = {name: [] for name in (*self.nodes, END)}
        for link in self.links:
            self.into[link.target].append(link)
            self.out_of[link.source].append(link)

    def after(self, *nodes: str) -> dict[str, int]:
        """These nodes and all that they can lead to, with how many links away each is."""
        return spread(nodes, lambda node: (link.target for link in self.out_of[node]))

    def before(self, node: str) -> dict[str, int]:
        """The node and all that can lead to it, with how many links away each is."""
        return spread([node], lambda node: (link.source for link in self.into[node]))

    def choices(self, node: str) -> list[list[Link]]:
        """The links of each of a node's routers, and those of its gotos."""
        groups: dict[str | None, list[Link]] = {}
        for link in self.out_of[node]:
            if link.optional:
                groups.setdefault(link.router, []).append(link)
        return list(groups.values())

    def sources(self, join: Link) -> list[str]:
        """All that a join waits for."""
        return list(self.program.nodes[join.target].joins[join.channel])


def spread(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> dict[str, int]:
    """Breadth-first search: each name that is reached, with its distance."""
    found = dict.fromkeys(starts, 0)
    queue = list(found)
    for name in queue:
        for other in neighbours(name):
            if other not in found:
                found[other] = found[name] + 1
                queue.append(other)
    return found


def _declared(program: Program) -> Iterator[Link]:
    for name, node in program.nodes.items():
        for target in node.edges:
            yield Link(name, target, "edge", BRANCH + target)
        for channel, sources in node.joins.items():
            yield from (Link(source, name, "join", channel) for source in sources)
        for router in node.routers:
            for key, target in (router.ends or {}).items():
                label = None if key == target else str(key)
                yield Link(name, target, "router", BRANCH + target, router.name, label)
        for target, label in node.destinations.items():
            yield Link(name, target, "goto", BRANCH + target, label=label)


def _subscriptions(program: Program) -> Iterator[Link]:
    readers, outputs = program.topology.trigger_to_nodes, listed(program.output_channels)
    for channel in listed(program.input_channels):
        yield from (Link(START, target, "edge", channel) for target in readers.get(channel, ()))
    for name, node in program.nodes.items():
        for entry in (entry for writer in node.writers if isinstance(writer, ChannelWrite) for entry in writer.writes):
            if not isinstance(entry, ChannelWriteEntry):
                if entry.node in program.nodes:
                    yield Link(name, entry.node, "edge", TASKS)
                continue
            for target in (*readers.get(entry.channel, ()), *([END] if entry.channel in outputs else ())):
                yield Link(name, target, "write" if entry.skip_none else "edge", entry.channel)
