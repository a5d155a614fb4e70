"""Programs whose values are large enough to be stored as items.

``format-1-large.db.xz`` holds threads of these, so they never change.
"""

import random
from functools import cache
from typing import Annotated, TypedDict

from stepgraph.func import task
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, RetryPolicy, Send, StateSnapshot, interrupt

SIZE = 3000


@cache
def page(label, size=SIZE):
    """A text that tells which it should be. Each version of Python gives the same."""
    return f"{label}#{random.Random(label).randbytes(40).hex() * (size // 80)}"


def labels(value):
    """The value with each page, which must be whole, cut down to its label."""
    if isinstance(value, dict):
        return {key: labels(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [labels(item) for item in value]
    if isinstance(value, str) and "#" in value:
        label = value.partition("#")[0]
        assert value in (page(label), page(label, 0))
        return label
    return value


def add_new(old, new):
    return old + [one for one in new if one not in old]


class Desk(TypedDict):
    log: Annotated[list, add_new]
    draft: list


def line(**nodes):
    builder, previous = StateGraph(Desk), START
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(previous, name)
        previous = name
    return builder


class Programs:
    """Each public method gives a builder. With ``size=0`` the same programs have small values."""

    NAMES = ("plain", "nested", "remembering", "remembering_inside", "paused", "sends", "calls", "retried")

    def __init__(self, size=SIZE):
        self._size = size

    def page(self, label):
        return page(label, self._size)

    def turn(self, name):
        return {"log": [self.page(f"user {name}")], "draft": [self.page(f"brief {name} {n}") for n in range(4)]}

    def _says(self, word):
        def node(state):
            said = self.page(f"{word} {len(state['log'])}")
            return {"log": [said], "draft": [*state["draft"][1:], self.page(f"draft {labels(said)}")]}

        return node

    def _asks(self, state):
        return {"log": [self.page(f"{interrupt('go on?')} {len(state['log'])}")]}

    def _hears(self, inner):
        """Shows the subgraph only the draft, and logs all that it remembers."""

        def node(state):
            heard = inner.invoke({"log": state["draft"], "draft": state["draft"]})["log"]
            return {"log": [*heard, self.page(f"heard {len(heard)}")], "draft": []}

        return node

    def plain(self):
        return line(a=self._says("a"), ask=self._asks, b=self._says("b"))

    def nested(self):
        middle = line(m=self._says("m"), inner=line(i=self._says("i"), j=self._says("j")).compile())
        return line(a=self._says("a"), middle=middle.compile(), b=self._says("b"))

    def remembering(self):
        inner = line(i=self._says("i"), ask=self._asks).compile(checkpointer=True)
        return line(a=self._says("a"), call=self._hears(inner), b=self._says("b"))

    def remembering_inside(self):
        inner = line(i=self._says("i")).compile(checkpointer=True)
        middle = line(m=self._says("m"), call=self._hears(inner)).compile()
        return line(a=self._says("a"), middle=middle, b=self._says("b"))

    def paused(self):
        inner = line(i=self._says("i"), ask=self._asks, j=self._says("j")).compile()
        builder = line(a=self._says("a"), middle=line(m=self._says("m"), inner=inner).compile())
        builder.add_node("beside", lambda state: {"log": [*state["draft"], self.page(f"beside {len(state['log'])}")]})
        return builder.add_edge("a", "beside")

    def sends(self):
        def spread(state):
            shared = [self.page(f"shared {len(state['log'])} {n}") for n in range(3)]
            return [Send("work", {"n": n, "log": state["log"], "shared": shared}) for n in range(3)]

        def work(job):
            answer = interrupt("go on?") if job["n"] == 1 else ""
            return {"log": [*job["shared"], self.page(f"work {job['n']} {answer} {len(job['log'])}")]}

        return line(a=self._says("a")).add_node("work", work).add_conditional_edges("a", spread)

    def calls(self):
        @task
        def gather(pages):
            return [*pages, *[self.page(f"{word} {len(pages)}") for word in ("found", "more") * 4]]

        def node(state):
            found = gather(gather(state["draft"]).result()).result()
            return {"log": [*found, *self._asks(state)["log"]], "draft": found[-4:]}

        return line(a=self._says("a"), node=node)

    def retried(self):
        inner, failed = line(i=self._says("i")).compile(checkpointer=True), []

        def node(state):
            if not failed:
                failed.append(inner.invoke({"log": [self.page("dead")], "draft": state["draft"]}))
                raise ConnectionError
            failed.clear()
            return self._hears(inner)(state)

        builder = line(a=self._says("a")).add_node("node", node, retry_policy=RetryPolicy(0, jitter=False))
        return builder.add_edge("a", "node")


def finish(graph, value, config, **options):
    """Run to the end, saying yes to each question."""
    result = graph.invoke(value, config, **options)
    while "__interrupt__" in result:
        result = graph.invoke(Command(resume="yes"), {"configurable": _thread_of(config)}, **options)
    return labels(result)


def go_on(graph, config, **options):
    """Finish a thread, whether or not it is paused."""
    return finish(graph, Command(resume="yes") if graph.get_state(config).interrupts else None, config, **options)


def _thread_of(config):
    return {"thread_id": config["configurable"]["thread_id"]}


def shown(state):
    """A snapshot with its tasks' results and subgraphs, and without ids."""
    if not isinstance(state, StateSnapshot):
        return None
    tasks = [(task.name, labels(task.result), shown(task.state)) for task in state.tasks]
    return labels(state.values), state.next, tasks


def everything(saver, name):
    """Each checkpoint of each namespace of a thread, with the writes of its tasks."""
    found = {}
    for one in saver.list({"configurable": {"thread_id": name}}):
        where = one.config["configurable"]
        writes = [(task, channel, plain(value)) for task, channel, value in one.pending_writes]
        found[where["checkpoint_ns"], where["checkpoint_id"]] = plain(one.checkpoint["channel_values"]), writes
    return found


def plain(value):
    """``labels``, also inside Sends."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return [value.node, labels(value.arg)] if isinstance(value, Send) else labels(value)
