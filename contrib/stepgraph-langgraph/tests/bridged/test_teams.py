"""langgraph-supervisor and langgraph-swarm."""

import pytest
from bridged_support import APPROVE, call, calls, double, model, said
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph_supervisor import create_supervisor
from langgraph_supervisor.handoff import create_forward_message_tool
from langgraph_swarm import add_active_agent_router, create_handoff_tool, create_swarm
from pydantic import BaseModel

REVIEW = HumanInTheLoopMiddleware({"double": True})


class Verdict(BaseModel):
    fine: bool


def test_a_supervisors_worker_pauses_and_reports_back(thread):
    sums = create_agent(model(call("double", n=4), "eight"), [double], middleware=[REVIEW], name="sums")
    team = create_supervisor(
        [sums], model=model(call("transfer_to_sums"), "over"), output_mode="full_history"
    ).compile()
    thread.send(team, "go")
    assert thread.state(team, subgraphs=True).tasks[0].state.next == ("HumanInTheLoopMiddleware.after_model",)
    result = thread.send(team, APPROVE)
    assert "8" in said(result, "tool")
    assert said(result)[-1] == "over"


@pytest.mark.ours
def test_a_supervisor_calls_two_workers_at_once(thread):
    workers = [create_react_agent(model(f"{name} here"), [], name=name) for name in ("left", "right")]
    llm = model(calls(("transfer_to_left", {}), ("transfer_to_right", {})), "over")
    team = create_supervisor(workers, model=llm, add_handoff_back_messages=False).compile()
    assert sorted(said(thread.send(team, "go"), "ai")) == ["left here", "over", "right here"]


def test_supervisors_nest_and_a_workflow_is_a_worker(thread):
    @entrypoint()
    def poet(state):
        return {"messages": [*state["messages"], model("a poem").invoke("write")]}

    poet.name = "poet"
    inner = create_supervisor([poet], model=model(call("transfer_to_poet"), "got a poem"), supervisor_name="editor")
    team = create_supervisor([inner.compile(name="arts")], model=model(call("transfer_to_arts"), "over")).compile()
    assert {"got a poem", "over"} <= set(said(thread.send(team, "go")))


def test_a_supervisor_keeps_its_tool_nodes_error_handling(thread):
    @tool
    def broken() -> str:
        """Break."""
        raise OSError

    tools = ToolNode([broken], handle_tool_errors="it broke")
    team = create_supervisor([create_agent(model(), name="idle")], model=model(call("broken"), "over"), tools=tools)
    assert said(thread.send(team.compile(), "go")) == ["go", "it broke", "over"]


def test_a_supervisor_forwards_a_workers_answer(thread):
    llm = model(call("transfer_to_poet"), call("forward_message", from_agent="poet"))
    team = create_supervisor(
        [create_agent(model("a poem"), name="poet")], model=llm, tools=[create_forward_message_tool()]
    )
    assert said(thread.send(team.compile(), "go"))[-1] == "a poem"


def test_a_supervisor_gives_a_structured_response(thread):
    class State(MessagesState):
        remaining_steps: int
        structured_response: Verdict

    llm = model("fine", call("Verdict", fine=True))
    team = create_supervisor(
        [create_agent(model(), name="idle")], model=llm, response_format=Verdict, state_schema=State
    )
    assert thread.send(team.compile(), "go")["structured_response"] == Verdict(fine=True)


def test_a_swarm_remembers_who_is_speaking_over_a_pause(thread):
    alice = create_agent(model(call("transfer_to_bob")), [create_handoff_tool(agent_name="bob")], name="alice")
    bob = create_agent(model(call("double", n=2), "four", "still bob"), [double], middleware=[REVIEW], name="bob")
    swarm = create_swarm([alice, bob], default_active_agent="alice").compile()
    assert ("alice", "bob") in [(edge.source, edge.target) for edge in swarm.get_graph().edges]
    assert thread.send(swarm, "go")["active_agent"] == "bob"
    thread.send(swarm, APPROVE)
    assert said(thread.send(swarm, "more"), "ai") == ["four", "still bob"]


def test_a_swarms_router_checks_the_schema():
    with pytest.raises(ValueError, match="active_agent"):
        add_active_agent_router(StateGraph(MessagesState), route_to=["a"], default_active_agent="a")
