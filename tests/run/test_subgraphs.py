"""Graphs as nodes of other graphs, and called inside them."""

import operator
import re
from typing import Annotated, TypedDict
from uuid import UUID

import pytest

from durability.support import Log, T, abreast, asks, chain, questions, says, thread, world_fixture  # noqa: F401
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import StepgraphWarning
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt


def around(graph, name="inner", **options):
    """A builder whose one node is the graph, passing up only what it wrote."""
    return StateGraph(Log).add_node(name, graph, writes_only=True, **options).add_edge(START, name)


def three_deep(calls):
    inner = chain(Log, c=says("c", calls), ask=asks("?")).compile()
    middle = chain(Log, b=says("b", calls)).add_node("inner", inner, writes_only=True).add_edge("b", "inner").compile()
    return chain(Log, a=says("a", calls)).add_node("middle", middle, writes_only=True).add_edge("a", "middle")


def innermost(graph):
    state = graph.get_state(T, subgraphs=True)
    while state.tasks and state.tasks[0].state:
        state = state.tasks[0].state
    return state


def shape(ns):
    return re.sub(r":[0-9a-f-]{36}", ":id", "|".join(ns))


def test_a_subgraph_node_returns_its_whole_output_state(world):
    class Inner(Log):
        own: str

    inner = chain(Inner, b=lambda state: {"log": ["b"], "own": "not the parent's"}).compile()
    assert world.compile(chain(Log, "a", inner=inner)).invoke({"log": []}, T) == {"log": ["a", "a", "b"]}


def test_writes_only_passes_up_each_write_once_and_leaves_other_keys_alone(world):
    class State(Log):
        last: str
        untouched: str
        total: Annotated[int, operator.add]

    def first(state):
        return {"log": ["1"], "last": "1", "total": Overwrite(10)}

    inner = chain(State, first=first, second=lambda state: {"log": [interrupt("?")], "last": "2", "total": 1})
    builder = abreast(State, sibling=lambda state: {"untouched": "sibling's"})
    graph = world.compile(builder.add_node("inner", inner.compile(), writes_only=True).add_edge(START, "inner"))
    graph.invoke({"log": ["0"], "untouched": "input", "total": 5}, T)
    result = graph.invoke(Command(resume="2"), T)
    assert result == {"log": ["0", "1", "2"], "last": "2", "untouched": "sibling's", "total": 11}


def test_a_question_three_graphs_deep_resumes_without_repeating_anything(world):
    calls = []
    graph = world.compile(three_deep(calls))
    assert questions(graph.invoke({"log": []}, T)) == ["?"]
    state = innermost(graph)
    assert (state.values, state.next) == ({"log": ["a", "b", "c"]}, ("ask",))
    assert shape([state.config["configurable"]["checkpoint_ns"]]) == "middle:id|inner:id"
    assert len(state.metadata["parents"]) == 2
    assert graph.get_state(graph.get_state(T).tasks[0].state).next == ("inner",)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "b", "c", "yes"]}
    assert calls == ["a", "b", "c"]


def test_streams_include_subgraphs_only_when_asked(world):
    graph = world.compile(three_deep([]))
    assert [list(chunk) for chunk in graph.stream({"log": []}, T, stream_mode="updates")] == [["a"], ["__interrupt__"]]
    chunks = graph.stream(Command(resume="yes"), T, stream_mode="updates", subgraphs=True)
    assert [(shape(ns), *chunk) for ns, chunk in chunks] == [
        ("middle:id|inner:id", "ask"),
        ("middle:id", "inner"),
        ("", "middle"),
    ]


def test_two_calls_in_one_node_have_namespaces_and_questions_of_their_own(world):
    calls = []
    inner = chain(Log, a=says("a", calls), ask=asks("?")).compile()

    def twice(state):
        return {"log": inner.invoke({"log": [1]})["log"] + inner.invoke({"log": [2]})["log"]}

    graph = world.compile(chain(Log, twice=twice))
    graph.invoke({"log": []}, T)
    assert questions(graph.invoke(Command(resume="x"), T)) == ["?"]
    assert graph.invoke(Command(resume="y"), T) == {"log": [1, "a", "x", 2, "a", "y"]}
    assert calls == ["a", "a"]
    assert sorted(shape([ns]) for _, ns in world.saver.target.logs()) == ["", "twice:id", "twice:id|1"]


def test_sends_into_one_subgraph_pause_and_resume_apart(world):
    inner = chain(Log, ask=lambda state: {"log": [interrupt(state["log"][0])]}).compile()
    builder = StateGraph(Log).add_node("inner", inner)
    graph = world.compile(builder.add_conditional_edges(START, lambda _: [Send("inner", {"log": [n]}) for n in (1, 2)]))
    _, second = graph.invoke({"log": []}, T)["__interrupt__"]
    assert [task.state.values for task in graph.get_state(T, subgraphs=True).tasks] == [{"log": [1]}, {"log": [2]}]
    assert questions(graph.invoke(Command(resume={second.id: "two"}), T)) == [1]
    assert graph.invoke(Command(resume="one"), T) == {"log": [1, "one", 2, "two"]}


def test_a_breakpoint_inside_pauses_the_whole_run(world):
    graph = world.compile(around(chain(Log, "a", "b").compile(interrupt_before=["b"])))
    assert graph.invoke({"log": []}, T) == {"log": []}
    assert innermost(graph).next == ("b",)
    assert graph.invoke(None, T) == {"log": ["a", "b"]}


@pytest.mark.parametrize("retry", [None, RetryPolicy(initial_interval=0, jitter=False)])
def test_after_a_failure_inside_only_the_failed_node_runs_again(retry, world):
    calls = []

    def flaky(state):
        calls.append("flaky")
        if calls.count("flaky") == 1:
            raise ConnectionError

    graph = world.compile(around(chain(Log, a=says("a", calls), flaky=flaky).compile(), retry_policy=retry))
    if retry is None:
        with pytest.raises(ConnectionError):
            graph.invoke({"log": []}, T)
        assert innermost(graph).tasks[0].error == "ConnectionError()"
    assert graph.invoke({"log": []} if retry else None, T) == {"log": ["a"]}
    assert calls == ["a", "flaky", "flaky"]


def counting(checkpointer):
    """A graph that logs how many visits its subgraph remembers."""
    inner = chain(Log, "visit").compile(checkpointer=checkpointer)
    return chain(Log, call=lambda state: {"log": [len(inner.invoke({"log": []})["log"])]})


@pytest.mark.parametrize(
    ("checkpointer", "counts", "namespaces"),
    [(None, [1, 1], ["", "call:id", "call:id"]), (True, [1, 2], ["", "call"]), (False, [1, 1], [""])],
)
def test_the_checkpointer_option_decides_what_a_subgraph_remembers(checkpointer, counts, namespaces, world):
    graph = world.compile(counting(checkpointer))
    graph.invoke({"log": []}, T)
    assert graph.invoke({"log": []}, T) == {"log": counts}
    assert sorted(shape([ns]) for _, ns in world.saver.target.logs()) == namespaces
    assert graph.invoke({"log": []}, thread("another")) == {"log": [1]}


def test_a_subgraph_with_no_checkpoints_starts_over_after_its_question(world):
    calls = []
    graph = world.compile(around(chain(Log, a=says("a", calls), ask=asks("?")).compile(checkpointer=False)))
    graph.invoke({"log": []}, T)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "yes"]}
    assert calls == ["a", "a"]


def test_a_persistent_subgraph_pauses_and_resumes_on_each_visit(world):
    graph = world.compile(around(chain(Log, "a", ask=asks("?")).compile(checkpointer=True)))
    for answer in ("x", "y"):
        assert questions(graph.invoke({"log": []}, T)) == ["?"]
        assert innermost(graph).next == ("ask",)
        result = graph.invoke(Command(resume=answer), T)
    assert result == {"log": ["a", "x", "a", "y"]}


def test_the_memory_of_a_persistent_subgraph_can_be_edited_and_goes_back_in_time_with_its_parent(world):
    graph = world.compile(counting(True))
    graph.invoke({"log": []}, T)
    point = graph.get_state(T)
    graph.update_state(thread(checkpoint_ns="call"), {"log": ["planted"]})
    assert graph.invoke({"log": []}, T) == {"log": [1, 3]}
    assert graph.invoke({"log": []}, point.config) == {"log": [1, 2]}
    assert graph.invoke({"log": []}, T) == {"log": [1, 2, 3]}


def test_the_memory_of_a_persistent_subgraph_follows_a_fork_made_by_an_update(world):
    graph = world.compile(counting(True))
    for _ in range(3):
        graph.invoke({"log": []}, T)
    (point,) = graph.get_state_history(T, filter={"step": 3})
    assert graph.invoke(None, graph.update_state(point.config, {"log": ["edit"]})) == {"log": [1, "edit", 2]}
    graph.invoke(None, point.config, interrupt_before=["call"])
    graph.update_state(point.config, {"log": ["again"]})
    graph.update_state(T, {"log": ["and again"]}, as_node="call")
    assert graph.invoke({"log": []}, T) == {"log": [1, "again", "and again", 2]}


def test_checkpointer_true_is_refused_on_the_outermost_graph():
    with pytest.raises(RuntimeError, match="for subgraphs"):
        chain(Log, "a").compile(checkpointer=True).invoke({"log": []}, T)


@pytest.mark.parametrize(
    "config",
    [
        thread("own"),
        {"thread_id": "own"},
        {"thread_id": "own", "configurable": {"user": "ada"}},
    ],
    ids=["in configurable", "at the top", "beside configurable"],
)
def test_a_graph_with_a_saver_and_a_thread_of_its_own_stands_alone(world, config):
    other = chain(Log, "a").compile(checkpointer=InMemorySaver())
    world.compile(chain(Log, call=lambda state: other.invoke({"log": []}, config))).invoke({"log": []}, T)
    assert other.get_state(thread("own")).values == {"log": ["a"]}
    assert world.saver.target.logs() == [("t", "")]


def calling_on(name, inner):
    """A node that passes its config on, with a thread id that it makes of its own."""

    def call(state, config):
        given = config["configurable"]
        return inner.invoke({"log": []}, {**config, "configurable": {**given, "thread_id": name(given["thread_id"])}})

    return call


def test_a_nodes_config_with_another_thread_id_warns_that_the_call_stands_alone():
    inner = chain(Log, "a").compile(saver := InMemorySaver())
    with pytest.warns(StepgraphWarning, match="'call' passes its config on with another thread_id") as caught:
        chain(Log, call=calling_on("{}-own".format, inner)).compile(saver).invoke({"log": []}, T)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", [7, UUID(int=7)])
def test_a_thread_id_names_the_same_thread_as_its_text(name):
    inner = chain(Log, ask=asks("?")).compile(saver := InMemorySaver())
    graph = chain(Log, call=calling_on(str, inner)).compile(saver)
    assert questions(graph.invoke({"log": []}, thread(name))) == ["?"]
    assert graph.invoke(Command(resume="yes"), thread(name)) == {"log": ["yes"]}


def test_a_tasks_own_config_shows_an_empty_state_if_it_has_called_no_subgraph():
    graphs = {}

    def look(state, config):
        return {"log": [graphs["own"].get_state(config).values, [*graphs["own"].get_state_history(config)]]}

    graphs["own"] = chain(Log, look=look).compile(InMemorySaver())
    assert graphs["own"].invoke({"log": []}, T) == {"log": [{}, []]}
    with pytest.raises(ValueError, match="No subgraph was found in node 'look'"):
        graphs["own"].get_state(thread(checkpoint_ns="look:1"))


def test_command_parent_goes_up_one_level_even_after_a_question(world):
    def leave(state):
        return Command(graph=Command.PARENT, goto="landed", update={"log": [interrupt("?")]})

    inner = chain(Log, leave=leave, never=says("never")).compile()
    middle = chain(Log, inner=inner).add_node("landed", says("in the middle")).compile()
    graph = world.compile(chain(Log, middle=middle).add_node("landed", says("at the top")))
    graph.invoke({"log": []}, T)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["yes", "in the middle"]}


def test_the_state_of_a_paused_subgraph_can_be_edited(world):
    class State(TypedDict):
        amount: int

    inner = chain(State, plan=lambda s: {"amount": 90}, pay=lambda s: {"amount": s["amount"] * interrupt("times?")})
    graph = world.compile(chain(State, middle=chain(State, inner=inner.compile()).compile()))
    graph.invoke({"amount": 0}, T)
    graph.update_state(innermost(graph).config, {"amount": 75})
    assert innermost(graph).values == {"amount": 75}
    assert graph.invoke(Command(resume=2), T) == {"amount": 150}


def test_time_travel_into_a_subgraph_runs_from_there_and_back_out(world):
    calls = []
    graph = world.compile(three_deep(calls))
    graph.invoke({"log": []}, T)
    inside = thread(checkpoint_ns=innermost(graph).config["configurable"]["checkpoint_ns"])
    graph.invoke(Command(resume="yes"), T)
    history = graph.get_state_history(inside)
    assert [one.next for one in history] == [(), ("ask",), ("c",), (START,)]
    assert questions(graph.invoke(None, history[2].config)) == ["?"]
    assert graph.invoke(Command(resume="no"), T) == {"log": ["a", "b", "c", "no"]}
    assert calls == ["a", "b", "c", "c"]
    fork = graph.update_state(history[1].config, {"log": ["edit"]})
    assert questions(graph.invoke(None, fork)) == ["?"]
    assert graph.invoke(Command(resume="maybe"), T) == {"log": ["a", "b", "c", "edit", "maybe"]}


def test_the_parents_past_checkpoint_takes_another_answer_or_replays_the_whole_subgraph(world):
    calls = []
    graph = world.compile(three_deep(calls))
    graph.invoke({"log": []}, T)
    point = graph.get_state(T)
    graph.invoke(Command(resume="yes"), T)
    assert graph.invoke(Command(resume="no"), point.config) == {"log": ["a", "b", "c", "no"]}
    assert calls == ["a", "b", "c"]
    assert questions(graph.invoke(None, point.config)) == ["?"]
    assert calls == ["a", "b", "c", "b", "c"]


def test_thirty_levels_of_subgraphs(world):
    builder = chain(Log, ask=asks("?"))
    for _ in range(30):
        builder = chain(Log, inner=builder.compile())
    graph = world.compile(builder)
    assert questions(graph.invoke({"log": []}, T)) == ["?"]
    assert innermost(graph).next == ("ask",)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["yes"]}


def test_a_namespace_that_names_no_subgraph_is_an_error(world):
    with pytest.raises(ValueError, match=r"'midle'.*'middle'"):
        world.compile(three_deep([])).get_state(thread(checkpoint_ns="midle"))
