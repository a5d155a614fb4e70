import threading
from typing import TypedDict

import pytest

from kernel.graphs import PATIENCE, both, raising, returning, wire
from stepgraph.config import get_stream_writer
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, Send


@both
def test_values_has_the_input_and_each_step_that_wrote_a_key(run):
    graph = wire("^>a>quiet>b", quiet=returning(None)).compile()
    assert [chunk["log"] for chunk in run.stream(graph, {"value": 1}, stream_mode="values")] == [[], ["a"], ["a", "b"]]


@both
@pytest.mark.parametrize(
    ("result", "shown"),
    [
        (None, None),
        ({}, None),
        (Command(update={"value": 1}), {"value": 1}),
        ([Command(update={"log": [1]}), Command(update={"log": [2]})], [{"log": [1]}, {"log": [2]}]),
    ],
)
def test_updates_is_the_default_and_shows_what_each_node_returned(run, result, shown):
    assert run.stream(wire("^>a", a=returning(result)).compile(), {}) == [{"a": shown}]


@both
def test_the_shapes_of_several_modes_and_of_version_two(run):
    graph = wire("^>a", a=run.node(lambda _, writer: writer("hi"))).compile()
    assert run.stream(graph, {}, stream_mode=["updates", "custom"]) == [("custom", "hi"), ("updates", {"a": None})]
    assert run.stream(graph, {}, stream_mode=["custom"]) == [("custom", "hi")]
    assert run.stream(graph, {}, stream_mode="custom", subgraphs=True) == [((), "hi")]
    assert run.stream(graph, {}, stream_mode="custom", version="v2") == [{"type": "custom", "ns": (), "data": "hi"}]
    assert run.invoke(graph, {}, stream_mode="custom") == ["hi"]
    assert run.invoke(graph, {"value": 1}) == {"value": 1, "log": []}


@both
def test_tasks_and_debug_pair_each_start_with_its_result(run):
    graph = wire("^>a b", a=returning(Command(update={"value": 2}, goto=Send("b", "sent")))).compile()
    events = run.stream(graph, {"value": 1}, stream_mode="debug")
    assert [(event["step"], event["type"]) for event in events] == [
        (n, t) for n in (1, 2) for t in ("task", "task_result")
    ]
    start, end, sent, _ = run.stream(graph, {"value": 1}, stream_mode="tasks")
    assert start == {"id": end["id"], "name": "a", "input": {"value": 1, "log": []}, "triggers": ("branch:to:a",)}
    assert end == {"id": start["id"], "name": "a", "error": None, "result": {"value": 2}, "interrupts": []}
    assert (sent["input"], sent["triggers"]) == ("sent", ("__pregel_push",)) and sent["id"] != start["id"]


@both
@pytest.mark.parametrize("executor", ["threads", "inline"])
@pytest.mark.parametrize("place", ["alone", "beside", "subgraph", "router"])
def test_a_custom_chunk_arrives_while_its_node_still_runs(run, place, executor):
    read = threading.Event()

    def talk(state):
        get_stream_writer()("working")
        assert read.wait(PATIENCE)
        return []

    builder = {
        "alone": wire("^>a", a=talk),
        "beside": wire("^>a ^>b", a=talk),
        "subgraph": wire("^>sub", sub=wire("^>a", a=talk).compile()),
        "router": wire("^>a").add_conditional_edges("a", talk),
    }[place]
    graph = builder.compile(executor=executor)
    assert (
        len(run.stream(graph, {}, stream_mode="custom", subgraphs=place == "subgraph", each=lambda _: read.set())) == 1
    )


@both
def test_no_chunk_of_many_writers_is_lost_or_out_of_its_order(run):
    def talk(who, writer):
        for number in range(200):
            writer((who, number))

    graph = wire("^>a", a=returning([Send("talk", who) for who in range(8)]), talk=talk).compile()
    chunks = run.stream(graph, {}, stream_mode="custom")
    assert sorted(chunks, key=lambda chunk: chunk[0]) == [(who, number) for who in range(8) for number in range(200)]


@both
def test_chunks_from_before_a_failure_come_before_its_error(run):
    def fail(state, writer):
        writer("last words")
        raise KeyError("boom")

    seen = []
    with pytest.raises(KeyError):
        run.stream(wire("^>a", a=run.node(fail)).compile(), {}, stream_mode=["custom", "tasks"], each=seen.append)
    assert [mode for mode, _ in seen] == ["tasks", "custom", "tasks"]
    assert isinstance(seen[-1][1]["error"], KeyError)


def test_a_stream_runs_only_as_far_as_it_is_read():
    ran = []
    chunks = wire("^>a>b", a=ran.append, b=raising(AssertionError())).compile().stream({})
    assert ran == []
    assert next(chunks) == {"a": None} and len(ran) == 1
    chunks.close()


@both
def test_output_keys_choose_what_is_shown(run):
    graph = wire("^>a>b", b=returning({"value": 2})).compile()
    assert run.stream(graph, {"value": 1}, stream_mode="values", output_keys="value") == [1, 2]
    assert run.stream(graph, {"value": 1}, output_keys=["log"]) == [{"a": {"log": ["a"]}}, {"b": None}]


@both
def test_streams_show_the_whole_state_whatever_the_output_schema(run):
    builder = StateGraph(TypedDict("Whole", {"x": int, "y": int}), output_schema=TypedDict("Output", {"y": int}))
    graph = builder.add_node("a", returning({"x": 1, "y": 2})).add_edge(START, "a").compile()
    assert (run.stream(graph, {}), run.invoke(graph, {})) == ([{"a": {"x": 1, "y": 2}}], {"y": 2})


@both
def test_print_mode_prints_without_changing_the_result(run, capsys):
    assert run.invoke(wire("^>a").compile(), {}, print_mode="updates") == {"log": ["a"]}
    assert capsys.readouterr().out == "[updates] {'a': {'log': ['a']}}\n"


@both
def test_an_unknown_mode_or_version_is_refused(run):
    with pytest.raises(ValueError, match="Did you mean 'values'"):
        run.stream(wire("^>a").compile(), {}, stream_mode="value")
    with pytest.raises(ValueError, match="'v1' or 'v2'"):
        run.stream(wire("^>a").compile(), {}, version="v3")
