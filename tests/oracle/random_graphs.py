"""Random graph programs as plain data, and how to build one with either package."""

import importlib
import operator
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Annotated, TypedDict

from hypothesis import strategies as st

START, END = "__start__", "__end__"
BUSY = 10
"""Once the log is this long, routers and Commands stop starting work, which keeps programs small."""


@dataclass(frozen=True)
class Move:
    """One thing that a node can do. Which of its moves it makes depends on the state."""

    keys: tuple[str, ...] | None
    overwrite: bool
    goto: tuple[tuple[str, bool], ...]
    questions: int


@dataclass(frozen=True)
class Node:
    name: str
    moves: tuple[Move, ...]
    defer: bool
    awaits: bool
    inner: "Program | None"


@dataclass(frozen=True)
class Program:
    nodes: tuple[Node, ...]
    edges: tuple[tuple[str, str], ...]
    joins: tuple[tuple[tuple[str, ...], str], ...]
    routers: tuple[tuple[str, tuple[tuple[tuple[str, bool], ...], ...]], ...]
    before: tuple[str, ...]
    after: tuple[str, ...]

    def has_goto(self):
        return any(move.goto for node in self.nodes for move in node.moves)


def tuples(strategy, low, high, **options):
    return st.lists(strategy, min_size=low, max_size=high, **options).map(tuple)


def rarely(value, otherwise, odds=4):
    return st.integers(0, odds).flatmap(lambda roll: value if roll == 1 else st.just(otherwise))


@st.composite
def programs(draw, pauses=(), depth=0):
    names = draw(st.permutations("abcde"))[: draw(st.integers(1, 5 if depth or not pauses else 3))]
    name = st.sampled_from(names)
    targets = tuples(st.tuples(name, rarely(st.just(True), False, 2)), 0, 2)
    move = st.builds(
        Move,
        keys=st.one_of(
            tuples(st.sampled_from(["total", "brief", "topic", "fuse"]), 0, 3), st.sampled_from([("last",), None])
        ),
        overwrite=rarely(st.just(True), False, 12),
        goto=rarely(targets, ()) if draw(st.booleans()) else st.just(()),
        questions=rarely(st.integers(1, 2), 0, 3) if "questions" in pauses else st.just(0),
    )
    # One kind of pause in a subgraph: at its breakpoint, LangGraph goes on showing a question that was answered.
    kinds = (draw(st.sampled_from(pauses)),) if pauses else ()
    inner = rarely(st.deferred(lambda: programs(kinds, depth - 1)), None) if depth else st.none()
    nodes = [
        Node(one, draw(tuples(move, 1, 2)), draw(rarely(st.just(True), False, 6)), draw(st.booleans()), draw(inner))
        for one in names
    ]
    edges = [(START, first) for first in draw(tuples(name, 1, 2, unique=True))]
    for place, later in enumerate(names[1:], 1):
        edges += [(source, later) for source in draw(tuples(st.sampled_from(names[:place]), 0, 2))]
    edges += draw(rarely(tuples(st.tuples(name, st.one_of(name, st.just(END))), 1, 1), ()))
    sources = tuples(name, 1, 3, unique=True).map(lambda chosen: tuple(sorted(chosen)))
    routers = tuples(st.tuples(st.one_of(name, st.just(START)), tuples(targets, 1, 3)), 0, 2, unique_by=lambda r: r[0])
    breakpoints = rarely(tuples(name, 1, 1), ()) if "breakpoints" in pauses else st.just(())
    joins = draw(tuples(st.tuples(sources, name), 0, 2, unique=True))
    return Program(tuple(nodes), tuple(edges), joins, draw(routers), draw(breakpoints), draw(breakpoints))


@cache
def package(name):
    """The names that programs need from one package, and a state schema made with them."""
    api = SimpleNamespace(name=name)
    for module in ("graph", "types", "errors", "channels", "config", "checkpoint.memory"):
        setattr(api, module.replace("checkpoint.", ""), importlib.import_module(f"{name}.{module}"))

    class Fuse(api.channels.BaseChannel):
        """A user's channel: a write lasts three steps, counted by the empty update."""

        ValueType = UpdateType = int

        def __init__(self, typ):
            super().__init__(typ)
            self.left = 0

        def __eq__(self, other):
            return isinstance(other, Fuse)

        def update(self, values):
            before, self.left = self.left, 3 if values else max(0, self.left - 1)
            return bool(values or before)

        def get(self):
            if not self.left:
                raise api.errors.EmptyChannelError
            return self.left

        def from_checkpoint(self, checkpoint):
            twin = Fuse(self.typ)
            twin.left = checkpoint if isinstance(checkpoint, int) else 0
            return twin

    class State(TypedDict, total=False):
        log: Annotated[list, operator.add]
        total: Annotated[int, operator.add]
        last: int
        brief: Annotated[int, api.channels.EphemeralValue(int, guard=False)]
        topic: Annotated[list, api.channels.Topic(int)]
        fuse: Annotated[int, Fuse]

    class Output(TypedDict, total=False):
        total: Annotated[int, operator.add]
        brief: int

    api.State, api.Output = State, Output
    return api


def fingerprint(state):
    """A number that depends on everything that a node or router was shown."""
    return sum(repr(sorted(state.items())).encode()) % 97


def targets_for(api, targets, state):
    if len(state.get("log", ())) >= BUSY:
        return []
    seen = {"log": ["sent"] * (len(state.get("log", ())) + 3), "total": fingerprint(state)}
    return [
        api.types.Send(name, seen | {"last": place}) if sent else name for place, (name, sent) in enumerate(targets)
    ]


def body(api, node):
    def act(state):
        mark = fingerprint(state)
        move = node.moves[mark % len(node.moves)]
        answers = [api.types.interrupt(f"{node.name}{mark}?{index}") for index in range(move.questions)]
        api.config.get_stream_writer()(f"{node.name} at work")
        update = None
        if move.keys is not None:
            update = {"log": [f"{node.name}{mark}", *answers], **dict.fromkeys(move.keys, mark)}
            if move.overwrite:
                update["total"] = api.types.Overwrite(mark)
        return api.types.Command(update=update, goto=targets_for(api, move.goto, state)) if move.goto else update

    return act


def awaited(function):
    async def twin(state):
        return function(state)

    return twin


def build(api, program, asynchronous, checkpointer=None, nested=False):
    builder = api.graph.StateGraph(api.State, output_schema=api.Output if nested else None)
    for node in program.nodes:
        if node.inner:
            action = build(api, node.inner, asynchronous, nested=True)
        else:
            action = awaited(body(api, node)) if asynchronous and node.awaits else body(api, node)
        builder.add_node(node.name, action, defer=node.defer)
    for source, target in program.edges:
        builder.add_edge(source, target)
    for sources, target in program.joins:
        builder.add_edge(list(sources), target)
    for source, choices in program.routers:
        builder.add_conditional_edges(source, router(api, choices))
    graph = builder.compile(checkpointer, interrupt_before=list(program.before), interrupt_after=list(program.after))
    if api.name == "langgraph":
        # A listed difference: here a deferred node waits for pending Sends too. This makes it do so there.
        graph.trigger_to_nodes["__pregel_tasks"] = []
    return graph


def router(api, choices):
    return lambda state: targets_for(api, choices[fingerprint(state) % len(choices)], state) or END
