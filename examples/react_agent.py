"""A ReAct agent on plain dicts: the model calls tools until it can answer. Needs `pip install openai`.

    export OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_MODEL=my-model
    python examples/react_agent.py "What is 6 times 7?"

It talks to the OpenAI-compatible endpoint that you name, and has no default. Set OPENAI_API_KEY if
the endpoint wants one. scripted_server.py stands in for a model.
"""

import json
import operator
from typing import Annotated, Literal, TypedDict

from agent_support import converse, endpoint
from openai import OpenAI

from stepgraph.config import get_stream_writer
from stepgraph.graph import END, START, StateGraph


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    if not all(type(number) in (int, float) for number in (a, b)):
        raise TypeError("a and b must be numbers")
    return a * b


TOOLS = {"multiply": multiply}
NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}, "required": ["a", "b"]}
SCHEMAS = [
    {"type": "function", "function": {"name": "multiply", "description": multiply.__doc__, "parameters": NUMBERS}}
]


class State(TypedDict):
    messages: Annotated[list[dict], operator.add]


def model(state: State) -> State:
    """Ask for the next message, and pass its text to the custom stream as it arrives."""
    where, write = endpoint(), get_stream_writer()
    text, calls = [], {}
    with OpenAI(base_url=where.url, api_key=where.key) as client:
        chunks = client.chat.completions.create(
            model=where.model, messages=state["messages"], tools=SCHEMAS, stream=True
        )
        for delta in (choice.delta for chunk in chunks for choice in chunk.choices):
            if delta.content:
                text.append(delta.content)
                write(delta.content)
            for piece in delta.tool_calls or ():
                empty = {"id": piece.id, "type": "function", "function": {"name": "", "arguments": ""}}
                function = calls.setdefault(piece.index, empty)["function"]
                if piece.function:
                    function["name"] += piece.function.name or ""
                    function["arguments"] += piece.function.arguments or ""
    message = {"role": "assistant", "content": "".join(text)}
    return {"messages": [message | {"tool_calls": list(calls.values())} if calls else message]}


def answer(name: str, arguments: str) -> str:
    """A tool's result. The model is told of its own mistakes, so that it can try again."""
    if name not in TOOLS:
        return f"Error: there is no tool {name!r}."
    try:
        return json.dumps(TOOLS[name](**json.loads(arguments)))
    except (TypeError, ValueError) as error:
        return f"Error: {error}"


def tools(state: State) -> State:
    calls = state["messages"][-1]["tool_calls"]
    return {
        "messages": [
            {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": answer(call["function"]["name"], call["function"]["arguments"]),
            }
            for call in calls
        ]
    }


def route(state: State) -> Literal["tools", "__end__"]:
    return "tools" if state["messages"][-1].get("tool_calls") else END


builder = StateGraph(State).add_node(model).add_node(tools)
builder.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tools", "model")
# Each round costs money, so a model that never stops calling tools is cut off early.
graph = builder.compile().with_config(recursion_limit=25)

if __name__ == "__main__":
    converse(lambda question: graph.stream({"messages": [question]}, stream_mode="custom"))
