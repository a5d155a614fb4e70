"""Programs as they are written for LangGraph, each with the moves that take one thread through it.

A thread is begun on LangGraph, imported after each number of moves in turn, and finished here.
"""

import asyncio
import operator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel, LastValue, Topic
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel

WORK = []
"""What has been done during the current move."""
BROKEN = set()
"""What fails during the current move."""
MOVES = {}


@dataclass
class ById:
    """Answers each question that is named here by its value.

    In one step this never follows a bare answer, which LangGraph would give to the next question too.
    """

    answers: dict


@dataclass
class Breaking:
    name: str
    move: Any


@dataclass
class Editing:
    values: Any
    as_node: str | None = None


def answer(value):
    return Command(resume=value)


def work(name):
    if name in BROKEN:
        raise RuntimeError(f"{name} broke")
    WORK.append(name)
    return name


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


def does(name):
    return lambda state: {"log": [work(name)]}


def asks(*questions):
    return lambda state: {"log": [work(f"{question}={interrupt(question)}") for question in questions][-1:]}


def chain(state=State, options=None, **nodes):
    builder = StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))
    return builder.compile(**options or {})


def side_by_side(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


# Pauses, failures and breakpoints

approval = chain(draft=does("draft"), review=asks("ok?"), send=does("send"))
MOVES["approval"] = [{"value": 1}, answer("yes"), {"value": 2}, answer("no")]

interview = chain(ask=asks("name?", "age?", "town?"))
MOVES["interview"] = [{}, ById({"name?": "Ada"}), ById({"age?": 36}), answer("London")]

siblings = side_by_side(
    a=asks("a?"), b=asks("b?", "b again?"), done=does("done"), quiet=lambda state: work("q") and None
)
siblings = siblings.add_node("last", does("last")).add_edge(["a", "b", "done"], "last").compile()
MOVES["siblings"] = [{}, ById({"b?": 1}), ById({"a?": 2}), ById({"b again?": 3})]

failing = chain(first=does("first"), ask=asks("go?"), last=does("last"))
MOVES["failing"] = [Breaking("first", {}), None, Breaking("go?=1", answer(1)), Breaking("last", None), None]

stopping = chain(options={"interrupt_before": ["b"], "interrupt_after": ["b"]}, a=does("a"), b=does("b"), c=does("c"))
MOVES["stopping"] = [{}, Editing({"value": "edited"}), None, Editing({"log": ["skipped"]}, "c"), None]

amended = chain(ask=asks("one?", "two?"), show=lambda state: {"log": [state["value"]]})
MOVES["amended"] = [{"value": 0}, Command(resume=1, update={"value": "new", "log": ["note"]}), answer(2)]


def _review(item):
    return {"log": [work(f"item {item} {interrupt(f'item {item}?') if item % 2 else 'passes'}")]}


sends = StateGraph(State).add_node("review", _review).add_node("total", does("total")).add_edge("review", "total")
sends = sends.add_conditional_edges(START, lambda state: [Send("review", item) for item in range(12)]).compile()
MOVES["sends"] = [{}, ById({"item 11?": "a", "item 3?": "b"}), ById({f"item {n}?": n for n in (1, 5, 7, 9)})]

routing = side_by_side(
    ask=asks("ask?"), route=lambda state: Command(update={"value": work("route")}, goto=["end", Send("review", 2)])
)
routing = routing.add_node("end", does("end")).add_node("review", _review).compile()
MOVES["routing"] = [{}, answer(1)]

joins = side_by_side(quick=does("quick"), slow=does("slow")).add_node("ask", asks("ask?")).add_edge("slow", "ask")
joins.add_node("both", does("both")).add_edge(["quick", "ask"], "both")
joins.add_node("late", asks("late?"), defer=True).add_edge("quick", "late")
joins = joins.add_node("later", asks("later?"), defer=True).add_edge(["quick", "late"], "later").compile()
MOVES["joins"] = [{}, answer(1), answer(2), answer(3), {}]

either = side_by_side(ask=asks("ask?")).add_node("z", does("z")).add_node("y", does("y")).add_node("x", does("x"))
either = either.add_edge("ask", "x").add_edge("ask", "y").add_edge("ask", "z")
either = either.add_node("end", asks("end?")).add_edge(["z", "x", "y"], "end").add_edge(START, "end").compile()
MOVES["either"] = [{}, ById({"end?": 1}), ById({"ask?": 2}), answer(3)]

handled = side_by_side(ask=asks("ask?"))
handled.add_node("risky", does("risky"), error_handler=does("handler")).add_edge(START, "risky")
handled = handled.compile()
MOVES["handled"] = [Breaking("risky", {}), answer(1)]


# Values


class Colour(Enum):
    RED = "red"


@dataclass
class Line:
    price: Decimal


class Order(BaseModel):
    colour: Colour
    placed: datetime


def _place(state):
    order = Order(colour=Colour.RED, placed=datetime(2026, 1, 2, tzinfo=UTC))
    return {"value": {"order": order, "lines": [Line(Decimal("1.10"))], "raw": b"\0", "tags": {"a"}, 7: None}}


def _confirm(state):
    assert type(state["value"]["order"]) is Order and type(state["value"]["lines"][0]) is Line
    return {"log": [interrupt(state["value"]["lines"][0])]}


objects = chain(place=_place, confirm=_confirm)
MOVES["objects"] = [{}, answer(Line(Decimal(2)))]


def _extend(current, writes):
    return [*current, *(item for write in writes for item in write)]


class Channels(TypedDict):
    log: Annotated[list, DeltaChannel(_extend)]
    news: Annotated[list, Topic(str, accumulate=True)]
    value: Any


deltas = chain(
    Channels,
    note=lambda state: {"log": Overwrite(["reset"]) if state["value"] == "reset" else ["note"], "news": "n"},
    ask=asks("one?", "two?"),
)
_ROUND = [answer(1), Command(resume=2, update={"log": ["aside"]})]
MOVES["deltas"] = [
    {"log": ["in"], "value": 0},
    *_ROUND[::-1],
    {"value": "reset"},
    *_ROUND,
    {"log": ["more"], "value": 0},
]

raw = Pregel(
    nodes={
        "double": NodeBuilder().subscribe_only("a").do(lambda a: work("double") and a * 2).write_to("b"),
        "ask": NodeBuilder().subscribe_only("b").do(lambda b: b + interrupt("add?")).write_to("c"),
    },
    channels={name: LastValue(int) for name in "abc"},
    input_channels=["a"],
    output_channels=["b", "c"],
)
MOVES["raw"] = [{"a": 2}, answer(1), {"a": 3}]


# Subgraphs

_inner = chain(before=does("inner before"), ask=asks("inner?", "inner again?"), after=does("inner after"))
nested = chain(first=does("first"), middle=chain(prepare=does("prepare"), inner=_inner), last=does("last"))
MOVES["nested"] = [{}, ById({"inner?": 1}), Breaking("inner after", answer(2)), None]

_item = chain(look=lambda state: work(f"look {state['value']}") and None, ask=lambda state: _review(state["value"]))
fanned = StateGraph(State).add_node("item", lambda state: {"log": _item.invoke(state)["log"]})
fanned = fanned.add_conditional_edges(START, lambda state: [Send("item", {"value": n}) for n in range(4)]).compile()
MOVES["fanned"] = [{}, ById({"item 3?": "x"}), answer("y")]


def _call_several(state):
    own = interrupt("own?")
    return {"log": [own, *(_item.invoke({"value": value})["log"] for value in (0, 1, 3)), interrupt("own again?")]}


several = chain(call=_call_several)
MOVES["several"] = [{}, answer(1), answer(2), answer(3), answer(4)]


def _build_and_call(state):
    builder = side_by_side(x=does("built x"), y=does("built y")).add_node("z", asks("built?")).add_edge("y", "z")
    return builder.add_node("w", does("built w")).add_edge(["x", "z"], "w").compile().invoke({})


built = chain(build=_build_and_call)
MOVES["built"] = [{}, answer(1)]

halting = chain(inner=chain(options={"interrupt_before": ["b"]}, a=does("a"), b=does("b")))
MOVES["halting"] = [{}, None]


class Diary(TypedDict):
    entries: Annotated[list, operator.add]


_diary = chain(
    Diary,
    {"checkpointer": True},
    open=lambda state: {"entries": [work("open")]},
    write=lambda state: {"entries": _item.invoke({"value": 1})["log"]},
)
remembering = chain(diary=lambda state: {"value": _diary.invoke({"entries": []})["entries"]}, ask=asks("more?"))
MOVES["remembering"] = [{}, answer("a"), answer(1), {}, answer("b"), answer(2)]


# The functional API


@task
def fetch(name):
    return work(f"fetch {name}")


@task(name="approve it")
def approve(name):
    return [fetch(f"for {name}").result(), interrupt(f"{name}?")]


@task
def nothing():
    work("nothing")


@task
def delegate(value):
    return _item.invoke({"value": value})["log"]


@entrypoint()
def workflow(names, *, previous=None):
    fetched = [future.result() for future in [fetch(name) for name in names]]
    results = [fetched, nothing().result(), interrupt("first?"), approve("x").result(), delegate(1).result()]
    return entrypoint.final(value=[previous, results, fetch("last").result()], save=len(names))


MOVES["workflow"] = [list("abcdefghijkl"), ById({"first?": 1}), answer(2), Breaking("fetch last", answer(3)), None]
MOVES["workflow"] += [["z"], answer(4), answer(5), answer(6)]


@entrypoint()
def local_tasks(value):
    @task
    def inside():
        return work("inside")

    return [inside().result(), task(name="named")(lambda: work("named"))().result(), interrupt("local?")]


MOVES["local_tasks"] = [1, answer(2)]

calling = StateGraph(State).add_node("call", lambda name: {"log": [approve(name).result()]})
calling.add_node("flow", lambda state: {"value": local_tasks.invoke(0)}).add_edge("call", "flow")
calling = calling.add_conditional_edges(START, lambda state: [Send("call", "p"), Send("call", "q")]).compile()
MOVES["calling"] = [{}, ById({"q?": 1}), ById({"p?": 2}), answer(3)]


@task
async def look_up(name):
    return work(f"look up {name}")


@entrypoint()
async def async_workflow(names):
    async def twice(name):
        return [await look_up(name), await look_up(name.upper())]

    async def confirm():
        return interrupt("async?")

    found = await asyncio.gather(*map(twice, names))
    return [found, await asyncio.wait_for(confirm(), 60), interrupt("again?"), await look_up("last")]


MOVES["async_workflow"] = [list("abc"), ById({"async?": 1}), answer(2)]


# Agents


class Scripted(BaseChatModel):
    """Calls the tools that the last person's message names, and then repeats what they gave."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        work("model")
        if messages[-1].type == "tool":
            reply = AIMessage(" / ".join(message.text for message in messages if message.type == "tool"))
        else:
            calls = [part.split(":") for part in messages[-1].text.split()]
            arguments = {
                "task": lambda text: {"description": f"pay:{text}", "subagent_type": "clerk"},
                "write_file": lambda text: {"file_path": f"/{text}", "content": text},
            }
            reply = AIMessage(
                "",
                tool_calls=[
                    {"name": name, "args": arguments.get(name, lambda to: {"to": to})(text), "id": f"{name}-{text}"}
                    for name, text in calls
                ],
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def says(text):
    return {"messages": [("user", text)]}


@tool
def greet(to: str):
    """Greet somebody."""
    return work(f"greet {to}")


@tool
def refund(to: str):
    """Refund somebody, if a person agrees."""
    return work(f"refund {to} {interrupt(f'refund {to}?')}")


react = create_react_agent(Scripted(), [greet, refund])
MOVES["react"] = [says("greet:a refund:b refund:c"), ById({"refund c?": 1}), answer(2), says("greet:d")]
one_node = create_react_agent(Scripted(), [greet, refund], version="v1")
MOVES["one_node"] = [says("greet:a refund:b"), ById({"refund b?": 1})]
async_react = create_react_agent(Scripted(), [greet, refund])
MOVES["async_react"] = MOVES["react"]
