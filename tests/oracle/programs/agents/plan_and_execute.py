"""Plan, let a person edit the plan at a breakpoint, then work through it, replanning after a failure."""

import operator
from typing import Annotated, Literal

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy
from pydantic import BaseModel


class State(BaseModel):
    goal: str
    plan: list[str] = []
    done: Annotated[list[dict], operator.add] = []
    answer: str | None = None


def plan(state: State):
    return {"plan": [f"research {state.goal}", "book the hotel", "pack"]}


def replan(state: State):
    if not state.done[-1]["ok"]:
        return {"plan": ["book the hostel", *state.plan]}
    if not state.plan:
        return {"answer": "; ".join(step["step"] for step in state.done if step["ok"])}


def carry_on(state: State) -> Literal["execute", "__end__"]:
    return "__end__" if state.answer else "execute"


def main(caller):
    outages = [ConnectionError("the booking service is down")]

    def execute(state: State):
        step, *rest = state.plan
        if "book" in step and outages:
            raise outages.pop()
        return {"plan": rest, "done": [{"step": step, "ok": "hotel" not in step}]}

    builder = StateGraph(State).add_node(caller.node(plan)).add_node(caller.node(replan))
    builder.add_node(caller.node(execute), retry_policy=RetryPolicy(initial_interval=0.001, jitter=False))
    builder.add_edge(START, "plan").add_edge("plan", "execute").add_edge("execute", "replan")
    builder.add_conditional_edges("replan", caller.node(carry_on))
    graph = builder.compile(checkpointer=InMemorySaver(), interrupt_after=["plan"])

    config = {"configurable": {"thread_id": "1"}, "recursion_limit": 20}
    caller.run(graph, {"goal": "Lisbon"}, config)
    proposed = caller.call(graph, "get_state", config).values["plan"]
    caller.note("edited", caller.call(graph, "update_state", config, {"plan": proposed[:-1]}))
    caller.run(graph, None, config)
