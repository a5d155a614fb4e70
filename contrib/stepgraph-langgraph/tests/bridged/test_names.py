"""What LangGraph's modules hold while stepgraph stands in for it."""

import importlib
import pkgutil
import sys
from contextvars import Context

import pytest
from bridged_support import call, said
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph._internal._config import ensure_config, merge_configs, patch_config, patch_configurable
from langgraph._internal._runnable import RunnableCallable
from langgraph.config import get_config, get_store, get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.runtime import Runtime, get_runtime
from langgraph.store.memory import InMemoryStore
from stepgraph_langgraph._table import ADDED, SHARED
from typing_extensions import TypedDict

import stepgraph


class State(TypedDict):
    seen: list


def single(node, **options):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(**options)


@pytest.mark.ours
def test_each_class_is_one_object_under_both_names():
    paths = [module.name.partition(".")[2] for module in pkgutil.walk_packages(stepgraph.__path__, "stepgraph.")]
    shared = [path for path in paths if path.split(".")[0] in SHARED and "._" not in path]
    assert {"store.sqlite", "store.postgres", "cache.sqlite", "cache.redis"} <= set(shared)
    for path in shared:
        ours, theirs = (importlib.import_module(f"{package}.{path}") for package in ("stepgraph", "langgraph"))
        assert set(getattr(ours, "__all__", ())) <= set(theirs.__all__)
        if "postgres" not in path and "redis" not in path:  # those need packages of their own
            classes = [name for name in getattr(ours, "__all__", ()) if isinstance(getattr(ours, name), type)]
            assert all(getattr(theirs, name) is getattr(ours, name) for name in classes)


@pytest.mark.parametrize("path", ADDED)
def test_each_added_name_can_be_imported(path):
    module = importlib.import_module(f"langgraph.{path}")
    assert [name for names in ADDED[path].values() for name in names.split() if not hasattr(module, name)] == []


@pytest.mark.ours
@pytest.mark.parametrize(
    "statement",
    [
        "from langgraph.graph import MessageGraph",
        "from langgraph.types import PregelExecutableTask",
        "import langgraph.pregel._loop",
        "from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer",
        "from langgraph import testing",
    ],
)
def test_importing_what_we_lack_says_so(statement):
    with pytest.raises(ImportError, match="stepgraph, which stands in for LangGraph in this process, does not have"):
        exec(statement)


@pytest.mark.ours
def test_no_module_of_langgraph_is_loaded_and_the_sdk_is_left_alone():
    import langgraph.types
    import langgraph_sdk

    assert not hasattr(langgraph.types, "PregelExecutableTask")
    assert {module.__spec__.origin for name, module in sys.modules.items() if name.startswith("langgraph.")} == {
        "stepgraph"
    }
    assert langgraph_sdk.__file__.endswith("__init__.py")


@pytest.mark.ours
def test_a_remote_graph_is_refused():
    from langgraph.pregel.remote import RemoteGraph

    with pytest.raises(NotImplementedError, match="RemoteGraph is not supported"):
        RemoteGraph("agent", url="http://127.0.0.1:1")


def test_the_ambient_config_serves_outside_a_node():
    def elsewhere():
        var_child_runnable_config.set({"configurable": {"user": "ada", "__pregel_runtime": Runtime(store=store)}})
        return get_config()["configurable"]["user"], get_store(), get_runtime().store, get_stream_writer()("dropped")

    store = InMemoryStore()
    assert Context().run(elsewhere) == ("ada", store, store, None)
    with pytest.raises(RuntimeError):
        get_config()


def test_a_runnable_in_a_node_sees_its_own_config_and_the_nodes_store(thread):
    inner = RunnableLambda(lambda given: [get_config()["metadata"]["who"], get_store()])
    store = InMemoryStore()
    graph = single(lambda state: {"seen": inner.invoke(1, {"metadata": {"who": "inner"}})}, store=store)
    assert thread.call(graph, {"seen": []})["seen"] == ["inner", store]


def test_a_tool_node_outside_a_graph_takes_its_runtime_from_the_config(thread):
    def whose(runtime: ToolRuntime) -> str:
        """Say whose."""
        return runtime.context

    config = {"configurable": {"__pregel_runtime": Runtime(context="ada")}}
    assert said(thread.call(ToolNode([whose]), {"messages": [call("whose")]}, config)) == ["ada"]


def test_configs_are_combined():
    assert merge_configs({"tags": ["a"], "recursion_limit": 3}, None, {"tags": ["b"]})["tags"] == ["a", "b"]
    assert ensure_config({"recursion_limit": 3}, {"tags": ["b"]})["recursion_limit"] == 3
    assert ensure_config()["recursion_limit"] == 10_007
    assert patch_configurable({"configurable": {"a": 1}}, {"b": 2}) == {"configurable": {"a": 1, "b": 2}}
    assert patch_config({"tags": ["a"]}, max_concurrency=2)["max_concurrency"] == 2


def test_a_runnable_callable_fills_in_what_a_node_may_take(thread):
    def node(state, config, runtime, store, extra):
        return {"seen": [config["metadata"]["langgraph_node"], runtime.context, store, extra]}

    store = InMemoryStore()
    graph = single(RunnableCallable(node, extra=1), store=store)
    assert thread.call(graph, {"seen": []}, context="here")["seen"] == ["node", "here", store, 1]


def test_a_runnable_callable_traces_recurses_and_spreads(thread):
    async def later(n):
        return RunnableLambda(lambda n: n + 1, name="inner")

    runs = RunCollectorCallbackHandler()
    outer = RunnableCallable(lambda n: RunnableLambda(lambda n: n + 1, name="inner"), later, name="outer", tags=["x"])
    assert thread.call(outer, 1, {"callbacks": [runs]}) == 2
    assert (runs.traced_runs[0].name, runs.traced_runs[0].tags) == ("outer", ["x"])
    assert thread.call(RunnableCallable(lambda a, b: a + b, explode_args=True), ((1,), {"b": 2})) == 3
    with pytest.raises(TypeError, match="synchronous"):
        RunnableCallable(None, later).invoke(1)
    with pytest.raises(ValueError, match="store"):
        RunnableCallable(lambda given, store: store).invoke(1)
