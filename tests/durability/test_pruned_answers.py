"""Pruning drops the answers of a subgraph's past steps, and keeps each that a resume can still need."""

import pytest

from browser.graphs import traced
from durability.support import Box, Log, T, World, abreast, asks, chain, questions
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import AlreadyAnsweredError
from stepgraph.types import Command, RetryPolicy, interrupt


def inside(builder, depth, schema=Box, **options):
    for _ in range(depth):
        builder = chain(schema, inner=builder.compile(**options))
    return builder


def chat():
    """Keeps only the last answer."""
    return chain(Box, hear=lambda state: {"item": interrupt("you?")}).add_edge("hear", "hear")


def answers_of(saver):
    rows = saver.read("t", "", "t/", "t0", None)
    return b"".join(data for key, data in rows if key.endswith("resume"))


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("persistent", [None, True])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_chat_in_a_subgraph_that_is_pruned_after_each_turn_stays_small(asynchronous, depth, persistent):
    world = World(InMemorySaver(), asynchronous)
    graph, saver, counts = world.compile(inside(chat(), depth, checkpointer=persistent)), world.saver.target, []
    graph.invoke({"item": None}, T)
    for turn in range(8):
        graph.invoke(Command(resume=f"secret {turn}"), T)
        world.saver.prune(["t"])
        counts.append(sum(len(saver.read("t", ns, "", "~", None)) for _, ns in saver.logs("t")))
    assert len({*counts[1:]}) == 1
    assert b"secret" not in answers_of(saver)
    assert [one.value for one in graph.get_state(T).interrupts] == ["you?"]
    assert [one.status for one in saver.threads()] == ["paused"]
    assert traced(graph.target, T)["scopes"]


def interview(state):
    return {"log": [interrupt(question) for question in "abc"]}


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize("stored", [None, False])
def test_the_earlier_answers_of_an_open_step_stay(stored, edited):
    """A subgraph that stores nothing asks all of its questions again."""
    inner = chain(Log, first=lambda state: {"log": [interrupt("first")]}, interview=interview)
    middle = chain(Log, before=lambda state: {"log": [interrupt("before")]}, inner=inner.compile(stored))
    graph = inside(middle, 1, Log).compile(saver := InMemorySaver())
    result = graph.invoke({"log": []}, T)
    for expected in ("before", "first", "a", "b", "c"):
        assert questions(result) == [expected]
        if edited and expected == "b":
            graph.update_state(graph.get_state(T, subgraphs=True).tasks[0].state.config, {"log": []}, as_node="before")
        saver.prune(["t"])
        result = graph.invoke(Command(resume=expected.upper()), T)
    assert result["log"][-4:] == ["FIRST", "A", "B", "C"]


@pytest.mark.parametrize("retry", [None, RetryPolicy(0, jitter=False, max_attempts=2)])
def test_an_answer_that_a_failed_subgraph_has_acted_on_stays_given(retry):
    down = [True]

    def send(state):
        if down:
            raise ConnectionError
        return {"log": ["sent"]}

    inner = chain(Log, ask=lambda state: {"log": [interrupt("send?")]}, wait=lambda state: None, send=send).compile()
    builder = chain(Log, "start").add_node("call", lambda state: inner.invoke({"log": []}), retry_policy=retry)
    graph = builder.add_edge("start", "call").compile(saver := InMemorySaver())
    [question] = graph.invoke({"log": []}, T)["__interrupt__"]
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume="yes"), T)
    saver.prune(["t"])
    assert not graph.get_state(T).interrupts
    with pytest.raises(AlreadyAnsweredError):
        graph.invoke(Command(resume={question.id: "no"}), T)
    down.clear()
    assert graph.invoke(None, T) == {"log": ["start", "yes", "sent"]}


def test_a_question_that_a_subgraph_has_gone_past_stays_answered_while_an_outer_task_shows_it():
    down = [True]

    def beside(state):
        interrupt("beside")
        if down:
            raise ConnectionError

    inner = chain(Log, first=asks("first"), second=asks("second")).compile()
    graph = inside(abreast(Log, inner=inner, beside=beside), 1, Log).compile(saver := InMemorySaver())
    answers = {one.id: "yes" for one in graph.invoke({"log": []}, T)["__interrupt__"]}
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume=answers), T)
    saver.prune(["t"])
    assert not graph.get_state(T).interrupts
    down.clear()
    assert questions(graph.invoke(Command(resume=answers), T)) == ["second"]


@pytest.mark.parametrize("writes", range(5))
def test_the_next_prune_drops_the_answers_that_one_which_was_cut_short_left(writes):
    class Failing(InMemorySaver):
        left = -1

        def write(self, thread, ns, records, expect, head):
            self.left -= 1
            if self.left == -1:
                raise ConnectionError
            super().write(thread, ns, records, expect, head)

    graph = inside(chat(), 2).compile(saver := Failing())
    for value in ({"item": None}, Command(resume="secret"), Command(resume="two")):
        graph.invoke(value, T)
    saver.left = writes
    with pytest.raises(ConnectionError):
        saver.prune(["t"])
    saver.prune(["t"])
    assert b"secret" not in answers_of(saver)
    assert questions(graph.invoke(Command(resume="three"), T)) == ["you?"]


def test_damage_to_a_step_that_is_dropped_does_not_stop_pruning():
    graph = World(saver := InMemorySaver(), False).compile(inside(chat(), 1))
    for value in ({"item": None}, Command(resume="one"), Command(resume="two")):
        graph.invoke(value, T)
    [ns] = [ns for _, ns in saver.logs("t") if ns]
    oldest, _ = saver.read("t", ns, "t/", "t0", None)[-1]
    saver.write("t", ns, {oldest: b"\x02 damaged"}, saver.head("t"), saver.head("t"))
    saver.prune(["t"])
    assert oldest not in dict(saver.read("t", ns, "", "~", None))
