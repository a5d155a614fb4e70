"""Mocks as nodes, a node called alone, floats as limits, and arguments that can have no effect."""

import asyncio
from unittest import mock

import pytest

from run.support import EMPTY, THREAD, line, logs
from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphRecursionError, StepgraphWarning
from stepgraph.graph import END
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import CachePolicy, Command

MOCKED = {"log": ["mocked"]}


def real(state, config=None):
    raise NotImplementedError


@pytest.mark.parametrize("make", [mock.Mock, mock.MagicMock, lambda **options: mock.create_autospec(real, **options)])
def test_a_mock_is_called_as_a_function(call, make):
    node, router = make(return_value=MOCKED), make(return_value=END)
    builder = line(node, cache_policy=CachePolicy()).add_conditional_edges("n0", router)
    graph = builder.compile(InMemorySaver(), cache=InMemoryCache(), interrupt_before=["n0"])
    call(graph, EMPTY, THREAD)
    assert graph.get_state(THREAD, subgraphs=True).next == ("n0",)
    assert call(graph, None, THREAD) == MOCKED
    assert (node.call_count, node.call_args.args, router.call_args.args) == (1, (EMPTY,), (MOCKED,))


def test_an_async_mock_is_awaited():
    node = mock.AsyncMock(return_value=MOCKED)
    assert asyncio.run(line(node).compile().ainvoke(EMPTY)) == MOCKED
    node.assert_awaited_once_with(EMPTY)


@pytest.mark.parametrize("make", [mock.MagicMock, mock.NonCallableMock])
def test_a_mock_with_invoke_set_up_is_called_through_that(call, make):
    node = make()
    node.invoke.return_value = MOCKED
    assert call(line(node).compile(), EMPTY) == MOCKED


@pytest.mark.parametrize("make", [mock.AsyncMock, mock.MagicMock])
def test_a_mock_with_ainvoke_set_up_is_called_through_that(make):
    node = make()
    node.ainvoke.return_value = MOCKED
    assert asyncio.run(line(node).compile().ainvoke(EMPTY)) == MOCKED


@pytest.mark.parametrize("result", [MOCKED, None, [], Command(goto="n1"), Command(graph=Command.PARENT)])
def test_a_node_called_alone_gives_what_it_returned(call, result):
    assert call(line(lambda state: result, real).compile().nodes["n0"], EMPTY) == result


def test_a_node_called_alone_gets_its_config_and_context(call):
    node = line(lambda state, config, runtime: [config["configurable"]["user"], runtime.context]).compile().nodes["n0"]
    assert call(node, EMPTY, {"configurable": {"user": "ann"}}, context="eu") == ["ann", "eu"]


def loop(steps):
    builder = line(logs(str)).add_conditional_edges("n0", lambda state: END if len(state["log"]) == steps else "n0")
    return builder.compile(InMemorySaver())


@pytest.mark.parametrize("limit", [20.0, 1e3, 1e30, float("inf")])
def test_a_limit_may_be_a_float(call, limit):
    assert len(call(loop(12), EMPTY, {**THREAD, "recursion_limit": limit, "max_concurrency": limit})["log"]) == 12


def test_a_float_limits_as_the_whole_number_does(call):
    graph = loop(12)
    with pytest.raises(GraphRecursionError, match="limit of 5 "):
        call(graph, EMPTY, {**THREAD, "recursion_limit": 5.0})
    assert len(list(graph.get_state_history(THREAD, limit=2.0))) == 2


@pytest.mark.parametrize("limit", [2.5, 0.0, float("nan"), "9"])
def test_a_limit_that_is_no_whole_number_is_refused(limit):
    with pytest.raises(ValueError, match="recursion_limit must be a whole number"):
        loop(1).invoke(EMPTY, {**THREAD, "recursion_limit": limit})


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_durability_warns_only_where_nothing_is_stored(call, durability):
    builder = line(logs(str))
    with pytest.warns(StepgraphWarning, match="no checkpointer") as caught:
        call(builder.compile(), EMPTY, durability=durability)
    assert len(caught) == 1
    call(builder.compile(InMemorySaver()), EMPTY, THREAD, durability=durability)


def test_asking_to_refresh_what_never_expires_warns():
    store = InMemoryStore()
    with pytest.warns(StepgraphWarning, match="never expire") as caught:
        store.get(("a",), "key", refresh_ttl=True)
    assert [warning.filename for warning in caught] == [__file__]
    assert store.search(("a",)) == store.search(("a",), refresh_ttl=False) == []
