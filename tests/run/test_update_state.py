"""``update_state`` stores a step in which the caller stands in for a node."""

import pytest

from durability.support import Log, T, abreast, asks, chain, says, world_fixture  # noqa: F401
from stepgraph.errors import InvalidUpdateError
from stepgraph.graph import END, START
from stepgraph.types import Command, Overwrite, Send, StateUpdate


def test_an_update_goes_through_the_reducers_as_the_node_that_ran_last(world):
    graph = world.compile(chain(Log, "a", "b"), interrupt_before=["b"])
    graph.invoke({"log": []}, T)
    before = graph.get_state(T)
    config = graph.update_state(T, {"log": ["edit"]})
    state = graph.get_state(T)
    assert (state.config, state.parent_config, state.next) == (config, before.config, ("b",))
    assert (state.metadata["source"], state.metadata["step"]) == ("update", 2)
    assert graph.get_state(before.config).values == {"log": ["a"]}
    assert graph.invoke(None, T) == {"log": ["a", "edit", "b"]}
    graph.update_state(T, {"log": Overwrite(["only"])})
    assert graph.get_state(T).values == {"log": ["only"]}


def test_an_update_as_a_waiting_node_skips_it(world):
    graph = world.compile(chain(Log, ask=asks("?"), b=says("b")))
    graph.invoke({"log": []}, T)
    graph.update_state(T, {"log": ["by hand"]}, as_node="ask")
    assert graph.get_state(T).interrupts == ()
    assert graph.invoke(None, T) == {"log": ["by hand", "b"]}


def test_a_question_can_be_answered_after_an_update(world):
    graph = world.compile(chain(Log, "a", ask=asks("?")))
    graph.invoke({"log": []}, T)
    graph.update_state(T, {"log": ["edit"]})
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "edit", "yes"]}


def test_an_update_asks_the_nodes_router_again(world):
    builder = chain(Log, "left").add_node("l", says("l")).add_node("r", says("r"))
    builder.add_conditional_edges("left", lambda state: state["log"][-1][0])
    graph = world.compile(builder, interrupt_after=["left"])
    graph.invoke({"log": []}, T)
    assert graph.get_state(T).next == ("l",)
    graph.update_state(T, {"log": ["right"]})
    assert graph.invoke(None, T) == {"log": ["left", "right", "r"]}


def choosing(goto):
    builder = chain(Log, choose=lambda state: Command(goto=goto))
    return builder.add_node("pay", says("pay")).add_node("sent", lambda word: {"log": [word]})


@pytest.mark.parametrize("as_node", [None, "choose"])
def test_updates_keep_the_nodes_and_sends_that_a_goto_chose(as_node, world):
    graph = world.compile(choosing([Send("sent", "x"), "pay", Send("sent", "y")]), interrupt_after=["choose"])
    graph.invoke({"log": []}, T)
    for word in ("one", "two"):
        graph.update_state(T, {"log": [word]}, as_node=as_node)
    assert graph.invoke(None, T) == {"log": ["one", "two", "pay", "x", "y"]}


def test_a_goto_is_kept_when_its_target_has_paused_on_a_question(world):
    graph = world.compile(choosing("ask").add_node("ask", asks("?")))
    graph.invoke({"log": []}, T)
    graph.update_state(T, {"log": ["edit"]})
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["edit", "yes"]}


def test_a_goto_that_the_caller_gave_is_kept_too(world):
    graph = world.compile(chain(Log, "a").add_node("ask", asks("?")))
    graph.invoke({"log": []}, T)
    graph.invoke(Command(goto=["ask", Send("ask", {})]), T)
    for word in ("one", "two"):
        graph.update_state(T, {"log": [word]})
        assert graph.get_state(T).next == ("ask", "ask")


def test_an_update_with_a_goto_of_its_own_replaces_the_old_one(world):
    graph = world.compile(choosing("pay"), interrupt_after=["choose"])
    graph.invoke({"log": []}, T)
    graph.update_state(T, Command(goto=Send("sent", "instead")))
    assert graph.invoke(None, T) == {"log": ["instead"]}


def test_an_update_as_the_target_of_a_goto_does_not_run_it_again(world):
    graph = world.compile(choosing("pay"), interrupt_before=["pay"])
    graph.invoke({"log": []}, T)
    graph.update_state(T, {"log": ["paid by hand"]}, as_node="pay")
    assert graph.invoke(None, T) == {"log": ["paid by hand"]}


def test_an_update_replaces_the_step_in_flight_so_a_finished_sibling_runs_again(world):
    calls = []
    builder = chain(Log, "a").add_node("ask", asks("?")).add_node("done", says("done", calls))
    graph = world.compile(builder.add_edge("a", "ask").add_edge("a", "done"))
    graph.invoke({"log": []}, T)
    graph.update_state(T, {"log": ["edit"]})
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "edit", "yes", "done"]}
    assert calls == ["done", "done"]


def test_an_update_as_end_clears_what_was_due(world):
    graph = world.compile(abreast(Log, ask=asks("?"), done=says("done")))
    graph.invoke({"log": []}, T)
    graph.update_state(T, None, as_node=END)
    state = graph.get_state(T)
    assert (state.values, state.next, state.interrupts) == ({"log": ["done"]}, (), ())


def test_an_update_can_start_a_thread(world):
    graph = world.compile(chain(Log, "a", "b"))
    graph.update_state(T, {"log": ["seed"]})
    assert graph.invoke(None, T) == {"log": ["seed", "a", "b"]}


def test_a_bulk_update_stores_one_checkpoint_for_each_superstep(world):
    builder = abreast(Log, a=says("a"), b=says("b")).add_node("c", says("c")).add_edge(["a", "b"], "c")
    graph = world.compile(builder)
    config = graph.bulk_update_state(
        T,
        [
            [StateUpdate({"log": ["input"]}, "__input__")],
            [StateUpdate({"log": ["input"]}, START)],
            [StateUpdate({"log": ["A"]}, "a"), StateUpdate({"log": ["B"]}, "b")],
        ],
    )
    history = graph.get_state_history(T)
    assert [(one.metadata["source"], one.next) for one in history] == [
        ("update", ("c",)),
        ("update", ("a", "b")),
        ("input", (START,)),
    ]
    assert graph.invoke(None, config) == {"log": ["input", "A", "B", "c"]}


@pytest.mark.parametrize(
    ("supersteps", "error", "message"),
    [
        ([[({"log": []}, None)]], InvalidUpdateError, "'alpha' and 'beta'.*as_node"),
        ([[({"log": []}, "alpah")]], InvalidUpdateError, "'alpah' does not exist.*'alpha'"),
        ([[({"log": []}, "alpha"), ({"log": []}, None)]], InvalidUpdateError, "as_node for each"),
        ([[({"log": []}, "alpha"), (None, END)]], InvalidUpdateError, "alone"),
        ([[({"log": "no list"}, "alpha")]], TypeError, "list"),
        ([[({"log": ["fine"]}, "alpha")], [({"log": []}, "typo")]], InvalidUpdateError, "'typo' does not exist"),
        ([[]], ValueError, "nothing to update"),
    ],
)
def test_an_update_that_cannot_be_made_says_why_and_stores_nothing(supersteps, error, message, world):
    graph = world.compile(abreast(Log, alpha=says("a"), beta=says("b")))
    graph.invoke({"log": []}, T)
    before = world.stored_bytes()
    with pytest.raises(error, match=message):
        graph.bulk_update_state(T, supersteps)
    assert world.stored_bytes() == before
