"""Random graphs as plain data: layers of nodes or Sends, each node with a script of things to ask for."""

import itertools
from dataclasses import dataclass, field


@dataclass
class Op:
    """One of: "call" and "subgraph" with a ``body``; "gather" with scripts as its body; "ask"; "stream"."""

    kind: str
    name: str
    body: object = None


@dataclass
class Node:
    """``trouble`` strikes each first attempt: "fails", "hangs" or "handled". "down" fails the run, once."""

    name: str
    depth: int
    script: list = field(default_factory=list)
    graph: "Graph | None" = None
    trouble: str | None = None
    sends: int = 0
    padding: int = 0


@dataclass
class Graph:
    layers: list
    persistent: bool = False


def asks(thing):
    """Whether a question can come from anywhere inside."""
    if isinstance(thing, list):
        return any(map(asks, thing))
    if isinstance(thing, Op):
        return thing.kind == "ask" or asks(thing.body)
    if isinstance(thing, Node):
        return asks(thing.script) or asks(thing.graph)
    return isinstance(thing, Graph) and asks(thing.layers)


class Planner:
    """``alone`` says that only one such call runs at a time, which a persistent subgraph needs."""

    def __init__(self, chance):
        self.chance, self.names, self.budget = chance, itertools.count(), chance.choice([2, 3, 4, 5, 8])

    def graph(self, depth=0, alone=True):
        layers = [self.layer(depth, alone) for _ in range(self.chance.choice([1, 1, 1, 2] if depth else [1, 1, 2]))]
        return Graph(layers, persistent=depth > 0 and alone and self.chance.random() < 0.4)

    def layer(self, depth, alone):
        if self.chance.random() < 0.15:
            return [self.node(depth, alone=False, sends=2)]
        return [self.node(depth, alone) for _ in range(self.chance.choice([1, 1, 1, 2]))]

    def node(self, depth, alone, sends=0):
        node = Node(f"n{next(self.names)}", depth, sends=sends, padding=self.chance.choice([0, 0, 40, 700, 3000]))
        if depth < 2 and self.budget > 0 and self.chance.random() < 0.15:
            self.budget -= 2
            node.graph = self.graph(depth + 1, alone)
            node.trouble = self.chance.choice([None, "fails"])  # it is retried when a node inside it is down
        else:
            node.trouble = self.chance.choice([None] * 5 + ["fails", "fails", "hangs", "hangs", "handled", "down"])
            node.script = self.script(depth, alone)
        return node

    def script(self, depth, alone):
        return [self.op(depth, alone) for _ in range(self.chance.randint(1, 3)) if self.budget > 0]

    def op(self, depth, alone):
        self.budget -= 1
        kinds = ["call", "call", "ask", "stream", *(["subgraph", "subgraph", "gather"] if depth < 2 else [])]
        op = Op(self.chance.choice(kinds), f"o{next(self.names)}")
        if op.kind == "call":
            op.body = self.script(depth + 1, alone) if depth < 2 and self.chance.random() < 0.3 else []
        elif op.kind == "subgraph":
            op.body = self.graph(depth + 1, alone)
        elif op.kind == "gather":
            self.budget += 1
            op.body = [[self.op(depth + 1, False), *self.script(depth + 1, False)] for _ in range(2)]
        return op
