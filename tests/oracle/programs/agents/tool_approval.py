"""A person rejects one tool call, and edits the next before it runs."""

from typing import Literal

from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from oracle.programs.scripted import Scripted, calls


@tool
def refund(order: str, amount: int) -> str:
    """Pay money back."""
    get_stream_writer()({"paying": amount})
    return f"Refunded {amount} for {order}."


def review(state: MessagesState) -> Command[Literal["agent", "tools"]]:
    request = state["messages"][-1]
    call = request.tool_calls[0]
    verdict = interrupt({"approve": call})
    if verdict["action"] == "reject":
        return Command(goto="agent", update={"messages": [ToolMessage(verdict["why"], tool_call_id=call["id"])]})
    edited = request.model_copy(update={"tool_calls": [{**call, "args": call["args"] | verdict["args"]}]})
    return Command(goto="tools", update={"messages": [edited]})


def main(caller):
    model = Scripted(replies=[calls("refund", order="A7", amount=n) for n in (900, 90)] + ["You will get 80 back."])

    def agent(state: MessagesState):
        return {"messages": [model.invoke(state["messages"])]}

    async def async_agent(state: MessagesState):
        return {"messages": [await model.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState)
    builder.add_node("agent", async_agent if caller.is_async else agent)
    builder.add_node(review)
    builder.add_node("tools", ToolNode([refund]))
    builder.add_edge(START, "agent")
    builder.add_conditional_edges("agent", tools_condition, {"tools": "review", END: END})
    builder.add_edge("tools", "agent")
    graph = builder.compile(checkpointer=InMemorySaver())

    config = {"configurable": {"thread_id": "1"}, "tags": ["support"], "metadata": {"customer": "c1"}}
    caller.run(graph, {"messages": [{"role": "user", "content": "Refund order A7."}]}, config)
    caller.run(graph, Command(resume={"action": "reject", "why": "Too much."}), config)
    caller.run(graph, Command(resume={"action": "edit", "args": {"amount": 80}}), config)
