"""Adapters, by which another framework enters a run."""

import copy
import subprocess
import sys
import types
from contextvars import ContextVar

import pytest

from registry.distributions import install
from run.support import Elsewhere, Log, line
from stepgraph import Registry, hookimpl
from stepgraph.adapters import BaseAdapter
from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.config import get_config, strand
from stepgraph.errors import InvalidUpdateError, PluginError, StepgraphWarning
from stepgraph.func import task
from stepgraph.graph import START, StateGraph
from stepgraph.types import CachePolicy, Command, RetryPolicy, interrupt

THREAD = {"configurable": {"thread_id": "1"}}


class Handles(BaseAdapter):
    spare_keys = ("extra",)

    def configurable(self, task):
        return {"__handle": task}


def offering(adapter=Handles, name="sys", **options):
    class Plugin:
        @hookimpl
        def stepgraph_adapters(self):
            return {name: adapter}

    return Registry([Plugin()], **options)


def handle():
    return get_config()["configurable"].get("__handle")


def test_an_adapter_acts_once_its_framework_is_imported(monkeypatch):
    graph = line(lambda state: {"log": [handle() is not None]}).compile(registry=offering(name="framework"))
    assert graph.invoke({}) == {"log": [False]}
    monkeypatch.setitem(sys.modules, "framework", types.ModuleType("framework"))
    assert graph.invoke({}) == {"log": [True]}


def test_an_installed_adapter_waits_to_be_turned_on(tmp_path):
    source = """
from stepgraph import hookimpl
from stepgraph.adapters import BaseAdapter

class Marks(BaseAdapter):
    def configurable(self, task):
        return {"__mark": True}

@hookimpl
def stepgraph_adapters():
    return {"sys": Marks}
"""
    install(tmp_path, "marks", {"adapters": ["sys"]}, source)
    program = """
from stepgraph.adapters import use_adapter
from stepgraph.func import entrypoint
graph = entrypoint()(lambda given, config: "__mark" in config["configurable"])
assert not graph.invoke(1)
use_adapter("sys")
assert graph.invoke(1)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_blocked_adapter_does_nothing():
    graph = line(lambda state: {"log": [handle()]}).compile(registry=offering(blocked="sys"))
    assert graph.invoke({}) == {"log": [None]}


def test_it_hears_of_the_runs_that_it_adopts_and_gives_their_config(call):
    heard = []

    class Choosy(BaseAdapter):
        def adopt(self, config, stream_modes, nested):
            return {**config, "metadata": {"by": "adapter"}} if config.get("tags") else None

        def stepgraph_task_end(self, task):
            heard.append(task.result)

    graph = line(lambda state: {"log": [get_config()["metadata"].get("by")]}).compile(registry=offering(Choosy))
    assert (call(graph, {}), heard) == ({"log": [None]}, [])
    assert call(graph, {}, {"tags": ["watch"]}) == heard[-1] == {"log": ["adapter"]}


def test_its_variable_holds_each_nodes_config_whether_or_not_it_observes(call):
    heard = []

    class Ambient(BaseAdapter):
        config_variable = ContextVar("ambient")

        def adopt(self, config, stream_modes, nested):
            return config

        def observes(self, config, stream_modes):
            return bool(config.get("tags"))

        def stepgraph_run_end(self):
            heard.append(1)

    def node(state, config):
        return {"log": [Ambient.config_variable.get() is config]}

    graph = line(node, node).compile(registry=offering(Ambient))
    assert (call(graph, {}), heard) == ({"log": [True, True]}, [])
    assert (call(graph, {}, {"tags": ["watch"]}), heard) == ({"log": [True, True]}, [1])
    assert Ambient.config_variable.get(None) is None


def test_a_handle_reads_the_state_with_or_without_its_own_writes(call):
    def node(state):
        own = copy.deepcopy(get_config())["configurable"]["__handle"]
        own.write([("log", ["aside"])])
        return {"log": [own.read(["log", "absent"]), own.read(["log"], fresh=True), own.runtime.context]}

    result = call(line(node).compile(registry=offering()), {"log": ["given"]}, context="here")
    assert result["log"] == ["given", "aside", {"log": ["given"]}, {"log": ["given", "aside"]}, "here"]


def test_the_writes_of_a_failed_attempt_are_dropped(call):
    def node(state, runtime):
        handle().write([("log", [runtime.execution_info.node_attempt])])
        if runtime.execution_info.node_attempt == 1:
            raise ConnectionError

    graph = line(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False)).compile(registry=offering())
    assert call(graph, {}) == {"log": [2]}


def test_a_cache_hit_does_not_lose_a_handles_writes():
    builder = line(lambda state: handle().write([("log", ["aside"])]), cache_policy=CachePolicy())
    graph = builder.compile(cache=InMemoryCache(), registry=offering())
    assert graph.invoke({}) == graph.invoke({}) == {"log": ["aside"]}


def test_a_kept_part_does_not_lose_a_handles_writes():
    def node(state):
        with strand(0) as part:
            if part.result is None:
                handle().write([("log", ["aside"])])
                part.keep("done")
        return {"log": [interrupt("go on?")]}

    graph = line(node).compile(InMemorySaver(), registry=offering())
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": ["aside", "yes"]}


def test_writes_that_could_not_count_are_refused():
    kept = []
    line(lambda state: kept.append(handle())).compile(registry=offering()).invoke({})
    with pytest.raises(InvalidUpdateError, match="already finished"):
        kept[0].write([("log", [1])])
    inner = task(lambda: handle().write([("log", [1])]))
    with pytest.raises(InvalidUpdateError, match="@task"):
        line(lambda state: inner().result()).compile(registry=offering()).invoke({})
    with pytest.warns(StepgraphWarning, match="Did you mean 'log'"):
        line(lambda state: handle().write([("logs", [1])])).compile(registry=offering()).invoke({})


def test_its_entries_stay_with_the_caller():
    graph = line(lambda state: {"log": [handle()]}).compile(InMemorySaver(), executor=Elsewhere(), registry=offering())
    assert graph.invoke({}, THREAD) == {"log": [None]}


def test_its_spare_keys_are_dropped_in_silence():
    graph = line(lambda state: {"log": [1], "extra": 2}).compile(registry=offering(), strict=True)
    assert graph.invoke({"extra": 1}) == {"log": [1]}


def test_a_faulty_adapter_is_named():
    class Plain(BaseAdapter):
        def configurable(self, task):
            return {"handle": task}

    with pytest.raises(PluginError, match=r"Plain\.configurable gave the key 'handle'"):
        line(lambda state: handle()).compile(registry=offering(Plain)).invoke({})
    with pytest.raises(PluginError, match="must subclass"):
        line(lambda state: None).compile(registry=offering(dict)).invoke({})


def test_a_hand_off_may_carry_keys_that_only_the_subgraph_has():
    class Inner(Log):
        scratch: int

    hand_off = Command(graph=Command.PARENT, update={"log": ["up"], "scratch": 1})
    inner = StateGraph(Inner, output_schema=Log).add_node("leave", lambda state: hand_off).add_edge(START, "leave")
    assert StateGraph(Log).add_node("inner", inner.compile()).add_edge(START, "inner").compile().invoke({}) == {
        "log": ["up"]
    }
