import dataclasses
import functools
import operator
from typing import Annotated, TypedDict

import pydantic
import pytest

import stepgraph
from kernel.graphs import THREAD, State, both, wire
from stepgraph.config import get_config, get_store, get_stream_writer
from stepgraph.graph import END, START, StateGraph
from stepgraph.managed import IsLastStep, RemainingSteps
from stepgraph.runtime import Runtime, get_runtime
from stepgraph.store.memory import InMemoryStore


@dataclasses.dataclass
class Data:
    user: str


class Model(pydantic.BaseModel):
    user: str


class Typed(TypedDict):
    user: str


@both
@pytest.mark.parametrize("schema", [Data, Model, Typed])
def test_context_takes_its_schemas_type_and_reaches_routers_and_subgraphs(run, schema):
    seen = []

    def look(state, runtime: Runtime):
        seen.extend([runtime.context, get_runtime().context])
        return []

    builder = StateGraph(State, schema).add_node("sub", wire("^>a", a=run.node(look)).compile())
    graph = builder.add_edge(START, "sub").add_conditional_edges("sub", look).compile()
    run.invoke(graph, {}, context={"user": "ada"})
    assert seen == [schema(user="ada")] * 4


@both
def test_config_has_the_callers_values_and_the_tasks_place(run):
    builder = StateGraph(State).add_node(
        "a", run.node(lambda _, config: {"value": (config, get_config())}), metadata={"own": 1}
    )
    graph = builder.add_edge(START, "a").compile().with_config(tags=["graph"], configurable={"model": "old", "kept": 1})
    given = {"configurable": {"model": "new"}, "tags": ["call"], "metadata": {"user": "ada"}}
    config, same = run.invoke(graph, {}, given)["value"]
    assert config == same and config["tags"] == ["graph", "call"]
    assert config["configurable"].items() >= {"model": "new", "kept": 1}.items()
    place = {"langgraph_node": "a", "langgraph_step": 1, "langgraph_path": ("__pregel_pull", "a")}
    assert config["metadata"].items() >= {"user": "ada", "own": 1, **place}.items()


@both
def test_a_node_that_edits_its_config_affects_nobody_else(run):
    def edit(state, config):
        config["configurable"]["model"] = "edited"
        config["tags"].append("edited")

    given = {"configurable": {"model": "given"}, "tags": []}
    graph = wire("^>a>b", a=edit, b=lambda _, config: {"value": [config["configurable"]["model"], config["tags"]]})
    assert run.invoke(graph.compile(), {}, given)["value"] == ["given", []]
    assert given == {"configurable": {"model": "given"}, "tags": []}


@both
def test_the_store_and_execution_info(run):
    def node(state, *, store, runtime):
        info = runtime.execution_info
        return {"value": [store, runtime.store, get_store(), info.thread_id, info.node_attempt]}

    store = InMemoryStore()
    assert run.invoke(wire("^>a", a=run.node(node)).compile(store=store), {}, THREAD)["value"] == [store] * 3 + ["t", 1]


def test_parameters_are_found_on_any_callable_and_the_users_own_are_left_alone():
    def node(state, config, store: str = "mine", other=5):
        return {"log": [(config["metadata"]["langgraph_node"], store, other)]}

    class Node:
        def __call__(self, state, config):
            return node(state, config)

    @functools.wraps(node)
    def wrapped(*args, **options):
        return node(*args, **options)

    graph = wire(
        "^>a>b>c>d", a=Node(), b=Node().__call__, c=wrapped, d=functools.partial(node, store="bound")
    ).compile()
    assert graph.invoke({})["log"] == [("a", "mine", 5), ("b", "mine", 5), ("c", "mine", 5), ("d", "bound", 5)]


@pytest.mark.parametrize("getter", [get_config, get_store, get_stream_writer, get_runtime])
def test_getters_fail_clearly_outside_a_node_even_between_a_streams_chunks(getter):
    for _ in wire("^>a>b").compile().stream({}):
        with pytest.raises(RuntimeError, match="outside a running node"):
            getter()


@both
def test_managed_values_count_down_and_are_never_output(run):
    class Managed(TypedDict):
        log: Annotated[list, operator.add]
        left: RemainingSteps
        last: IsLastStep

    builder = wire("^>a", Managed, a=lambda state: {**state, "log": [(state["left"], state["last"])]})
    builder.add_conditional_edges("a", lambda state: END if state["last"] else "a")
    assert run.invoke(builder.compile(), {}, {"recursion_limit": 4}) == {"log": [(3, False), (2, False), (1, True)]}


@both
def test_private_state_is_its_nodes_alone_and_outlives_the_run(run):
    seen = []

    def count(state, runtime):
        seen.append(runtime.private)
        return {"__private__": (runtime.private or "") + "hush"}

    builder = wire("^>a>b", a=run.node(count), b=lambda state, runtime: {"log": [repr(state), runtime.private]})
    graph = builder.compile(stepgraph.checkpointer("memory"))
    shown = [
        run.stream(graph, {}, THREAD, stream_mode=["values", "updates", "debug"]),
        run.invoke(graph, {}, THREAD),
        list(graph.get_state_history(THREAD)),
    ]
    assert seen == [None, "hush"]
    assert "hush" not in repr(shown) and "__private__" not in repr(shown)
