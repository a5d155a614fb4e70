"""Threads for the page to show."""

import json
import operator
import zlib
from base64 import b64decode
from contextlib import suppress
from typing import Annotated, Any, TypedDict

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, interrupt

CONFIG = {"configurable": {"thread_id": "t"}}
MARKUP = "</script><!--<img src=x onerror=\"document.title='markup'\">&amp; $data"


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


def having(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node or (lambda state, name=name: {"log": [name]}))
    return builder


def ran(builder, config=CONFIG):
    graph = builder.compile(InMemorySaver())
    with suppress(ValueError):
        graph.invoke({"log": ["input"]}, config)
    return graph


def stalled():
    builder = having(left=None, right=None, tidy=None, merge=None).add_edge("left", "tidy")
    return ran(builder.add_conditional_edges(START, lambda s: "left").add_edge(["left", "right"], "merge"))


def eventful():
    """A pause that was answered, then a failure, then a fork."""
    builder = having(first=None, ask=lambda state: {"value": interrupt("Go on?")}, send=lambda state: int("x"))
    graph = ran(builder.add_edge(START, "first").add_edge("first", "ask").add_edge("ask", "send"))
    with suppress(ValueError):
        graph.invoke(Command(resume="yes"), CONFIG)
    graph.update_state(list(graph.get_state_history(CONFIG))[1].config, {"value": 2})
    return graph


class Chat(TypedDict):
    messages: Annotated[list, operator.add]


def agent(fill=lambda: ""):
    """Looks each question up with a tool, in the format of OpenAI's API."""

    def model(state):
        last = state["messages"][-1]
        if last["role"] == "tool":
            return {"messages": [{"role": "assistant", "content": f"It is {last['content']}"}]}
        function = {"name": "look_up", "arguments": json.dumps({"city": last["content"]})}
        return {"messages": [{"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": function}]}]}

    def tools(state):
        city = json.loads(state["messages"][-1]["tool_calls"][0]["function"]["arguments"])["city"]
        return {"messages": [{"role": "tool", "tool_call_id": "c", "content": f"sunny in {city}{fill()}"}]}

    builder = StateGraph(Chat).add_node(model).add_node(tools).add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", lambda s: "tools" if "tool_calls" in s["messages"][-1] else END)


def chat(turns, *, keeps=slice(None), fill=lambda: ""):
    """The agent inside a parent graph, which ``keeps`` some of each turn's new messages."""
    inner = agent(fill).compile()

    def call(state):
        return {"messages": inner.invoke(state)["messages"][len(state["messages"]) :][keeps]}

    graph = StateGraph(Chat).add_node("agent", call).add_edge(START, "agent").compile(InMemorySaver())
    for turn in range(1, turns + 1):
        graph.invoke({"messages": [{"role": "user", "content": f"Town {turn}!"}]}, CONFIG)
    return graph


def traced(graph, config):
    """The data in the page."""
    data = json.loads(graph.trace(config).partition('type="application/json">')[2].partition("</script>")[0])
    return json.loads(zlib.decompress(b64decode(data))) if isinstance(data, str) else data
