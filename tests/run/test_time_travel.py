"""Running from an old checkpoint, and running a stored thread with a graph that has changed."""

from typing import Annotated, TypedDict

import pytest

from durability.support import Log, T, abreast, asks, chain, questions, says, world_fixture  # noqa: F401
from stepgraph.channels import Topic
from stepgraph.errors import GraphChangedError, StepgraphWarning
from stepgraph.types import Command, Send, interrupt


def before(graph, node):
    """The newest checkpoint at which the node was due."""
    return next(one for one in graph.get_state_history(T) if node in one.next)


def test_a_replay_writes_a_fork_runs_the_later_nodes_again_and_keeps_the_past(world):
    calls = []
    graph = world.compile(chain(Log, a=says("a", calls), b=says("b", calls), c=says("c", calls)))
    graph.invoke({"log": []}, T)
    past, point = graph.get_state_history(T), before(graph, "b")
    assert graph.invoke(None, point.config) == {"log": ["a", "b", "c"]}
    assert calls == list("abcbc")
    *_, fork = new = graph.get_state_history(T)[: -len(past)]
    assert (len(new), fork.metadata["source"], fork.parent_config) == (3, "fork", point.config)
    assert (fork.values, fork.next) == (point.values, point.next)
    assert graph.get_state_history(T)[3:] == past


def test_an_update_in_the_past_forks_and_the_thread_follows_the_newest_branch(world):
    graph = world.compile(chain(Log, "a", "b"))
    graph.invoke({"log": []}, T)
    past, point = graph.get_state_history(T), before(graph, "b")
    one, other = (graph.update_state(point.config, {"log": [word]}) for word in ("one", "other"))
    assert graph.invoke(None, other) == {"log": ["a", "other", "b"]}
    assert graph.invoke(None, one) == {"log": ["a", "one", "b"]}
    assert graph.invoke({"log": []}, T) == {"log": ["a", "one", "b", "a", "b"]}
    assert graph.get_state_history(T)[-len(past) :] == past


def test_new_input_at_an_old_checkpoint_branches_from_it(world):
    graph = world.compile(chain(Log, "a"))
    graph.invoke({"log": ["1"]}, T)
    point = graph.get_state(T)
    graph.invoke({"log": ["2"]}, T)
    assert graph.invoke({"log": ["other"]}, point.config) == {"log": ["1", "a", "other", "a"]}


def test_a_command_in_the_past_applies_once_and_only_to_the_fork(world):
    graph = world.compile(chain(Log, "a", ask=asks("?")))
    graph.invoke({"log": []}, T)
    past = graph.get_state_history(T)
    graph.invoke(Command(update={"log": ["edit"]}), before(graph, "a").config)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["edit", "a", "yes"]}
    assert graph.get_state_history(T)[-len(past) :] == past


def test_a_replay_asks_its_questions_again(world):
    graph = world.compile(chain(Log, "a", ask=asks("?")))
    graph.invoke({"log": []}, T)
    graph.invoke(Command(resume="yes"), T)
    assert questions(graph.invoke(None, before(graph, "ask").config)) == ["?"]
    assert graph.invoke(Command(resume="no"), T) == {"log": ["a", "no"]}


def test_an_old_question_can_be_given_another_answer(world):
    calls = []
    graph = world.compile(abreast(Log, ask=asks("?"), done=says("done", calls)))
    graph.invoke({"log": []}, T)
    point = graph.get_state(T)
    graph.invoke(Command(resume="yes"), T)
    first = graph.get_state(T)
    assert graph.invoke(Command(resume="no"), point.config) == {"log": ["no", "done"]}
    assert (graph.get_state(first.config), calls) == (first, ["done"])


def test_a_replay_repeats_the_sends_that_were_queued(world):
    builder = chain(Log, "a").add_node("sent", lambda word: {"log": [word]})
    graph = world.compile(builder.add_conditional_edges("a", lambda state: [Send("sent", word) for word in "xy"]))
    assert graph.invoke({"log": []}, T) == graph.invoke(None, before(graph, "sent").config) == {"log": list("axy")}


def test_a_checkpoint_can_be_copied_to_the_head_of_the_thread(world):
    graph = world.compile(chain(Log, "a", "b"))
    graph.invoke({"log": []}, T)
    graph.update_state(before(graph, "b").config, None, as_node="__copy__")
    state = graph.get_state(T)
    assert (state.values, state.next, state.metadata["source"]) == ({"log": ["a"]}, ("b",), "fork")


def test_a_thread_goes_on_in_a_graph_that_has_gained_and_lost_other_things(world):
    class Old(Log):
        retired: str

    class New(Log):
        added: str

    world.compile(chain(Old, "gone", ask=asks("?"))).invoke({"log": [], "retired": "x"}, T)
    graph = world.compile(chain(New, ask=asks("?"), new=lambda state: {"added": "y"}))
    with pytest.warns(StepgraphWarning, match="the key 'retired'"):
        assert graph.invoke(Command(resume="yes"), T) == {"log": ["gone", "yes"], "added": "y"}


def joining(*sources):
    builder = abreast(Log, a=says("a"), b=says("b")).add_node("ask", asks("?")).add_edge("b", "ask")
    return builder.add_node("joined", says("joined")).add_edge(list(sources), "joined")


def test_a_join_is_the_same_join_with_its_sources_in_another_order(world):
    world.compile(joining("a", "ask")).invoke({"log": []}, T)
    assert world.compile(joining("ask", "a")).invoke(Command(resume="yes"), T)["log"][-1] == "joined"


def sending(name):
    builder = chain(Log, "a").add_node(name, lambda _: {"log": [interrupt("?")]})
    return builder.add_conditional_edges("a", lambda state: [Send(name, 0)])


CHANGES = {
    "a renamed node": (chain(Log, "a", ask=asks("?")), chain(Log, "a", approve=asks("?")), "node 'ask'"),
    "the target of a Send": (sending("old"), sending("new"), "node 'old'"),
    "a half-full join": (joining("a", "ask"), joining("b", "ask"), "channel 'join:"),
    "the successor of a finished sibling": (
        abreast(Log, ask=asks("?"), done=says("done")).add_node("next", says("next")).add_edge("done", "next"),
        abreast(Log, ask=asks("?"), done=says("done")),
        "next",
    ),
    "a node of a subgraph": (
        chain(Log, inner=chain(Log, ask=asks("?")).compile()),
        chain(Log, inner=chain(Log, approve=asks("?")).compile()),
        "node 'ask'",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_thread_that_waits_on_something_the_graph_has_lost_never_looks_finished(change, world):
    old, new, named = CHANGES[change]
    world.compile(old).invoke({"log": []}, T)
    graph = world.compile(new)
    for use in (lambda: graph.get_state(T, subgraphs=True), lambda: graph.invoke(None, T)):
        with pytest.raises(GraphChangedError, match=f"'t' waits on.*{named}"):
            use()
    assert graph.get_state_history(T)[0].next
    assert "yes" in world.compile(old).invoke(Command(resume="yes"), T)["log"]


def test_such_a_thread_can_be_moved_on_by_an_update_or_by_new_input(world):
    old, new, _ = CHANGES["a renamed node"]
    graph = world.compile(new)
    for move_on, given in ((lambda: graph.update_state(T, None, as_node="a"), None), (lambda: None, {"log": []})):
        world.compile(old).invoke({"log": []}, T)
        move_on()
        assert questions(graph.invoke(given, T)) == ["?"]
        assert graph.invoke(Command(resume="yes"), T)["log"][-1] == "yes"


def test_a_channel_that_cannot_take_its_stored_value_is_named(world):
    class Old(TypedDict):
        seen: int

    class New(TypedDict):
        seen: Annotated[list, Topic(int, accumulate=True)]

    world.compile(chain(Old, a=dict)).invoke({"seen": 1}, T)
    with pytest.raises(GraphChangedError, match=r"'seen'.*thread 't'"):
        world.compile(chain(New, a=dict)).get_state(T)
