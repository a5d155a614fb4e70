"""Objects are not checked for edits again until users' code has run. Wherever that code is, its edits are stored."""

import asyncio
import operator
from dataclasses import dataclass
from itertools import count
from typing import Annotated, Any, TypedDict

import pydantic
import pytest

from run.support import THREAD, line
from stepgraph import hookimpl
from stepgraph._storage.values.freezing import Freezer
from stepgraph._storage.values.shadows import Shadow
from stepgraph.channels import BinaryOperatorAggregate
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphRecursionError
from stepgraph.graph import END, START, StateGraph
from stepgraph.managed.base import ManagedValue
from stepgraph.types import CachePolicy, Command, RetryPolicy

TEXT = "Long enough to be an item of its own. "


class Log(TypedDict):
    log: list


def notes(many):
    return [{"text": f"{TEXT}{n}", "marks": []} for n in range(many)]


def speak(state):
    return {"log": [*(state["log"] if isinstance(state, dict) else state.log), *notes(1)]}


def agent(schema=Log, node=speak, **options):
    return line(node, schema=schema).compile(**options)


def history(saver):
    """What each checkpoint holds, in the order in which they were made."""
    found = sorted(saver.list(None), key=lambda one: one.checkpoint["id"])
    return [(one.checkpoint["channel_values"], [write[1:] for write in one.pending_writes]) for one in found]


class Editor:
    """Each of its teams has one place where users' code edits the first note."""

    def __init__(self):
        self.numbers, self.seen = count(), []

    def edit(self, log):
        if log:
            log[0]["marks"].append(next(self.numbers))
        return log

    def reducing(self):
        return TypedDict("Reducing", {"log": Annotated[list, lambda _, new: self.edit(new)]})

    def a_node(self):
        return line(agent(node=lambda state: speak({"log": self.edit(state["log"])})), agent(), schema=Log)

    def a_node_around_a_subgraph(self):
        inner = agent()
        return line(agent(), lambda state: {"log": self.edit(inner.invoke(state)["log"])}, agent(), schema=Log)

    def the_parents_reducer(self):
        return line(agent(), agent(), schema=self.reducing())

    def a_subgraphs_reducer(self):
        return line(agent(), agent(self.reducing()), agent(), schema=Log)

    def a_subclass_of_a_channel(self):
        class Editing(BinaryOperatorAggregate):
            def update(inner, values):
                inner.value = self.edit(values[-1])
                return True

        class Subclassed(TypedDict):
            log: Annotated[list, Editing(list, operator.add)]

        return line(agent(), agent(Subclassed), agent(), schema=Log)

    def an_add_method(self):
        class Editing(list):
            def __add__(inner, other):
                return self.edit(other)

        class Adding(TypedDict):
            log: Annotated[Editing, operator.add]

        return line(agent(), agent(Adding), agent(), schema=Log)

    def a_validator(self):
        class Checked(pydantic.BaseModel):
            log: Annotated[Any, pydantic.AfterValidator(self.edit)]

        return line(agent(), schema=Log).add_node("last", agent(), input_schema=Checked).add_edge("n0", "last")

    def a_router_after_a_subgraph(self):
        builder = line(agent(), schema=Log).add_node("last", agent())
        return builder.add_conditional_edges("n0", lambda state: self.edit(state["log"]) and "last")

    def a_router_at_the_start(self):
        inner = StateGraph(Log).add_node(speak)
        inner.add_conditional_edges(START, lambda state: self.edit(state["log"]) and END)
        return line(agent(), inner.compile(), agent(), schema=Log)

    def a_cache_key(self):
        from stepgraph.cache.memory import InMemoryCache

        policy = CachePolicy(key_func=lambda state: str(self.edit(state["log"])))
        inner = line(agent(), schema=Log).compile(cache=InMemoryCache()).copy({"cache_policy": policy})
        return line(agent(), inner, agent(), schema=Log)

    def a_subgraph_that_stores_nothing(self):
        inner = agent(node=lambda state: speak({"log": self.edit(state["log"])}), checkpointer=False)
        return line(agent(), inner, agent(), schema=Log)

    def a_subgraph_that_is_tried_again(self):
        nodes = speak, speak, lambda state: speak({"log": self.edit(state["log"])})
        inner = line(*nodes, schema=Log).compile().with_config(recursion_limit=2)
        return line(inner, schema=Log, retry_policy=RetryPolicy(0.001, jitter=False, retry_on=GraphRecursionError))

    def a_managed_value(self):
        class Editing(ManagedValue):
            @staticmethod
            def get(scratchpad):
                return len(self.edit(self.seen))

        def remember(state):
            self.seen = state["log"]
            return speak(state)

        class Managed(Log):
            size: Annotated[int, Editing]

        return line(agent(node=remember), agent(), schema=Managed)

    def an_observer(self):
        class Editing:
            @hookimpl
            def stepgraph_run_start(_, run):
                self.edit(run.input["log"])

        return line(agent(), agent(observers=[Editing()]), agent(), schema=Log)


PLACES = [name for name in vars(Editor) if name.startswith(("a_", "an_", "the_"))]


def invoked(graph, given):
    graph.invoke(given, THREAD)


def awaited(graph, given):
    asyncio.run(graph.ainvoke(given, THREAD))


def stored_with_and_without_lulls(monkeypatch, build, call):
    histories = []
    for _ in range(2):
        graph = build().compile(saver := InMemorySaver())
        for given in ({"log": notes(70)}, {}, {}):
            call(graph, given)
        histories.append(history(saver))
        monkeypatch.setattr(Freezer, "note_intact", lambda *_: None)
    return histories


@pytest.mark.parametrize("call", [invoked, awaited])
@pytest.mark.parametrize("place", PLACES)
def test_an_edit_is_in_the_next_checkpoint(place, call, monkeypatch):
    stored, wanted = stored_with_and_without_lulls(monkeypatch, lambda: getattr(Editor(), place)(), call)
    assert stored == wanted
    assert stored[-1][0]["log"][0]["marks"]


def test_so_is_one_by_the_reader_of_a_stream(monkeypatch):
    def streamed(graph, given):
        for chunk in graph.stream(given, THREAD, stream_mode="values"):
            chunk["log"][0]["marks"].append(len(chunk["log"]))

    stored, wanted = stored_with_and_without_lulls(monkeypatch, lambda: line(agent(), agent(), schema=Log), streamed)
    assert stored == wanted
    assert stored[-1][0]["log"][0]["marks"]


@dataclass
class Mark:
    def __radd__(self, log):
        log[0]["marks"].append("marked")
        return log[:]


@pytest.mark.parametrize("given", [{"log": Mark()}, Command(update={"log": Mark()}, goto="n0")])
def test_so_is_one_by_a_method_of_the_input(given):
    class Adding(TypedDict):
        log: Annotated[list, operator.add]

    graph = line(lambda state: None, schema=Adding).compile(InMemorySaver())
    graph.invoke({"log": notes(70)}, THREAD)
    assert graph.invoke(given, THREAD)["log"][0]["marks"] == ["marked"]
    assert graph.get_state(THREAD).values["log"][0]["marks"] == ["marked"]


@pytest.mark.parametrize("many", [1, 50])
def test_so_is_the_id_that_add_messages_gives_to_a_subgraphs_message(many):
    messages = pytest.importorskip("langchain_core.messages")
    from stepgraph.graph import add_messages

    def reply(state):
        return {"log": [messages.AIMessage(TEXT * 20, id=None) for _ in range(many)]}

    class Chat(TypedDict):
        log: Annotated[list, add_messages]

    graph = line(agent(node=reply), schema=Chat).compile(InMemorySaver())
    ids = [message.id for message in graph.invoke({}, THREAD)["log"]]
    assert len({*ids} - {None}) == many
    assert [message.id for message in graph.get_state(THREAD).values["log"]] == ids


@pytest.mark.parametrize("call", [invoked, awaited])
def test_a_team_checks_its_conversation_once_after_each_node(call, monkeypatch):
    class Chat(TypedDict):
        log: list
        turns: Annotated[int, operator.add]

    def reply(state):
        return {"log": state["log"][:], "turns": 1}

    graph = line(agent(Chat, reply), agent(Chat, reply), schema=Chat).compile(InMemorySaver())
    call(graph, {"log": notes(64)})
    checks, holds = [], Shadow.holds
    monkeypatch.setattr(Shadow, "holds", lambda *args: checks.append(1) or holds(*args))
    call(graph, {})
    assert len(checks) == 4  # each node's result, and the state after it
