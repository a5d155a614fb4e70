import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from durability.support import Log, T, abreast, asks, chain, says, thread
from run.support import Elsewhere
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import AlreadyAnsweredError, SerializationError, ThreadBusyError, UnknownInterruptError
from stepgraph.func import entrypoint, task
from stepgraph.runtime import RunControl
from stepgraph.types import Command, Migration, interrupt
from threads.workers import OWNED, Held, Process, die_in, status

EMPTY = {"log": []}


class Fatal:
    """A node that kills each process that it is given, in turn, and otherwise logs."""

    def __init__(self, store):
        self.store, self.process, self.calls = store, None, 0

    def next_process(self):
        self.process = Process(self.store)
        return self.process

    def __call__(self, state):
        self.calls += 1
        if self.process and not self.process.dead:
            self.process.kill()
        return {"log": ["survived"]}


def taken(found):
    return [(one.thread_id, one.status) for one in found]


def test_a_killed_run_is_taken_up_where_it_stopped(world):
    fatal, calls = Fatal(world.saver.target), []
    builder = chain(Log, a=says("a", calls), fatal=fatal, b=says("b"))
    die_in(fatal.next_process(), builder, EMPTY)
    assert [(one.status, one.next) for one in world.saver.threads(status="stalled")] == [("stalled", ("fatal",))]
    assert world.compile(builder, name="other", if_busy="reject").recover() == []
    graph = world.compile(builder, **OWNED)
    assert taken(graph.recover()) == [("t", "finished")]
    assert (graph.get_state(T).values["log"], calls, graph.recover()) == (["a", "survived", "b"], ["a"], [])


def test_an_answer_to_one_of_a_tasks_questions_is_acted_on_after_a_kill(world):
    paid = []

    @task
    def pay(name):
        if interrupt(name):
            paid.append(name)

    def pays_both(state):
        for call in [pay("ada"), pay("bob")]:
            call.result()

    builder = chain(Log, pays_both=pays_both)
    graph = world.compile(builder, **OWNED)
    first, second = graph.invoke(EMPTY, T)["__interrupt__"]
    process = Process(world.saver.target, lambda ns, records: any(key.endswith("resume") for key in records))
    die_in(process, builder, Command(resume={first.id: True}))
    assert (status(world.saver), paid) == ("stalled", [])
    assert (taken(graph.recover()), paid) == ([("t", "paused")], [first.value])
    assert ([one.id for one in graph.get_state(T).interrupts], graph.recover()) == ([second.id], [])


def test_a_question_expires_in_a_copy_that_was_made_under_a_lease(world):
    builder = chain(Log, ask=asks("?", expires=0, default="late"))
    graph = world.compile(builder, **OWNED)
    graph.invoke(EMPTY, T)
    die_in(Process(world.saver.target, lambda ns, records: "lease" in records), builder, None)
    world.saver.copy_thread("t", "copy")
    assert sorted(taken(graph.recover())) == [("copy", "finished"), ("t", "finished")]
    assert graph.get_state(thread("copy")).values == {"log": ["late"]}


def test_threads_that_rest_or_run_are_left_alone(world):
    held = Held()
    world.compile(chain(Log, ask=asks("?", expires=3600)), **OWNED).invoke(EMPTY, thread("paused"))
    world.compile(chain(Log, "a"), **OWNED, interrupt_before=["a"]).invoke(EMPTY, thread("at a breakpoint"))
    with pytest.raises(ZeroDivisionError):
        world.compile(chain(Log, a=lambda state: 1 / 0), **OWNED).invoke(EMPTY, thread("failed"))
    graph = world.compile(chain(Log, held=held), **OWNED)
    with held.during(graph.invoke, EMPTY, T):
        assert graph.recover() == []
        assert [one.status for one in world.saver.threads()] == ["running", "failed", "unfinished", "paused"]


def test_racing_workers_take_each_thread_once(world):
    fatal = Fatal(world.saver.target)
    builder, names = chain(Log, fatal=fatal), [f"t{number}" for number in range(8)]
    for name in names:
        die_in(fatal.next_process(), builder, EMPTY, thread(name))
    workers = [builder.compile(Process(world.saver.target), **OWNED) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = [one.thread_id for found in pool.map(lambda worker: worker.recover(), workers) for one in found]
    assert (sorted(found), fatal.calls) == (names, 16)


def test_a_recovered_run_has_its_context_and_the_plain_part_of_its_config(world):
    fatal = Fatal(world.saver.target)

    def shows(state, config, runtime):
        assert "team" not in config["configurable"]
        return {
            "log": [
                runtime.context,
                config["configurable"]["user"],
                config["metadata"]["by"],
                config["recursion_limit"],
            ]
        }

    builder = chain(Log, ask=asks("?"), fatal=fatal, shows=shows)
    world.compile(builder, **OWNED).invoke(EMPTY, thread(team="red"))
    die_in(
        fatal.next_process(),
        builder,
        Command(resume=1),
        {**thread(user="ada"), "metadata": {"by": "bob", "user": "other"}, "recursion_limit": 9},
    )
    graph = world.compile(builder, **OWNED)
    graph.recover(context=lambda info: info.metadata["team"].upper())
    assert graph.get_state(T).values["log"] == [1, "survived", "RED", "ada", "bob", 9]


def test_the_context_may_be_awaited():
    async def context(info):
        return info.thread_id

    builder = chain(Log, ask=asks("?", expires=0), shows=lambda state, runtime: {"log": [runtime.context]})
    graph = builder.compile(InMemorySaver(), **OWNED)
    graph.invoke(EMPTY, T)
    asyncio.run(graph.arecover(context=context))
    assert graph.get_state(T).values == {"log": [None, "t"]}


def test_one_failure_does_not_stop_the_rest(world, caplog):
    builder = chain(Log, ask=asks("?", expires=0), divide=lambda state: {"log": [1 / state["log"][0]]})
    graph = world.compile(builder, **OWNED)
    for name, number in (("raises", 0), ("no context", 1), ("fine", 1)):
        graph.invoke({"log": [number]}, thread(name))
    found = graph.recover(context=lambda info: {"raises": 1, "fine": 1}[info.thread_id])
    assert taken(found) == [("raises", "failed"), ("fine", "finished")]
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError, KeyError]


def test_a_thread_that_kills_its_workers_is_given_up(world):
    fatal = Fatal(world.saver.target)
    builder = chain(Log, fatal=fatal)
    die_in(fatal.next_process(), builder, EMPTY)
    for _ in range(3):
        assert status(world.saver) == "stalled"
        die_in(fatal.next_process(), builder, "recover")
    graph = world.compile(builder, **OWNED)
    assert taken(world.saver.threads(status="failed")) == taken(graph.recover()) == [("t", "failed")]
    assert (graph.recover(), taken(world.saver.threads(status="failed")), fatal.calls) == ([], [("t", "failed")], 4)
    assert graph.invoke(None, T) == {"log": ["survived"]}


def _calls_in_a_row(step):
    return entrypoint()(lambda state: {"log": [task(step)(number).result() and number for number in range(6)]})


@pytest.mark.parametrize("inner", [lambda step: chain(Log, **dict.fromkeys("abcdef", step)).compile(), _calls_in_a_row])
def test_progress_inside_a_node_counts(inner):
    fatal, lives = Fatal(InMemorySaver()), []

    def step(state):
        lives.append(fatal.process)
        return fatal(state) if lives.count(fatal.process) > 1 else {"log": ["done"]}

    builder = chain(Log, inner=inner(step))
    die_in(fatal.next_process(), builder, EMPTY)
    for _ in range(4):
        die_in(fatal.next_process(), builder, "recover")
    assert taken(builder.compile(fatal.store, **OWNED).recover()) == [("t", "finished")]


@pytest.mark.parametrize("breakpoint", [{"interrupt_before": ["pay"]}, {"interrupt_after": ["check"]}])
@pytest.mark.parametrize("where", ["graph", "call", "subgraph"])
def test_recovery_does_not_pass_a_breakpoint(breakpoint, where):
    calls, store = [], InMemorySaver()
    builder = chain(Log, check=says("check", calls), pay=says("pay", calls))
    if where == "subgraph":
        builder = chain(Log, inner=builder.compile(**breakpoint))
    options = breakpoint if where == "graph" else {}
    process = Process(store, lambda ns, records: bool(calls) and "lease" not in records)
    die_in(process, builder, EMPTY, call=breakpoint if where == "call" else {}, **options)
    graph = builder.compile(store, **OWNED, **options)
    assert (taken(graph.recover()), calls) == ([("t", "unfinished")], ["check"])
    graph.invoke(None, T)
    assert calls == ["check", "pay"]


def test_recovery_goes_on_past_a_breakpoint_that_somebody_has_passed():
    fatal = Fatal(InMemorySaver())
    builder, options = chain(Log, "check", fatal=fatal), {"interrupt_before": ["fatal"], "interrupt_after": ["check"]}
    graph = builder.compile(fatal.store, **OWNED, **options)
    graph.invoke(EMPTY, T)
    die_in(fatal.next_process(), builder, None, **options)
    die_in(fatal.next_process(), builder, "recover", **options)
    assert taken(graph.recover()) == [("t", "finished")]


def test_a_drained_recovery_leaves_its_threads_to_another(world):
    control = RunControl()
    builder = chain(Log, ask=asks("?", expires=0), stop=lambda state: control.request_drain(), last=says("last"))
    graph = world.compile(builder, **OWNED)
    for name in "ab":
        graph.invoke(EMPTY, thread(name))
    assert taken(graph.recover(control=control)) == [("a", "stalled")]
    assert sorted(taken(graph.recover())) == [("a", "finished"), ("b", "finished")]


def test_an_old_worker_leaves_migrated_threads_to_a_new_one(world):
    builder = chain(Log, ask=asks("?", expires=0))
    new = world.compile(builder, **OWNED, migrations=[Migration()])
    new.invoke(EMPTY, T)
    assert (world.compile(builder, **OWNED).recover(), taken(new.recover())) == ([], [("t", "finished")])


@pytest.mark.parametrize("depth", [0, 1])
def test_an_old_worker_leaves_a_thread_that_waits_on_a_new_node(depth, caplog):
    def build(**more):
        builder = chain(Log, "a", **more)
        return chain(Log, inner=builder.compile()) if depth else builder

    fatal = Fatal(InMemorySaver())
    die_in(fatal.next_process(), build(new=fatal), EMPTY, thread(f"at depth {depth}"))
    old = build().compile(fatal.store, **OWNED)
    assert [old.recover() for _ in range(4)] == [[]] * 4 and caplog.text.count("left for another graph") == 1
    assert [one.status for one in build(new=fatal).compile(fatal.store, **OWNED).recover()] == ["finished"]


def test_a_deadline_passes_no_siblings_breakpoint():
    calls = []
    gated = chain(Log, "check", pay=says("pay", calls)).compile(interrupt_before=["pay"])
    asking = chain(Log, ask=asks("?", expires=0)).compile(interrupt_before=["ask"])
    graph = abreast(Log, gated=gated, ask=asks("?", expires=0)).compile(InMemorySaver(), **OWNED)
    graph.invoke(EMPTY, T)
    assert (taken(graph.recover()), calls) == ([("t", "unfinished")], [])
    passed = chain(Log, inner=asking).compile(InMemorySaver(), name="support")
    for value in (EMPTY, None):
        passed.invoke(value, T)
    assert taken(passed.copy({"if_busy": "reject"}).recover()) == [("t", "finished")]


@pytest.mark.parametrize("options", [{"name": "support"}, {"if_busy": "wait"}])
def test_recovery_needs_a_name_and_leases(options):
    with pytest.raises(ValueError, match="a name and leases"):
        chain(Log, "a").compile(InMemorySaver(), **options).recover()


def refund(state):
    return {"log": [interrupt("Refund?", expires=0, default={"refund": False})]}


ASKERS = {
    "a node": lambda: chain(Log, ask=refund),
    "a subgraph": lambda: chain(Log, outer=chain(Log, inner=chain(Log, ask=refund).compile()).compile()),
    "a subgraph that stores nothing": lambda: chain(Log, inner=chain(Log, ask=refund).compile(False)),
    "a task": lambda: chain(Log, calls=lambda state: task(refund)(state).result()),
    "a handler": lambda: chain(Log, fails=lambda state: 1 / 0).set_node_defaults(error_handler=refund),
    "a remote node": lambda: chain(Log, "a").add_node("ask", refund, executor=Elsewhere()).add_edge("a", "ask"),
}


@pytest.mark.parametrize("asker", ASKERS)
def test_an_expired_question_gets_its_default(world, asker):
    graph = world.compile(ASKERS[asker](), **OWNED)
    (question,) = graph.invoke(EMPTY, T)["__interrupt__"]
    assert graph.get_state(T).interrupts[0].expires_at == question.expires_at <= datetime.now(UTC)
    assert taken(graph.recover()) == [("t", "finished")]
    assert graph.get_state(T).values["log"][-1] == {"refund": False}


def test_a_question_keeps_its_deadline_while_its_sibling_expires(world):
    soon = asks("soon", expires=timedelta(0), default="no")
    builder = chain(
        Log, inner=abreast(Log, later=asks("later", expires=3600), never=asks("never"), soon=soon).compile()
    )
    graph = world.compile(builder, **OWNED)
    before = {one.value: one.expires_at for one in graph.invoke(EMPTY, T)["__interrupt__"]}
    assert taken(graph.recover()) == [("t", "paused")]
    assert {one.value: one.expires_at for one in graph.get_state(T).interrupts} == {
        "later": before["later"],
        "never": None,
    }
    assert graph.recover() == []


def test_a_late_answer_counts_until_the_default_has_been_given(world):
    graph = world.compile(chain(Log, ask=asks("?", expires=datetime(2001, 1, 1), default="no")), **OWNED)
    graph.invoke(EMPTY, T)
    assert (graph.invoke(Command(resume="yes"), T), graph.recover()) == ({"log": ["yes"]}, [])


def test_once_the_default_is_stored_no_answer_replaces_it():
    fatal, held = Fatal(InMemorySaver()), Held()

    def ask(state):
        answer = interrupt("?", expires=0, default="no")
        return fatal(state) and held(state) and {"log": [answer]}

    builder = chain(Log, ask=ask)
    graph = builder.compile(fatal.store, **OWNED)
    graph.invoke(EMPTY, T)
    die_in(fatal.next_process(), builder, "recover")
    with pytest.raises(AlreadyAnsweredError):
        graph.invoke(Command(resume="yes"), T)
    with held.during(graph.recover), pytest.raises(ThreadBusyError):
        graph.invoke(Command(resume="yes"), T)
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume="yes"), T)
    assert graph.get_state(T).values == {"log": ["no"]}


def test_an_answer_that_is_just_quicker_than_the_worker_counts_alone():
    graph = chain(Log, ask=asks("?", expires=0, default="no")).compile(InMemorySaver(), **OWNED)
    graph.invoke(EMPTY, T)
    assert graph.recover(context=lambda info: graph.invoke(Command(resume="yes"), T)) == []
    assert graph.get_state(T).values == {"log": ["yes"]}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"default": False}, ValueError, "Give expires too"),
        ({"expires": "1h"}, TypeError, "expires takes seconds"),
        ({"expires": float("nan")}, ValueError, "expires=nan"),
        ({"expires": float("inf")}, ValueError, "leave it out"),
        ({"expires": 1, "default": lambda: 0}, SerializationError, "the default of an interrupt"),
        ({"expires": 1, "default": "maybe", "response_schema": bool}, ValueError, "does not fit the response_schema"),
    ],
)
def test_a_bad_deadline_is_refused_when_the_question_is_asked(options, error, words):
    with pytest.raises(error, match=words):
        chain(Log, ask=asks("?", **options)).compile(InMemorySaver()).invoke(EMPTY, T)


def test_recover_leaves_the_threads_of_an_async_graph_to_arecover():
    async def ask(state):
        return {"log": [interrupt("?", expires=0, default="no")]}

    graph = chain(Log, ask=ask).compile(InMemorySaver(), **OWNED)
    asyncio.run(graph.ainvoke(EMPTY, T))
    with pytest.raises(TypeError, match="Use arecover"):
        graph.recover()
    assert taken(asyncio.run(graph.arecover())) == [("t", "finished")]
