"""When an answer may be replaced, what a thread shows of it, and the keys that make effects idempotent."""

import pytest

from run.support import EMPTY, THREAD, line, logs, nested
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import AlreadyAnsweredError
from stepgraph.func import task
from stepgraph.runtime import get_runtime
from stepgraph.types import Command, interrupt


def as_task(work):
    return lambda: task(name="work")(work)().result()


def as_subgraph(work):
    return lambda: line(logs(work)).compile().invoke(EMPTY)["log"][0]


def failed_after_an_answer(call, work, depth=0, executor=None):
    outages = [ConnectionError()]

    def node(state):
        result = work()
        if outages:
            raise outages.pop()
        return {"log": [result]}

    graph = nested(line(node), depth).compile(InMemorySaver(), executor=executor)
    [question] = call(graph, EMPTY, THREAD)["__interrupt__"]
    with pytest.raises(ConnectionError):
        call(graph, Command(resume="red"), THREAD)
    return graph, question


def ask():
    return interrupt("Which colour?")


def ask_then(helper):
    def work():
        answer = ask()
        return helper(lambda: answer)()

    return work


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("before", [str, as_task(str), as_subgraph(str)], ids=["nothing", "task", "subgraph"])
def test_an_answer_is_replaced_while_nothing_stored_depends_on_it(call, executor, depth, before):
    graph, _ = failed_after_an_answer(call, lambda: before() + ask(), depth, executor)
    assert call(graph, Command(resume="blue"), THREAD) == {"log": ["blue"]}


ACTED = {
    "a later task": ask_then(as_task),
    "a later subgraph": ask_then(as_subgraph),
    "the task that asked": as_task(ask),
    "the subgraph that asked": as_subgraph(ask),
    "a task in a subgraph": as_subgraph(ask_then(as_task)),
}


@pytest.mark.parametrize("work", ACTED.values(), ids=ACTED)
@pytest.mark.parametrize("depth", [0, 2])
def test_an_answer_that_stored_work_has_acted_on_is_kept(call, executor, work, depth):
    graph, question = failed_after_an_answer(call, work, depth, executor)
    for answer in ("blue", {question.id: "blue"}):
        with pytest.raises(AlreadyAnsweredError, match=r"invoke\(None, config\)") as refusal:
            call(graph, Command(resume=answer), THREAD)
        assert list(refusal.value.interrupt_ids) == [question.id]
    assert call(graph, None, THREAD) == {"log": ["red"]}


def test_the_same_answer_may_be_given_again(call):
    graph, _ = failed_after_an_answer(call, ask_then(as_task))
    assert call(graph, Command(resume="red"), THREAD) == {"log": ["red"]}


def test_new_input_makes_way_for_another_answer(call):
    graph, _ = failed_after_an_answer(call, ask_then(as_task))
    call(graph, EMPTY, THREAD)
    assert call(graph, Command(resume="blue"), THREAD) == {"log": ["blue"]}


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("work", [ask, as_task(ask), as_subgraph(ask)], ids=["node", "task", "subgraph"])
def test_an_answered_question_is_not_shown_at_any_level(call, executor, depth, work):
    graph, _ = failed_after_an_answer(call, work, depth, executor)
    state = graph.get_state(THREAD, subgraphs=True)
    assert state.next == ("n0",)
    while state and state.tasks:
        assert state.interrupts == state.tasks[0].interrupts == ()
        state = state.tasks[0].state


def key():
    return get_runtime().execution_info.task_id


@pytest.mark.parametrize("where", [lambda work: work, as_task, as_subgraph], ids=["node", "task", "subgraph"])
def test_an_idempotency_key_survives_a_resume_and_differs_in_copies_and_forks(call, executor, where):
    saver = InMemorySaver()
    graph = line(logs(where(lambda: interrupt(key()) and key()))).compile(saver, executor=executor)
    [question] = call(graph, EMPTY, THREAD)["__interrupt__"]
    paused = graph.get_state(THREAD).config
    saver.copy_thread("t", "copy")
    saver.copy_thread("copy", "copy of the copy")
    configs = [THREAD, {"thread_id": "copy"}, {"thread_id": "copy of the copy"}, paused, paused]
    keys = [call(graph, Command(resume=True), config)["log"][0] for config in configs]
    assert keys[0] == question.value
    assert len(set(keys)) == len(keys)
