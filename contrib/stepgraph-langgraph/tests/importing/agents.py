"""Programs that import LangGraph through libraries, and so cannot be ported."""

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from programs import Scripted, answer, greet, refund, says, work

MOVES = {}
APPROVE = answer({"decisions": [{"type": "approve"}]})


@tool
def pay(to: str):
    """Pay somebody."""
    return work(f"pay {to}")


agent = create_agent(Scripted(), [greet, pay, refund], middleware=[HumanInTheLoopMiddleware({"pay": True})])
MOVES["agent"] = [says("greet:a pay:b"), APPROVE, says("greet:c refund:d"), answer(1)]

clerk = {
    "name": "clerk",
    "description": "Pays.",
    "system_prompt": "Pay.",
    "tools": [pay],
    "interrupt_on": {"pay": True},
}
deep = create_deep_agent(Scripted(), [greet], subagents=[clerk])
MOVES["deep"] = [says("write_file:notes"), says("task:b greet:c"), APPROVE, says("write_file:more")]
