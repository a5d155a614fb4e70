import threading
from typing import Annotated

import pytest

import stepgraph
from kernel.graphs import PATIENCE, State, both, raising, returning, wire
from stepgraph.errors import GraphRecursionError, InvalidUpdateError
from stepgraph.graph import END, START
from stepgraph.types import Command, Send


@both
def test_tasks_see_the_state_as_the_step_began(run):
    def look(state):
        return {"log": [state["value"]]}

    graph = wire("^>a>c ^>b", a=returning({"value": "new"}), b=look, c=look).compile(executor="inline")
    assert run.invoke(graph, {"value": "old"})["log"] == ["old", "new"]


@both
def test_writes_apply_by_name_then_sends_in_order_while_updates_stream_as_tasks_end(run):
    order = ["z", "second", "m", "first"]
    turns = {name: threading.Event() for name in order}
    turns["z"].set()

    def work(name):
        assert turns[name].wait(PATIENCE)
        return {"log": [name]}

    def next_turn(chunk):
        if chunk[0] == "updates":
            next((turn for turn in turns.values() if not turn.is_set()), turns["z"]).set()

    builder = wire("^>z ^>m", z=lambda _: work("z"), m=lambda _: work("m"), a=work)
    builder.add_conditional_edges(START, returning([Send("a", "first"), Send("a", "second")]))
    chunks = run.stream(builder.compile(), {}, stream_mode=["updates", "values"], each=next_turn)
    assert [next(iter(chunk.values()))["log"][0] for mode, chunk in chunks if mode == "updates"] == order
    assert chunks[-1] == ("values", {"log": ["m", "z", "first", "second"]})


@both
def test_writes_can_apply_in_the_order_that_nodes_were_added(run):
    assert run.invoke(wire("^>z ^>a ^>m").compile(write_order="registration"), {})["log"] == ["z", "a", "m"]


@both
def test_two_writes_to_a_plain_key_are_an_error_even_if_equal(run):
    graph = wire("^>a ^>b", a=returning({"value": 1}), b=returning({"value": 1})).compile()
    with pytest.raises(InvalidUpdateError, match=r"(?s)'value' got 2 writes.*reducer.*by 'a', 'b' at step 1"):
        run.invoke(graph, {})


@both
@pytest.mark.parametrize(
    ("edges", "defer", "log"),
    [
        ("^>a>z ^>b>c>z", (), "abczz"),
        ("^>a ^>b>c a,c>z", (), "abcz"),
        ("^>a>z ^>b>c>d", ("z",), "abcdz"),
        ("^>a ^>b>c>d a,b>z", ("z",), "abcdz"),
        ("^>a>z ^>b>z", (), "abz"),
        ("^>a>z ^>b a,b>z", (), "abz"),
        ("^>y>z ^>a>b", ("y", "z"), "abyz"),
    ],
)
def test_how_often_and_when_a_shared_successor_runs(run, edges, defer, log):
    assert "".join(run.invoke(wire(edges, defer=defer).compile(), {})["log"]) == log


@both
def test_a_deferred_node_waits_for_pending_sends(run):
    def work(depth):
        return Command(update={"log": [depth]}, goto=[Send("work", depth + 1)] if depth < 2 else [])

    graph = wire("^>a>z", defer=["z"], a=returning(Send("work", 1)), work=work).compile()
    assert run.invoke(graph, {})["log"] == [1, 2, "z"]


@both
def test_a_join_fills_again_on_each_turn_of_a_cycle(run):
    builder = wire("^>s>a s>b>c a,c>z")
    builder.add_conditional_edges("z", lambda state: "s" if state["log"].count("z") < 2 else END)
    assert "".join(run.invoke(builder.compile(), {})["log"]) == "sabcz" * 2


@both
def test_equal_sends_each_run_beside_the_nodes_own_trigger(run):
    graph = wire("^>a>w", a=returning([Send("w", 1), Send("w", 1)]), w=lambda given: {"log": [given]}).compile()
    assert run.invoke(graph, {})["log"] == [{"log": []}, 1, 1]


@both
def test_steps_count_from_minus_one_and_go_on_across_runs(run):
    def step(state, config):
        return {"log": [config["metadata"]["langgraph_step"]]}

    graph = wire("^>a>b", a=step, b=step).compile(stepgraph.checkpointer("memory"))
    config = {"configurable": {"thread_id": "t"}, "recursion_limit": 3}
    run.invoke(graph, {}, config)
    assert run.invoke(graph, {}, config)["log"] == [1, 2, 5, 6]
    assert [state.metadata["step"] for state in graph.get_state_history(config)] == list(range(6, -2, -1))


@both
def test_three_nodes_in_a_row_need_a_limit_of_four(run):
    graph = wire("^>a>b>c").compile()
    assert run.invoke(graph, {}, {"recursion_limit": 4})["log"] == ["a", "b", "c"]
    with pytest.raises(GraphRecursionError, match="limit of 3"):
        run.invoke(graph, {}, {"recursion_limit": 3})


@both
def test_an_endless_cycle_is_named_at_the_default_limit(run):
    idle = run.node(returning(None))
    with pytest.raises(GraphRecursionError, match=r"limit of 10007.*cycle (a -> b -> a|b -> a -> b)"):
        run.invoke(wire("^>a>b>a", a=idle, b=idle).compile(), {})


@pytest.mark.parametrize("limit", [0, -1, "5", 2.5])
def test_a_limit_that_is_no_count_is_refused(limit):
    with pytest.raises(ValueError, match="recursion_limit"):
        wire("^>a").compile().invoke({}, {"recursion_limit": limit})


@both
@pytest.mark.parametrize("place", ["node", "router", "reducer"])
def test_a_failed_step_applies_nothing_and_raises_the_original_error(run, place):
    error, seen = LookupError("boom"), []

    class Failing(State):
        total: Annotated[int | None, raising(error)]

    failing = {"node": raising(error), "router": returning({"log": ["b"]}), "reducer": returning({"total": 2})}
    builder = wire("^>s>a s>b>z", Failing, a=returning({"value": "lost"}), b=run.node(failing[place]))
    if place == "router":
        builder.add_conditional_edges("b", run.node(raising(error)))
    graph, config = builder.compile(stepgraph.checkpointer("memory")), {"configurable": {"thread_id": "t"}}
    with pytest.raises(LookupError) as caught:
        run.stream(graph, {"value": "kept", "total": 1}, config, stream_mode="values", each=seen.append)
    assert caught.value is error
    [note] = error.__notes__
    assert "'b' at step 2" in note
    assert seen[-1] == graph.get_state(config).values == {"value": "kept", "total": 1, "log": ["s"]}


def test_of_two_failures_the_first_by_name_is_raised_whichever_ends_first():
    ended = threading.Event()

    class Ends:
        def stepgraph_task_end(self, error):
            if error:
                ended.set()

    def late(state):
        assert ended.wait(PATIENCE)
        raise KeyError("a")

    with pytest.raises(KeyError):
        wire("^>a ^>b", a=late, b=raising(OSError("b"))).compile(observers=[Ends()]).invoke({})


@pytest.mark.parametrize("edges", ["^>a", "^>a ^>b"])
@pytest.mark.parametrize("error", [StopIteration("empty"), SystemExit(3), GeneratorExit()], ids=repr)
def test_exceptions_that_generators_treat_specially_reach_the_caller(edges, error):
    with pytest.raises(type(error)) as caught:
        wire(edges, a=raising(error)).compile().invoke({})
    assert caught.value is error


def test_stop_iteration_from_a_reducer_reaches_the_caller():
    class Exhausted:
        __radd__ = raising(StopIteration("empty"))

    with pytest.raises(StopIteration, match="empty"):
        wire("^>a", a=returning({"log": Exhausted()})).compile().invoke({})


def test_runs_of_one_graph_share_nothing():
    together = threading.Barrier(4, timeout=PATIENCE)

    def meet(state):
        together.wait()
        return {"log": [state["value"]]}

    graph, results = wire("^>a ^>b a,b>c", a=meet).compile(), {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: graph.invoke({"value": n})})) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: {"value": n, "log": [n, "b", "c"]} for n in range(4)}
