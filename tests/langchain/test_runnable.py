"""A compiled graph as a LangChain Runnable."""

import asyncio
import subprocess
import sys
from operator import itemgetter
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableLambda, RunnableParallel
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from pydantic import ValidationError

from stepgraph import Registry
from stepgraph.channels import DeltaChannel
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphRecursionError
from stepgraph.func import entrypoint
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Overwrite, TracePolicy, omit_payload

pytestmark = pytest.mark.filterwarnings("ignore:This API is in beta")


class Number(TypedDict):
    n: int


def builder(node=lambda state: {"n": state["n"] * 2}, **options):
    return StateGraph(Number).add_node("double", node, **options).add_edge(START, "double")


def events(graph, given, **options):
    async def collect():
        return [event async for event in graph.astream_events(given, **options)]

    return asyncio.run(collect())


def test_isinstance_agrees_even_for_a_graph_made_before_langchain_was_imported():
    program = """
import sys
from stepgraph.func import entrypoint
graph = entrypoint()(lambda n: n + 1)
assert graph.invoke(1) == 2 and not isinstance(graph, dict) and not hasattr(graph, "compile")
assert "langchain_core" not in sys.modules
from langchain_core.runnables import Runnable
assert isinstance(graph, Runnable)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_graph_has_every_public_member_of_a_runnable():
    graph = builder().compile()
    assert [name for name in dir(Runnable) if not name.startswith("_") and not hasattr(graph, name)] == []
    with pytest.raises(AttributeError, match="'invok'"):
        _ = graph.invok


def test_with_the_adapter_blocked_those_members_are_missing():
    graph = builder().compile(registry=Registry(blocked="langchain_core"))
    with pytest.raises(AttributeError, match="blocked"):
        graph.batch([])


def test_a_batch_keeps_its_order_and_its_threads():
    graph = builder().compile(InMemorySaver())
    threads = [{"configurable": {"thread_id": str(n)}} for n in range(3)]
    assert graph.batch([{"n": n} for n in range(3)], threads) == [{"n": 0}, {"n": 2}, {"n": 4}]
    assert asyncio.run(graph.abatch([{"n": 5}], threads[:1])) == [{"n": 10}]
    assert [graph.get_state(thread).values["n"] for thread in threads] == [10, 2, 4]


def test_graphs_and_entrypoints_pipe_on_either_side(invoke):
    graph, plus_one = builder().compile(), entrypoint()(lambda n: n + 1)
    assert invoke({"n": int} | graph | graph | itemgetter("n") | plus_one, "3") == 13
    assert invoke(RunnableLambda(int) | plus_one | RunnableParallel(next=plus_one), "1") == {"next": 3}


def test_a_chain_that_holds_a_graph_is_drawn_and_described():
    chain = RunnableLambda(lambda text: {"n": int(text)}, name="parse") | builder().compile()
    assert "parse --> double" in chain.get_graph().draw_mermaid()
    assert list(chain.get_output_jsonschema()["$defs"]["Number"]["properties"]) == ["n"]


def test_a_graph_in_the_middle_of_a_nodes_chain_is_found():
    inner = builder().compile()
    assert list(
        builder(RunnableLambda(lambda state: state) | inner | (lambda state: state)).compile().get_subgraphs()
    ) == [("double", inner)]


def test_retries_and_fallbacks_run_the_graph_again(invoke):
    faults = [OSError()] * 3

    def shaky(state):
        if faults:
            raise faults.pop()
        return {"n": -1}

    graph = builder(shaky).compile()
    assert invoke(graph.with_fallbacks([builder().compile()]), {"n": 2}) == {"n": 4}
    assert invoke(graph.with_retry(wait_exponential_jitter=False), {"n": 2}) == {"n": -1}


def test_a_bound_graph_keeps_its_own_methods():
    bound, thread = builder().compile(InMemorySaver()).bind(stream_mode="updates"), {"configurable": {"thread_id": "1"}}
    assert bound.invoke({"n": 1}, thread) == [{"double": {"n": 2}}]
    assert bound.get_state(thread).values == {"n": 2}


def test_graphs_and_entrypoints_serve_as_tools():
    @entrypoint()
    def shout(text: str) -> str:
        return text.upper()

    assert builder().compile().as_tool(name="double").invoke({"n": 4}) == {"n": 8}
    assert shout.as_tool().invoke("hey") == "HEY"


def test_the_input_schema_validates():
    with pytest.raises(ValidationError):
        builder().compile().input_schema.model_validate({"n": "many"})


def test_events_and_batches_keep_the_graphs_own_recursion_limit():
    loop = builder(lambda state: {"n": state["n"] + 1})
    loop.add_conditional_edges("double", lambda state: END if state["n"] == 40 else "double")
    graph = loop.compile().with_config(recursion_limit=50)
    assert [events(graph, {"n": 0})[-1]["data"]["output"]] == graph.batch([{"n": 0}]) == [{"n": 40}]
    with pytest.raises(GraphRecursionError):
        graph.batch([{"n": 0}], {"recursion_limit": 25})


@pytest.mark.parametrize("method", ["stream_events", "astream_events"])
def test_transformers_are_taken_but_v3_events_are_refused(method):
    graph = builder().compile(transformers=[object])
    assert graph.invoke({"n": 1}) == {"n": 2}
    with pytest.raises(NotImplementedError, match="not supported"):
        getattr(graph, method)({"n": 1}, version="v3")


def traced(graph, invoke):
    runs = RunCollectorCallbackHandler()
    assert invoke(graph, {"n": 1}, {"callbacks": [runs]}) == {"n": 2}
    return runs.traced_runs[0]


def test_a_trace_policy_shapes_only_its_nodes_own_run(invoke):
    policy = TracePolicy(process_inputs=omit_payload, process_outputs=lambda result: {"kind": type(result).__name__})
    run = traced(builder(lambda state: Command(update={"n": state["n"] * 2}), trace_policy=policy).compile(), invoke)
    assert (run.child_runs[0].inputs, run.child_runs[0].outputs) == ({}, {"kind": "Command"})
    assert (run.inputs, run.outputs) == ({"n": 1}, {"n": 2})


def test_a_trace_policy_that_fails_records_nothing_and_is_logged(invoke, caplog):
    run = traced(builder(trace_policy=TracePolicy(process_inputs=itemgetter("absent"))).compile(), invoke)
    assert (run.child_runs[0].inputs, run.child_runs[0].outputs) == ({}, {"n": 2})
    assert "trace policy of 'double'" in caplog.text


def test_a_trace_policy_of_another_type_is_refused():
    with pytest.raises(TypeError, match="TracePolicy"):
        builder(trace_policy=omit_payload)


@pytest.mark.parametrize("write", [[AIMessage("b")], [("ai", "b")], Overwrite([AIMessage("a"), AIMessage("b")])])
def test_messages_in_a_delta_channel_get_ids(write):
    def extend(current, writes):
        return [*current, *convert_to_messages([message for write in writes for message in write])]

    class Chat(TypedDict):
        messages: Annotated[list, DeltaChannel(extend)]

    graph = StateGraph(Chat).add_node("say", lambda state: {"messages": write}).add_edge(START, "say")
    graph, thread = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    messages = graph.invoke({"messages": [HumanMessage("a")]}, thread)["messages"]
    assert len({message.id for message in messages} - {None}) == 2
    assert graph.get_state(thread).values["messages"] == messages
