"""Pausing for an answer, and at breakpoints."""

import pydantic
import pytest

from durability.support import Log, T, abreast, asks, chain, questions, says, thread, world_fixture  # noqa: F401
from stepgraph.errors import EmptyInputError, UnknownInterruptError, is_invalid_resume
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, RetryPolicy, Send, interrupt


def test_a_question_shows_in_the_result_the_stream_and_the_state(world):
    graph = world.compile(chain(Log, "a", ask=asks({"pay": (5,)})))
    result = graph.invoke({"log": []}, T)
    (asked,) = result["__interrupt__"]
    assert result == {"log": ["a"], "__interrupt__": [asked]}
    assert asked.value == {"pay": (5,)}
    state = graph.get_state(T)
    assert (state.next, state.interrupts, state.tasks[0].interrupts) == (("ask",), (asked,), (asked,))
    assert graph.stream(None, T, stream_mode="updates") == [{"__interrupt__": (asked,)}]
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "yes"]}
    assert graph.get_state(T).interrupts == ()


def test_resuming_reruns_the_node_and_matches_answers_by_order(world):
    calls = []

    def ask(state):
        calls.append("top")
        return {"log": [interrupt("name?"), interrupt("age?")]}

    graph = world.compile(chain(Log, ask=ask))
    assert questions(graph.invoke({"log": []}, T)) == ["name?"]
    assert questions(graph.invoke(Command(resume="Ada"), T)) == ["age?"]
    assert graph.get_state(T).next == ("ask",)
    assert graph.invoke(Command(resume=36), T) == {"log": ["Ada", 36]}
    assert len(calls) == 3


def test_an_answer_is_not_reused_when_a_loop_asks_again(world):
    builder = chain(Log, ask=asks("more?"))
    graph = world.compile(builder.add_conditional_edges("ask", lambda state: "ask" if state["log"][-1] else END))
    graph.invoke({"log": []}, T)
    assert questions(graph.invoke(Command(resume=True), T)) == ["more?"]
    assert graph.invoke(Command(resume=False), T) == {"log": [True, False]}


@pytest.mark.parametrize(
    "answer", [False, 0, "", [], {}, (), {"ok": None}, {1: 2}, {"a" * 32: 1, "note": 2}, {"z" * 32: 1}], ids=repr
)
def test_any_answer_is_delivered_as_it_was_given(answer, world):
    graph = world.compile(chain(Log, ask=lambda state: {"log": [interrupt("first"), interrupt("second")]}))
    graph.invoke({"log": []}, T)
    graph.invoke(Command(resume=answer), T)
    assert repr(graph.invoke(Command(resume=answer), T)) == repr({"log": [answer, answer]})


def test_none_is_no_answer_unless_it_is_given_by_id(world):
    graph = world.compile(chain(Log, ask=asks("?")))
    (asked,) = graph.invoke({"log": []}, T)["__interrupt__"]
    with pytest.raises(EmptyInputError):
        graph.invoke(Command(resume=None), T)
    assert graph.invoke(Command(resume=None, update={"log": ["edit"]}), T)["__interrupt__"] == [asked]
    assert graph.invoke(Command(resume={asked.id: None}), T) == {"log": ["edit", None]}


def test_finished_siblings_show_do_not_rerun_and_stream_again_as_cached(world):
    calls = []
    graph = world.compile(abreast(Log, ask=asks("?"), done=says("done", calls)))
    assert graph.invoke({"log": []}, T)["log"] == ["done"]
    state = graph.get_state(T)
    assert (state.values, state.next) == ({"log": ["done"]}, ("ask",))
    assert graph.stream(Command(resume="yes"), T, stream_mode="updates") == [
        {"done": {"log": ["done"]}, "__metadata__": {"cached": True}},
        {"ask": {"log": ["yes"]}},
    ]
    assert (graph.get_state(T).values, calls) == ({"log": ["yes", "done"]}, ["done"])


def test_parallel_questions_are_answered_by_id_together_or_one_by_one(world):
    builder = StateGraph(Log).add_node("ask", lambda n: {"log": [interrupt(n)]})
    graph = world.compile(builder.add_conditional_edges(START, lambda state: [Send("ask", n) for n in range(4)]))
    ids = {one.value: one.id for one in graph.invoke({"log": []}, T)["__interrupt__"]}
    with pytest.raises(RuntimeError, match="multiple pending interrupts") as refusal:
        graph.invoke(Command(resume="which?"), T)
    assert set(refusal.value.pending_ids) == set(ids.values())
    assert questions(graph.invoke(Command(resume={ids[3]: "d", ids[0]: "a"}), T)) == [1, 2]
    assert questions(graph.invoke(Command(resume={ids[2]: "c"}), T)) == [1]
    assert [one.value for one in graph.get_state(T).interrupts] == [1]
    assert graph.invoke(Command(resume="b"), T) == {"log": list("abcd")}


def test_an_answer_that_fits_nothing_is_refused_and_changes_nothing(world):
    graph = world.compile(abreast(Log, a=asks("a"), b=asks("b")))
    with pytest.raises(UnknownInterruptError, match="no thread 'typo'"):
        graph.invoke(Command(resume="yes"), thread("typo"))
    a, b = graph.invoke({"log": []}, T)["__interrupt__"]
    graph.invoke(Command(resume={a.id: "first"}), T)
    before = world.stored_bytes()
    for unknown in ("0" * 32, a.id):
        with pytest.raises(UnknownInterruptError, match=f"{unknown}.*{b.id}"):
            graph.invoke(Command(resume={unknown: "x", b.id: "y"}, update={"log": ["edit"]}), T)
    assert world.stored_bytes() == before
    assert graph.invoke(Command(resume="second"), T) == {"log": ["first", "second"]}
    with pytest.raises(UnknownInterruptError, match="has finished"):
        graph.invoke(Command(resume="again"), T)


def test_new_input_on_a_paused_thread_starts_at_start_and_forgets_earlier_answers(world):
    graph = world.compile(chain(Log, "a", ask=lambda state: {"log": [interrupt(1), interrupt(2)]}))
    graph.invoke({"log": []}, T)
    graph.invoke(Command(resume="stale"), T)
    result = graph.invoke({"log": ["new"]}, T)
    assert (result["log"], questions(result)) == (["a", "new", "a"], [1])


def test_a_resume_can_update_the_state_and_add_a_node_once(world):
    def ask(state):
        return {"log": [interrupt(1), interrupt(2), len(state["log"])]}

    graph = world.compile(chain(Log, ask=ask).add_node("extra", says("extra")))
    graph.invoke({"log": []}, T)
    graph.invoke(Command(resume="x", update={"log": ["edit"]}, goto="extra"), T)
    assert graph.invoke(Command(resume="y"), T) == {"log": ["edit", "x", "y", 1, "extra"]}


@pytest.mark.parametrize(("again", "expected"), [(None, "first"), (Command(resume="second"), "second")])
def test_an_answer_outlives_the_failure_of_its_node_and_can_be_replaced(again, expected, world):
    outages = [ConnectionError()]

    def pay(state):
        answer = interrupt("?")
        if outages:
            raise outages.pop()
        return {"log": [answer]}

    graph = world.compile(chain(Log, pay=pay))
    graph.invoke({"log": []}, T)
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume="first"), T)
    assert graph.invoke(again, T) == {"log": [expected]}


def test_a_keyed_answer_waits_for_its_own_question_when_the_code_changes(world):
    def later(state):
        return {"log": [interrupt("delete all?", key="delete"), interrupt("why?"), interrupt("pay?", key="pay")]}

    world.compile(chain(Log, ask=asks("pay?", key="pay"))).invoke({"log": []}, T)
    graph = world.compile(chain(Log, ask=later))
    assert questions(graph.invoke(Command(resume="approved"), T)) == ["delete all?"]
    assert questions(graph.invoke(Command(resume="no"), T)) == ["why?"]
    assert graph.invoke(Command(resume="because"), T) == {"log": ["no", "because", "approved"]}


def test_a_keyed_question_can_be_answered_after_the_state_was_edited(world):
    graph = world.compile(chain(Log, "a", ask=asks("pay?", key="pay")))
    graph.invoke({"log": []}, T)
    graph.update_state(T, {"log": ["edit"]})
    assert questions(graph.invoke(Command(resume="for the old state"), T)) == ["pay?"]
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "edit", "yes"]}


class Decision(pydantic.BaseModel):
    amount: int


@pytest.mark.parametrize("nested", [False, True])
def test_an_answer_that_fails_its_schema_leaves_the_question_open(nested, world):
    ask = asks("how much?", response_schema=Decision)
    graph = world.compile(chain(Log, ask=chain(Log, ask=ask).compile() if nested else ask))
    (asked,) = graph.invoke({"log": []}, T)["__interrupt__"]
    assert asked.response_schema == Decision.model_json_schema()
    with pytest.raises(pydantic.ValidationError) as refusal:
        graph.invoke(Command(resume={"amount": "lots"}), T)
    assert is_invalid_resume(refusal.value)
    assert graph.get_state(T).interrupts == (asked,)
    assert graph.invoke(None, T)["__interrupt__"] == [asked]
    assert graph.invoke(Command(resume={"amount": "5"}), T) == {"log": [Decision(amount=5)]}


def test_a_json_schema_is_shown_and_not_enforced(world):
    graph = world.compile(chain(Log, ask=asks("?", response_schema={"type": "integer"})))
    assert graph.invoke({"log": []}, T)["__interrupt__"][0].response_schema == {"type": "integer"}
    assert graph.invoke(Command(resume="text"), T) == {"log": ["text"]}


def test_a_router_can_ask(world):
    builder = chain(Log, "a").add_node("b", says("b")).add_conditional_edges("a", lambda state: interrupt("where?"))
    graph = world.compile(builder)
    assert questions(graph.invoke({"log": []}, T)) == ["where?"]
    assert graph.invoke(Command(resume="b"), T) == {"log": ["a", "b"]}


def test_without_a_checkpointer_a_run_pauses_but_cannot_resume():
    graph = chain(Log, ask=asks("?")).compile()
    assert questions(graph.invoke({"log": []})) == ["?"]
    with pytest.raises(RuntimeError, match="needs a checkpointer"):
        graph.invoke(Command(resume="yes"))


@pytest.mark.parametrize("where", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}], ids=str)
@pytest.mark.parametrize("per_call", [False, True])
def test_a_breakpoint_streams_an_empty_tuple_and_is_passed_on_resume(where, per_call, world):
    graph, options = world.compile(chain(Log, "a", "b"), **({} if per_call else where)), where if per_call else {}
    chunks = graph.stream({"log": []}, T, stream_mode="updates", **options)
    assert chunks == [{"a": {"log": ["a"]}}, {"__interrupt__": ()}]
    assert graph.get_state(T).next == ("b",)
    assert graph.invoke(None, T, **options) == {"log": ["a", "b"]}


def test_a_breakpoint_stops_each_time_round_a_loop(world):
    builder = chain(Log, "a").add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 2 else END)
    graph = world.compile(builder, interrupt_before="*")
    assert [graph.invoke(given, T)["log"] for given in ({"log": []}, None, None)] == [[], ["a"], ["a", "a"]]
    assert graph.get_state(T).next == ()


def test_a_half_full_join_and_a_deferred_node_survive_a_pause(world):
    builder = abreast(Log, a=says("a"), b=says("b")).add_node("ask", asks("?")).add_edge("b", "ask")
    builder.add_node("joined", says("joined")).add_edge(["a", "ask"], "joined")
    graph = world.compile(builder.add_node("last", says("last"), defer=True).add_edge("a", "last"))
    graph.invoke({"log": []}, T)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "b", "yes", "joined", "last"]}


@pytest.mark.parametrize("in_advance", [False, True])
@pytest.mark.parametrize("then", ["retried", "paused"])
def test_an_edit_of_an_answer_is_made_once_and_does_not_reach_the_caller(world, then, in_advance):
    outages, given = [ConnectionError()] * (then == "retried"), {"by": ["ann"]}

    def approve(state):
        (answer := interrupt("who?"))["by"].append("node")
        if outages:
            raise outages.pop()
        return {"log": [answer, then == "paused" and interrupt("sure?")]}

    builder = StateGraph(Log).add_node(approve, retry_policy=RetryPolicy(0, jitter=False))
    graph = world.compile(builder.add_edge(START, "approve"))
    graph.invoke({"log": []}, T, interrupt_before=["approve"] if in_advance else None)
    result = graph.invoke(Command(resume=given), T)
    if then == "paused":
        result = graph.invoke(Command(resume=True), T)
    assert (result["log"][0], given) == ({"by": ["ann", "node"]}, {"by": ["ann"]})
