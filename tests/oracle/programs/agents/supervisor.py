"""A supervisor hands work to two agents through tools that jump to a sibling in the parent graph."""

from typing import Annotated

from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, create_react_agent
from langgraph.types import Command

from oracle.programs.scripted import Scripted, calls


def handoff(agent):
    @tool(f"ask_{agent}", description=f"Pass the conversation to the {agent}.")
    def transfer(state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]) -> Command:
        receipt = ToolMessage(f"Passed to the {agent}.", tool_call_id=call_id)
        return Command(goto=agent, graph=Command.PARENT, update={"messages": [*state["messages"], receipt]})

    return transfer


@tool
def population(city: str) -> int:
    """How many people live in a city."""
    return 1000 * len(city)


@tool
def multiply(a: int, b: int) -> int:
    """The product of two numbers."""
    return a * b


def agent(name, tools, *replies):
    return create_react_agent(Scripted(replies=list(replies)), tools, prompt=f"You are the {name}.", name=name)


def main(caller):
    handoffs = [handoff("researcher"), handoff("analyst")]
    supervisor = agent("supervisor", handoffs, calls("ask_researcher"), calls("ask_analyst"), "It would be 8000.")
    builder = StateGraph(MessagesState)
    builder.add_node(supervisor, destinations=("researcher", "analyst", END))
    builder.add_node(agent("researcher", [population], calls("population", city="Oslo"), "Oslo has 4000."))
    builder.add_node(agent("analyst", [multiply], calls("multiply", a=4000, b=2), "Twice that is 8000."))
    builder.add_edge(START, "supervisor").add_edge("researcher", "supervisor").add_edge("analyst", "supervisor")
    graph = builder.compile(checkpointer=InMemorySaver())
    caller.hands_off = "supervisor"
    caller.run(graph, {"messages": [("user", "What if Oslo doubled?")]}, {"configurable": {"thread_id": "1"}})
