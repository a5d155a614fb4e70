import operator
import random
from typing import Annotated, Any, TypedDict

import pytest

from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send

ENDS = {"START": START, "END": END}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


def _wired(edges, **nodes):
    """A builder from edges such as "START>a a+b>c a?b|END", where a router takes its first choice.

    A keyword gives a node's function, or its options.
    """
    builder = StateGraph(State)
    words = edges.translate(str.maketrans(">+?|", "    ")).split()
    for name in dict.fromkeys(word for word in (*words, *nodes) if word not in ENDS):
        options = nodes.get(name, {})
        options = dict(options) if isinstance(options, dict) else {"action": options}
        builder.add_node(name, options.pop("action", lambda state, name=name: {"log": [name]}), **options)
    for edge in edges.split():
        left, right = edge.replace("?", ">").split(">")
        sources, targets = ([ENDS.get(name, name) for name in names] for names in (left.split("+"), right.split("|")))
        if "?" in edge:
            builder.add_conditional_edges(sources[0], lambda state, first=targets[0]: first, targets)
        else:
            builder.add_edge(sources if "+" in left else sources[0], targets[0])
    return builder


def _random_builder(seed, calls):
    """Edges, joins, routers, gotos, Sends and deferred nodes. Each call is noted as (node, step)."""
    dice, names = random.Random(seed), list("abcdef")
    builder = StateGraph(State)

    def chooser(targets):
        def choose(state, config):
            step = config["metadata"]["langgraph_step"]
            target = targets[step % len(targets)] if step < 12 and step % 6 != 5 else END
            return Send(target, {}) if target != END and (step + seed) % 4 == 0 else target

        return choose

    def node(name, goto):
        def run(state, config):
            calls.append((name, config["metadata"]["langgraph_step"]))
            return Command(update={"log": [name]}, goto=goto(state, config) if goto else ())

        return run

    for name in names:
        targets = dice.sample(names, 2) if dice.random() < 0.2 else None
        declared = targets and dice.random() < 0.5 and [*targets, END]
        goto = targets and chooser(targets)
        builder.add_node(name, node(name, goto), defer=dice.random() < 0.15, destinations=declared or None)
    builder.add_edge(START, "a")
    for index, name in enumerate(names[:-1]):
        for target in dice.sample(names[index + 1 :], dice.choice([0, 1, 1, min(2, 5 - index)])):
            builder.add_edge(name, target)
        if dice.random() < 0.35:
            targets = dice.sample(names, 2)
            builder.add_conditional_edges(name, chooser(targets), [*targets, END] if dice.random() < 0.7 else None)
        if index > 1 and dice.random() < 0.3:
            builder.add_edge(dice.sample(names[:index], 2), name)
    return builder


@pytest.fixture
def wired():
    return _wired


@pytest.fixture
def random_builder():
    return _random_builder


@pytest.fixture
def config():
    return {"configurable": {"thread_id": "t"}}
