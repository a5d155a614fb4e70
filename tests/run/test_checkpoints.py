"""Threads, their history, when it is saved, and its upkeep."""

import dataclasses
import operator
from typing import Annotated, Any, TypedDict

import pydantic
import pytest

from durability.support import Log, T, abreast, asks, chain, checkpoint_id, says, thread, world_fixture  # noqa: F401
from stepgraph.channels import UntrackedValue
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import EmptyInputError, GraphRecursionError, InvalidUpdateError, StorageError
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Overwrite, Send, interrupt


def steps(history):
    return [one.metadata["step"] for one in history]


def fails_once(word):
    outages = [ConnectionError("down")]

    def node(state):
        if outages:
            raise outages.pop()
        return {"log": [word]}

    return node


def test_a_thread_carries_its_state_and_its_step_count_from_run_to_run(world):
    graph = world.compile(chain(Log, "a"))
    graph.invoke({"log": ["1"]}, T)
    assert graph.invoke({"log": ["other"]}, thread("u")) == {"log": ["other", "a"]}
    assert graph.invoke({"log": ["2"]}, T) == {"log": ["1", "a", "2", "a"]}
    history = graph.get_state_history(T)
    assert [(one.metadata["step"], one.metadata["source"], one.next) for one in history] == [
        (4, "loop", ()),
        (3, "loop", ("a",)),
        (2, "input", (START,)),
        (1, "loop", ()),
        (0, "loop", ("a",)),
        (-1, "input", (START,)),
    ]
    assert [one.parent_config for one in history] == [*(one.config for one in history[1:]), None]
    assert history[1].tasks[0].result == {"log": ["a"]}
    assert history[0] == graph.get_state(T)


def test_an_unknown_thread_is_empty_and_a_finished_one_returns_its_state(world):
    graph = world.compile(chain(Log, "a"))
    state = graph.get_state(T)
    assert (state.values, state.next, state.metadata, graph.get_state_history(T)) == ({}, (), None, [])
    with pytest.raises(EmptyInputError, match="'t' does not exist"):
        graph.invoke(None, T)
    graph.invoke({"log": []}, T)
    assert graph.invoke(None, T) == {"log": ["a"]}
    assert len(graph.get_state_history(T)) == 3


def test_a_missing_thread_id_or_checkpointer_is_named(world):
    with pytest.raises(ValueError, match="thread_id"):
        world.compile(chain(Log, "a")).invoke({"log": []})
    with pytest.raises(ValueError, match="No checkpointer"):
        chain(Log, "a").compile().get_state(T)


def test_history_takes_filter_before_and_limit(world):
    graph = world.compile(chain(Log, "a", "b"))
    graph.invoke({"log": []}, {**T, "metadata": {"user": "ada"}})
    graph.invoke({"log": []}, thread(user="bob"))
    everything = graph.get_state_history(T)
    assert steps(graph.get_state_history(T, limit=2)) == [6, 5]
    assert steps(graph.get_state_history(T, limit=0)) == []
    assert steps(graph.get_state_history(T, filter={"source": "input"})) == [3, -1]
    assert steps(graph.get_state_history(T, filter={"user": "ada"}, limit=2)) == [2, 1]
    assert steps(graph.get_state_history(T, filter={"user": "bob"}, before=everything[1].config)) == [4, 3]
    assert graph.get_state_history(everything[3].config) == [everything[3]]


def test_history_is_read_only_as_far_as_it_is_used():
    class Counting(InMemorySaver):
        rows = 0

        def read(self, *args):
            found = super().read(*args)
            self.rows += len(found)
            return found

    builder = chain(Log, "a").add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 1000 else END)
    graph = builder.compile(checkpointer=Counting())
    graph.invoke({"log": []}, T)
    assert next(graph.get_state_history(T)).metadata["step"] == 1000
    assert graph.checkpointer.rows < 200


def test_the_saver_shows_channels_versions_and_pending_writes(world):
    world.compile(chain(Log, "a", "b"), interrupt_before=["b"]).invoke({"log": []}, T)
    newest, older, _ = world.saver.list(T)
    assert newest == world.saver.get_tuple(T)
    assert newest.checkpoint == world.saver.get(T)
    assert older == world.saver.get_tuple(newest.parent_config)
    shown = newest.checkpoint
    assert shown["channel_values"] == {"log": ["a"], "branch:to:b": None}
    assert shown["updated_channels"] == ["branch:to:b", "log"]
    assert shown["versions_seen"]["a"] == {"branch:to:a": older.checkpoint["channel_versions"]["branch:to:a"]}
    assert shown["channel_versions"]["log"] > older.checkpoint["channel_versions"]["log"]
    assert [write[1:] for write in older.pending_writes] == [("log", ["a"]), ("branch:to:b", None)]
    assert world.saver.get_tuple(thread("unknown")) is None


def test_the_saver_lists_one_namespace_one_thread_or_all(world):
    graph = world.compile(chain(Log, inner=chain(Log, "a").compile()))
    for name in "tu":
        graph.invoke({"log": []}, thread(name))
    assert [len(world.saver.list(config)) for config in (thread(checkpoint_ns=""), T, None)] == [3, 6, 12]
    assert len(world.saver.list(None, limit=7)) == 7
    assert steps(world.saver.list(None, filter={"source": "input"})) == [-1] * 4


def test_the_checkpoints_stream_matches_the_history(world):
    graph = world.compile(chain(Log, "a", "b"))
    chunks = graph.stream({"log": []}, T, stream_mode="checkpoints")
    assert [(c["config"], c["values"], tuple(c["next"]), c["metadata"]) for c in reversed(chunks)] == [
        (one.config, one.values, one.next, one.metadata) for one in graph.get_state_history(T)
    ]


def test_durability_exit_saves_once(world):
    graph = world.compile(chain(Log, "a", flaky=fails_once("flaky"), ask=asks("?")))
    with pytest.raises(ConnectionError):
        graph.invoke({"log": []}, T, durability="exit")
    graph.invoke(None, T, durability="exit")
    assert graph.invoke(Command(resume="yes"), T, durability="exit") == {"log": ["a", "flaky", "yes"]}
    assert steps(graph.get_state_history(T)) == [3, 2, 1]
    with pytest.raises(ValueError, match="'sync', 'async' or 'exit'"):
        graph.invoke(None, T, durability="never")


def test_checkpoint_every_saves_each_nth_step_and_at_a_pause_a_failure_and_the_end(world):
    nodes = {f"n{step}": says(step) for step in range(1, 11)} | {"n6": asks("?"), "n8": fails_once(8)}
    graph = world.compile(chain(Log, **nodes), checkpoint_every=4)
    graph.invoke({"log": []}, T)
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume=6), T)
    graph.invoke(None, T)
    history = graph.get_state_history(T)
    assert steps(history) == [10, 8, 7, 5, 4, 0, -1]
    assert [one.values["log"] for one in history] == [list(range(1, step + 1)) for step in steps(history)]


def test_after_a_failed_step_the_state_is_the_last_checkpoints_and_siblings_do_not_rerun(world):
    calls = []
    graph = world.compile(abreast(Log, a=says("a", calls), flaky=fails_once("flaky")), executor="inline")
    with pytest.raises(ConnectionError):
        graph.invoke({"log": ["input"]}, T)
    state = graph.get_state(T)
    assert (state.values, state.next) == ({"log": ["input"]}, ("flaky",))
    assert [(task.result, task.error) for task in state.tasks] == [
        ({"log": ["a"]}, None),
        (None, "ConnectionError('down')"),
    ]
    assert graph.invoke(None, T) == {"log": ["input", "a", "flaky"]}
    assert calls == ["a"]


@pytest.mark.parametrize("source", [START, "a"])
def test_a_router_that_failed_is_tried_again(source, world):
    outage = fails_once("")
    builder = chain(Log, "a").add_node("b", says("b"))
    graph = world.compile(builder.add_conditional_edges(source, lambda state: outage(state) and [Send("b", {})]))
    with pytest.raises(ConnectionError):
        graph.invoke({"log": []}, T)
    assert graph.invoke(None, T) == {"log": ["a", "b"]}


def test_a_write_that_the_reducer_refused_is_made_again_and_history_stays_readable(world):
    results = [["good"], "not a list"]
    graph = world.compile(chain(Log, write=lambda state: {"log": results.pop()}))
    with pytest.raises(TypeError):
        graph.invoke({"log": ["input"]}, T)
    assert [one.values["log"] for one in graph.get_state_history(T)] == [["input"], []]
    assert graph.invoke(None, T) == {"log": ["input", "good"]}


def test_clashing_writes_leave_a_thread_that_can_be_read_and_restarted(world):
    class State(TypedDict):
        n: int

    graph = world.compile(abreast(State, a=lambda state: {"n": 1}, b=lambda state: {"n": 2} if not state["n"] else {}))
    with pytest.raises(InvalidUpdateError):
        graph.invoke({"n": 0}, T)
    assert graph.get_state(T).values == {"n": 0}
    assert graph.invoke({"n": 5}, T) == {"n": 1}


def test_a_state_that_fails_validation_can_be_read_and_repaired(world):
    class Stock(pydantic.BaseModel):
        count: int = 0

    graph = world.compile(chain(Stock, spoil=lambda s: {"count": "many"}, use=lambda s: {"count": s.count + 1}))
    with pytest.raises(pydantic.ValidationError):
        graph.invoke({"count": 1}, T)
    assert [one.values for one in graph.get_state_history(T, limit=2)] == [{"count": "many"}, {"count": 1}]
    graph.update_state(T, {"count": 7})
    assert graph.invoke(None, T) == {"count": 8}


def test_a_run_that_met_its_recursion_limit_goes_on(world):
    graph = world.compile(chain(Log, *"abcd"))
    with pytest.raises(GraphRecursionError):
        graph.invoke({"log": []}, {**T, "recursion_limit": 2})
    assert graph.invoke(None, T) == {"log": list("abcd")}


def test_a_stream_that_is_closed_early_keeps_what_it_showed():
    calls = []
    graph = chain(Log, a=says("a", calls), b=says("b", calls)).compile(InMemorySaver(), checkpoint_every=10)
    stream = graph.stream({"log": []}, T, stream_mode="updates")
    assert next(stream) == {"a": {"log": ["a"]}}
    stream.close()
    assert graph.invoke(None, T)["log"] == calls == ["a", "b"]


def test_reducers_behave_the_same_across_a_pause(world):
    """One that extends in place, one behind other metadata, one with a default, and an early Overwrite."""

    @dataclasses.dataclass
    class State:
        rows: Annotated[list, operator.iadd, "a remark"]
        tags: Annotated[list | None, lambda old, new: (old or []) + new] = None
        fuel: Annotated[int, operator.add] = 40

    def first(state):
        return {"rows": [1], "tags": Overwrite(["x"]), "fuel": -1}

    builder = abreast(State, first=first, ask=lambda state: {"rows": [interrupt("?")], "fuel": -2})
    graph = world.compile(builder.add_conditional_edges("first", lambda state: END))
    graph.invoke({"rows": [0]}, T)
    assert graph.get_state(T).values == graph.get_state(T).values == {"rows": [0, 1], "tags": ["x"], "fuel": 39}
    assert graph.invoke(Command(resume=2), T) == {"rows": [0, 2, 1], "tags": ["x"], "fuel": 37}
    assert graph.get_state_history(T)[1].values["rows"] == [0]
    assert graph.invoke({"rows": []}, T)["fuel"] == 36


def test_an_edit_in_place_that_is_not_returned_never_reaches_the_store(world):
    def meddle(state):
        state["log"].append("smuggled")

    graph = world.compile(chain(Log, "a", meddle=meddle))
    graph.invoke({"log": []}, T)
    assert [one.values["log"] for one in graph.get_state_history(T)] == [["a"], ["a"], [], []]


def test_private_state_lasts_from_run_to_run_and_is_never_shown(world):
    def count(state, runtime):
        visits = (runtime.private or {"secret": 0})["secret"] + 1
        return {"log": [visits], "__private__": {"secret": visits}}

    graph = world.compile(chain(Log, count=count, other=lambda state, runtime: {"log": [runtime.private, *state]}))
    modes = ["values", "updates", "tasks", "checkpoints", "debug"]
    shown = [graph.stream({"log": []}, T, stream_mode=modes), graph.invoke({"log": []}, T)]
    assert shown[1] == {"log": [1, None, "log", 2, None, "log"]}
    shown += [graph.get_state_history(T), world.saver.list(T)]
    assert "secret" not in repr(shown)
    assert "__private__" not in repr(shown)


def test_an_untracked_value_is_stored_nowhere_however_it_travels(world):
    class State(Log):
        client: Annotated[Any, UntrackedValue]

    inner = chain(State, use=lambda state: {"log": [len(state["client"])], "client": "secret from a subgraph"})
    builder = chain(State, open=lambda state: {"client": state["client"] + " from a node"})
    builder.add_node("inner", inner.compile(), writes_only=True).add_node("ask", asks("?")).add_edge("inner", "ask")
    graph = world.compile(builder.add_conditional_edges("open", lambda state: [Send("inner", state)]))
    assert graph.invoke({"log": [], "client": "secret"}, T)["log"] == [len("secret from a node")]
    graph.invoke(Command(resume="yes", update={"client": "secret from a command"}), T)
    graph.update_state(T, {"client": "secret from an update"}, as_node="open")
    assert b"yes" in world.stored_bytes()
    assert b"secret" not in world.stored_bytes()
    assert "client" not in graph.get_state(T).values


def approval():
    inner = chain(Log, "b", ask=asks("?")).compile()
    return chain(Log, "a").add_node("inner", inner, writes_only=True).add_edge("a", "inner")


def test_deleting_a_thread_removes_its_subgraphs_too_and_spares_other_threads(world):
    graph = world.compile(approval())
    for name in ("t", "t2"):
        graph.invoke({"log": [name]}, thread(name))
    world.saver.delete_thread("t")
    world.saver.delete_thread("never existed")
    assert {name for name, _ in world.saver.target.logs()} == {"t2"}
    assert graph.invoke({"log": []}, T)["log"] == ["a"]
    world.saver.prune(["t", "t2"], strategy="delete")
    assert world.stored_bytes() == b""


def test_a_copy_has_the_whole_history_and_a_life_of_its_own(world):
    graph = world.compile(approval())
    graph.invoke({"log": []}, T)
    world.saver.copy_thread("t", "copy")
    assert [one.checkpoint for one in world.saver.list(thread("copy"))] == [o.checkpoint for o in world.saver.list(T)]
    assert graph.invoke(Command(resume="no"), thread("copy")) == {"log": ["a", "b", "no"]}
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "b", "yes"]}
    with pytest.raises(ValueError, match="'copy' already exists"):
        world.saver.copy_thread("t", "copy")
    with pytest.raises(ValueError, match="no thread 'typo'"):
        world.saver.copy_thread("typo", "new")


@pytest.mark.parametrize("keep", [1, 3, 100, 10**30])
def test_pruning_keeps_the_newest_checkpoints_and_a_pause_deep_inside(keep, world):
    graph = world.compile(approval())
    graph.invoke({"log": ["x" * 200]}, T)
    graph.invoke(Command(resume="first"), T)
    graph.invoke({"log": []}, T)
    before = graph.get_state_history(T)[:keep]
    world.saver.prune(["t", "unknown"], keep=keep)
    after = graph.get_state_history(T)
    assert after == [*before[:-1], before[-1]._replace(parent_config=None)]
    assert graph.invoke(Command(resume="second"), T)["log"][1:] == ["a", "b", "first", "a", "b", "second"]


def test_pruning_keeps_the_memory_of_a_persistent_subgraph(world):
    inner = chain(Log, "seen").compile(checkpointer=True)
    graph = world.compile(chain(Log, call=lambda state: {"log": [len(inner.invoke({"log": []})["log"])]}))
    for _ in range(3):
        result = graph.invoke({"log": []}, T)
        world.saver.prune(["t"])
    assert result == {"log": [1, 2, 3]}


def test_a_pruned_checkpoint_is_an_error_to_run_from(world):
    graph = world.compile(chain(Log, "a"))
    graph.invoke({"log": []}, T)
    old = graph.get_state_history(T)[1]
    world.saver.prune(["t"])
    with pytest.raises(ValueError, match=f"{checkpoint_id(old)}.*pruned"):
        graph.invoke(None, old.config)


def test_history_that_is_pruned_while_it_is_read_is_not_cut_short_in_silence():
    graph = chain(Log, *"abcdefghijkl").compile(checkpointer=InMemorySaver())
    graph.invoke({"log": []}, T)
    history = graph.get_state_history(T)
    next(history)
    graph.checkpointer.prune(["t"])
    with pytest.raises(StorageError, match="changed or pruned"):
        list(history)


@pytest.mark.parametrize(
    ("threads", "options", "message"),
    [("t", {}, r"write \['t'\]"), (["t"], {"keep": 0}, "at least 1"), (["t"], {"strategy": "all"}, "keep_latest")],
)
def test_a_prune_that_is_asked_wrongly_removes_nothing(threads, options, message):
    graph = StateGraph(Log).add_node("a", says("a")).add_edge(START, "a").compile(checkpointer=InMemorySaver())
    graph.invoke({"log": []}, T)
    with pytest.raises((TypeError, ValueError), match=message):
        graph.checkpointer.prune(threads, **options)
    assert len(list(graph.get_state_history(T))) == 3
