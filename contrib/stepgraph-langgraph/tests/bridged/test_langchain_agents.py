"""LangChain's create_agent."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated

import pytest
from bridged_support import APPROVE, call, calls, double, model, said
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    TracePolicy,
    after_agent,
    before_model,
    dynamic_prompt,
    omit_payload,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.config import get_config, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel


class Trip(BaseModel):
    city: str
    days: int


def test_a_conversation_goes_on_over_turns(thread):
    agent = create_agent(model(calls(("double", {"n": 1}), ("double", {"n": 4})), "2 and 8", "welcome"), [double])
    thread.send(agent, "double these")
    assert said(thread.send(agent, "thanks")) == ["double these", "2", "8", "2 and 8", "thanks", "welcome"]


def test_tokens_updates_and_a_tools_own_chunks_are_streamed(thread):
    @tool
    def work() -> str:
        """Work."""
        get_stream_writer()("halfway")
        return "worked"

    agent = create_agent(model(call("work"), "all done"), [work])
    chunks = thread.stream(agent, "go", stream_mode=["messages", "updates", "custom"])
    assert [chunk[0].text for mode, chunk in chunks if mode == "messages" and chunk[0].text] == [
        "worked",
        "all ",
        "done",
    ]
    assert [list(chunk) for mode, chunk in chunks if mode == "updates"] == [["model"], ["tools"], ["model"]]
    assert ("custom", "halfway") in chunks


def test_parallel_tools_each_get_their_own_answer(thread):
    @tool
    def ask(topic: str) -> str:
        """Ask the user."""
        return f"{topic}={interrupt(topic)}"

    agent = create_agent(model(calls(("ask", {"topic": "a"}), ("ask", {"topic": "b"})), "noted"), [ask])
    questions = thread.send(agent, "go")["__interrupt__"]
    answers = {question.id: question.value.upper() for question in questions}
    assert said(thread.send(agent, Command(resume=answers))) == ["go", "a=A", "b=B", "noted"]


def test_a_structured_response_is_stored(thread):
    agent = create_agent(model(call("Trip", city="Oslo", days=3)), response_format=ToolStrategy(Trip))
    thread.send(agent, "plan")
    assert thread.state(agent).values["structured_response"] == Trip(city="Oslo", days=3)


def test_a_tool_reaches_its_surroundings(thread):
    @dataclass
    class Shop:
        name: str

    class Basket(AgentState):
        items: Annotated[list[str], operator.add]

    @tool
    def buy(item: str, runtime: ToolRuntime[Shop]) -> Command:
        """Buy."""
        runtime.store.put(
            (runtime.context.name,), get_config()["configurable"]["user"], {"had": runtime.state["items"]}
        )
        return Command(update={"items": [item], "messages": [ToolMessage("bought", tool_call_id=runtime.tool_call_id)]})

    greet = dynamic_prompt(lambda request: f"This is {request.runtime.context.name}.")
    llm, store = model(call("buy", item="tea"), "done"), InMemoryStore()
    agent = create_agent(llm, [buy], middleware=[greet], state_schema=Basket, context_schema=Shop, store=store)
    assert thread.send(agent, {"messages": "tea", "items": ["jam"]}, context=Shop("corner"))["items"] == ["jam", "tea"]
    assert store.get(("corner",), "ada").value == {"had": ["jam"]}
    assert llm.prompts[0][0].text == "This is corner."


def test_hooks_jump_and_add_messages(thread):
    @before_model(can_jump_to=["end"])
    def guard(state, runtime):
        return {"messages": [AIMessage("no")], "jump_to": "end"} if state["messages"][-1].text == "secret?" else None

    @after_agent
    def sign(state, runtime):
        return {"messages": [AIMessage("bye")]}

    agent = create_agent(model("hello"), middleware=[guard, sign])
    thread.send(agent, "secret?")
    assert said(thread.send(agent, "hi")) == ["secret?", "no", "bye", "hi", "hello", "bye"]


def test_an_agent_inside_a_tool_pauses_and_resumes(thread):
    review = HumanInTheLoopMiddleware({"double": True})
    inner = create_agent(model(call("double", n=5), "ten"), [double], middleware=[review])

    @tool
    def delegate(job: str) -> str:
        """Delegate."""
        return inner.invoke({"messages": job})["messages"][-1].text

    outer = create_agent(model(call("delegate", job="5"), "over"), [delegate])
    assert "__interrupt__" in thread.send(outer, "go")
    assert said(thread.send(outer, APPROVE)) == ["go", "ten", "over"]


def test_an_agent_is_a_node_of_a_graph(thread):
    agent = create_agent(model("inside"), name="helper")
    graph = StateGraph(MessagesState).add_node(agent).add_edge(START, "helper").compile()
    assert said(thread.send(graph, "hi")) == ["hi", "inside"]
    assert "helper:model" in graph.get_graph(xray=True).nodes


def test_a_middlewares_trace_policy_hides_its_input():
    class Quiet(AgentMiddleware):
        trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=lambda result: {"keys": list(result)})

        def before_model(self, state, runtime):
            return {"messages": [AIMessage("hint")]}

    runs = RunCollectorCallbackHandler()
    create_agent(model("ok"), middleware=[Quiet()]).invoke({"messages": "secret"}, {"callbacks": [runs]})
    nodes = {run.name: run for run in runs.traced_runs[0].child_runs}
    assert (nodes["Quiet.before_model"].inputs, nodes["Quiet.before_model"].outputs) == ({}, {"keys": ["messages"]})
    assert said(nodes["model"].inputs) == ["secret", "hint"]


@pytest.mark.ours
def test_events_of_a_long_run_keep_the_agents_own_recursion_limit():
    agent = create_agent(model(*(call("double", n=n) for n in range(15)), "done"), [double])

    async def last():
        return [event async for event in agent.astream_events({"messages": "go"})][-1]

    assert said(asyncio.run(last())["data"]["output"])[-1] == "done"
