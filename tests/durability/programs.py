"""Graphs to crash, and an operator who takes a thread to its end from wherever it stands.

Each piece of work has a label, ``turn/stage/lane/name``. Stages follow one another; the lanes of a
stage run side by side. A node passes its label to ``note`` and then returns it in the log.
"""

import operator
from typing import Annotated, TypedDict

from durability.support import Calls, chain
from stepgraph.func import task
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send, interrupt

TURNS = 2


class State(TypedDict):
    turn: int
    lane: str
    log: Annotated[list, operator.add]


class Output(TypedDict):
    log: Annotated[list, operator.add]


class Memory(TypedDict):
    turn: int
    visits: Annotated[list, operator.add]


def work(note, stage, name, lane=None, ask=0):
    def node(state):
        label = f"{state['turn']}/{stage}/{lane or state.get('lane', '')}/{name}"
        answers = [interrupt(f"{label}?{n}") for n in range(ask)]
        note(label)
        return {"log": [label, *answers]}

    return node


def lanes(node, count):
    return lambda state: [Send(node, {"turn": state["turn"], "lane": f"s{n}"}) for n in range(count)]


def fan_out(note):
    """Edges, Sends, a join, a goto and a deferred node."""
    builder = chain(State, split=work(note, 1, "split"))
    builder.add_node("left", work(note, 2, "left", "l")).add_node("right", work(note, 2, "right", "r"))
    builder.add_node("sent", work(note, 2, "sent")).add_conditional_edges("split", lanes("sent", 3))
    builder.add_edge("split", "left").add_edge("split", "right")
    builder.add_node("join", lambda state: Command(update=work(note, 3, "join")(state), goto="chosen"))
    builder.add_edge(["left", "right"], "join").add_node("chosen", work(note, 4, "chosen"))
    return builder.add_node("last", work(note, 5, "last"), defer=True).add_edge("left", "last")


def subgraphs(note):
    """Two lanes, each two graphs deep, and then a subgraph that leaves by ``Command.PARENT``."""
    inner = chain(State, b=work(note, 1, "b"), c=work(note, 1, "c")).compile()
    middle = StateGraph(State, output_schema=Output).add_node("a", work(note, 1, "a"))
    middle.add_node("inner", inner, writes_only=True).add_edge(START, "a").add_edge("a", "inner")

    def leave(state):
        return Command(graph=Command.PARENT, goto="landed", update=work(note, 2, "e")(state))

    builder = StateGraph(State).add_node("middle", middle.compile()).add_conditional_edges(START, lanes("middle", 2))
    builder.add_node("leaving", chain(State, d=work(note, 2, "d"), e=leave).compile()).add_edge("middle", "leaving")
    return builder.add_node("landed", work(note, 3, "landed")).add_edge("landed", END)


def interrupts(note):
    """Two questions in one node, one in a subgraph, and a sibling that finishes meanwhile."""
    inner = chain(State, a=work(note, 1, "a", "in"), b=work(note, 1, "b", "in", ask=1)).compile()
    builder = StateGraph(State).add_node("inner", inner, writes_only=True)
    builder.add_node("twice", work(note, 1, "twice", "t", ask=2)).add_node("quiet", work(note, 1, "quiet", "q"))
    for name in ("inner", "twice", "quiet"):
        builder.add_edge(START, name)
    return builder.add_node("after", work(note, 2, "after", ask=1)).add_edge(["inner", "twice", "quiet"], "after")


def remembering(note):
    """A subgraph with ``checkpointer=True``, whose memory shows if a visit counts twice."""

    def visit(name):
        return lambda state: {"visits": work(note, 2, name)(state)["log"]}

    inner = chain(Memory, one=visit("one"), two=visit("two")).compile(checkpointer=True)

    def call(state):
        return {"log": [" ".join(inner.invoke({"turn": state["turn"]})["visits"])]}

    return chain(State, before=work(note, 1, "before"), call=call, after=work(note, 3, "after"))


def tasks(note):
    """A node that calls ``@task`` functions."""

    @task
    def part(turn, lane):
        return work(note, 1, "part", lane)({"turn": turn})["log"]

    def gather(state):
        futures = [part(state["turn"], lane) for lane in "abc"]
        return {"log": [label for future in futures for label in future.result()]}

    return chain(State, gather=gather, after=work(note, 2, "after"))


PROGRAMS = {
    "fan_out": (fan_out, {}, {}),
    "subgraphs": (subgraphs, {}, {}),
    "interrupts": (interrupts, {}, {}),
    "remembering": (remembering, {}, {}),
    "tasks": (tasks, {}, {}),
    "breakpoints": (fan_out, {"interrupt_before": ["join"], "interrupt_after": ["chosen"]}, {}),
    "fan_out_every_3": (fan_out, {"checkpoint_every": 3}, {}),
    "subgraphs_every_2": (subgraphs, {"checkpoint_every": 2}, {}),
    "remembering_every_5": (remembering, {"checkpoint_every": 5}, {}),
    "interrupts_at_exit": (interrupts, {}, {"durability": "exit"}),
    "remembering_at_exit": (remembering, {}, {"durability": "exit"}),
}


def saves_each_step(name):
    return "_every_" not in name and "_at_exit" not in name


def build(name, saver, note=lambda label: None):
    program, options, _ = PROGRAMS[name]
    return program(note).compile(checkpointer=saver, **options)


def finish(name, graph, config, asynchronous=False):
    """Answer what is asked, continue what is unfinished, and start the turns that remain."""
    graph, options = Calls(graph, asynchronous), PROGRAMS[name][2]
    for _ in range(20):
        state = graph.get_state(config)
        if state.interrupts:
            given = Command(resume={one.id: f"yes to {one.value}" for one in state.interrupts})
        elif state.next:
            given = None
        elif (turn := state.values.get("turn", 0)) < TURNS:
            given = {"turn": turn + 1}
        else:
            return state.values
        graph.invoke(given, config, **options)
    raise AssertionError("The thread makes no progress.")


def undisturbed(name, saver):
    return finish(name, build(name, saver), {"configurable": {"thread_id": "undisturbed"}})


def stored_labels(saver, config):
    """The work whose result is in the store, in any namespace."""
    found = set()
    for one in saver.list(config):
        values = [*one.checkpoint["channel_values"].values(), *(value for _, _, value in one.pending_writes)]
        found.update(item for value in values if isinstance(value, list) for item in value if isinstance(item, str))
    return found


def check_only_work_in_flight_is_repeated(before, stored, after):
    """``before`` and ``after`` are the labels that were noted on each side of a crash."""
    assert not stored & set(after)
    last_in_lane = {label.rpartition("/")[0]: label for label in before}
    for label in set(before) & set(after):
        assert label in last_in_lane.values()
        assert label.split("/")[:2] == before[-1].split("/")[:2]
