"""A support desk with a day's worth of things to look into. It needs no model: a script plays the agent.

    python examples/support_desk.py    # writes support_desk.html

An agent in a subgraph calls tools side by side, a carrier's service fails once, a refund waits for a person, and the
thread is forked with an edit. The pictures of the trace page in the docs are of this thread.
"""

import json
import re
import time
from typing import Annotated, TypedDict

from stepgraph import reducer
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, RetryPolicy, Send, interrupt

ORDERS = {"A-17": {"item": "teapot", "price": 64}, "B-02": {"item": "kettle", "price": 120}}
outages = ["carrier.example did not answer"]


class Chat(TypedDict):
    messages: Annotated[list[dict], reducer("upsert")]


def find_order(order: str) -> dict:
    time.sleep(0.04)
    return ORDERS[order]


def track_parcel(order: str) -> dict:
    time.sleep(0.09)
    if outages:
        raise ConnectionError(outages.pop())
    return {"status": "delivered", "note": "box was dented"}


def refund(order: str) -> dict:
    approved = interrupt(f"Refund ${ORDERS[order]['price']} for order {order}?")
    return {"refunded": approved}


TOOLS = {tool.__name__: tool for tool in (find_order, track_parcel, refund)}


def model(state: Chat) -> Chat:
    """Stands in for a language model."""
    time.sleep(0.12)
    last, name = state["messages"][-1], f"m{len(state['messages'])}"
    if last["role"] == "tool":
        refunded = "refunded" in last["content"]
        text = "Done. The money is on its way." if refunded else "It was delivered, but the carrier noted a dented box."
        return {"messages": [{"id": name, "role": "assistant", "content": text}]}
    order = re.findall(r"[A-Z]-\d+", last["content"])[0]
    tools = ["refund"] if "refund" in last["content"] else ["find_order", "track_parcel"]
    calls = [{"id": f"{name}-{tool}", "name": tool, "args": {"order": order}} for tool in tools]
    return {"messages": [{"id": name, "role": "assistant", "content": "", "tool_calls": calls}]}


def tool(call: dict) -> Chat:
    result = json.dumps(TOOLS[call["name"]](**call["args"]))
    return {"messages": [{"id": call["id"], "role": "tool", "tool_call_id": call["id"], "content": result}]}


def next_calls(state: Chat) -> list[Send] | str:
    return [Send("tool", call) for call in state["messages"][-1].get("tool_calls", ())] or END


def triage(state: Chat) -> None:
    time.sleep(0.02)


agent = StateGraph(Chat).add_node(model).add_node(tool, retry_policy=RetryPolicy(initial_interval=0.1, jitter=False))
agent.add_edge(START, "model").add_conditional_edges("model", next_calls, ["tool", END]).add_edge("tool", "model")
builder = StateGraph(Chat).add_node(triage).add_node("agent", agent.compile())
builder.add_edge(START, "triage").add_edge("triage", "agent")
graph = builder.compile(InMemorySaver(), name="support desk")
thread = {"configurable": {"thread_id": "ticket-481"}}


def play() -> None:
    """Two turns and an approval. Then the second turn again, for another order, which is left waiting."""
    graph.invoke({"messages": [{"id": "u1", "role": "user", "content": "Where is my order A-17?"}]}, thread)
    graph.invoke({"messages": [{"id": "u2", "role": "user", "content": "It is cracked. Please refund A-17."}]}, thread)
    before_the_agent = graph.get_state(thread).config
    graph.invoke(Command(resume=True), thread)
    edit = {"messages": [{"id": "u2", "role": "user", "content": "It is cracked. Please refund B-02."}]}
    graph.invoke(None, graph.update_state(before_the_agent, edit, as_node="triage"))


if __name__ == "__main__":
    play()
    graph.trace(thread).save("support_desk.html")
    print("Wrote support_desk.html")
