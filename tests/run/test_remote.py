"""The contract of remote executors, through a pool of processes and plain pickle."""

import asyncio
import multiprocessing
import operator
import os
import pickle
import site
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.config import get_config, get_stream_writer
from stepgraph.errors import GraphDrained, NodeTimeoutError, is_invalid_resume
from stepgraph.executors import BaseExecutor
from stepgraph.func import task
from stepgraph.graph import START, StateGraph
from stepgraph.runtime import RunControl
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import Command, RetryPolicy, Send, TimeoutPolicy, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)
PATIENCE = 60


def serve(data, pipe):
    job, function = pickle.loads(data)

    def obey():
        with suppress(EOFError, OSError):
            if pipe.recv():
                job.cancel()

    lock = threading.Lock()

    def send(message, last=False):
        with lock:
            pipe.send((last, message))

    threading.Thread(target=obey, daemon=True).start()
    try:
        send(job.run(function, send), last=True)
    except Exception as error:
        send(error, last=True)


class Processes(BaseExecutor):
    remote = True

    def __init__(self, pool):
        self.pool = pool

    def submit(self, job, relay):
        future, (here, there) = Future(), multiprocessing.Pipe()
        future.add_done_callback(lambda _: here.send(future.cancelled()))
        self.pool.submit(serve, pickle.dumps((job, job.function)), there)

        def listen():
            while not (heard := here.recv())[0]:
                relay(heard[1])
            if future.set_running_or_notify_cancel():
                (future.set_exception if isinstance(heard[1], Exception) else future.set_result)(heard[1])

        self.spawn(listen)
        return future


@pytest.fixture(scope="module")
def remote():
    root = Path(__file__).parents[__name__.count(".")]  # from where the workers can import this module
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), site.addsitedir, (str(root),)) as pool:
        yield Processes(pool)


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    item: Any


def chain(*nodes, **options):
    builder, last = StateGraph(State), START
    for node in nodes:
        builder.add_node(node.__name__, node, **options).add_edge(last, node.__name__)
        last = node.__name__
    return builder


def fan_out(node, count, **options):
    builder = StateGraph(State).add_node("work", node, **options)
    return builder.add_conditional_edges(START, lambda _: [Send("work", {"item": item}) for item in range(count)])


def wait_for(path):
    deadline = time.monotonic() + PATIENCE
    while not Path(path).exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.005)


def count(name):
    """Note a call in the run's folder, and say which call it is."""
    path = Path(get_config()["configurable"]["folder"], name)
    with path.open("a") as file:
        file.write(".")
    return len(path.read_text())


def in_folder(folder):
    return {"configurable": {"thread_id": "t", "folder": str(folder)}}


def first(state):
    get_stream_writer()("from first")
    return {"log": [f"first {count('first')}"]}


def ask(state):
    return {"log": [interrupt("one?"), interrupt("two?", key="two")]}


def flaky(state):
    if count("flaky") < 3:
        raise ConnectionError
    return {"log": ["steady"]}


def tally(state):
    return {"log": [len(state["log"])]}


def escape(state):
    return Command(graph=Command.PARENT, update={"log": ["escaped"]})


ASKING, FLAKY, ESCAPING = (chain(first, node).compile() for node in (ask, flaky, escape))
REMEMBERING = {"out of sight": chain(tally).compile(checkpointer=True)}


@task
def double(number):
    return 2 * number, count("double")


def calls_a_graph_that_asks(state):
    return ASKING.invoke({})


async def awaits_a_graph_that_asks(state):
    return await ASKING.ainvoke({})


def calls_a_graph_that_fails(state):
    return FLAKY.invoke({})


def calls_a_graph_that_escapes(state):
    return ESCAPING.invoke({})


def calls_a_graph_that_remembers(state):
    return {"log": [REMEMBERING["out of sight"].invoke({"log": []})["log"]]}


def calls_tasks_and_asks(state):
    return {"log": [double(1).result(), interrupt("go on?"), double(2).result()]}


@task
def lengthen(pages):
    return [*pages, str(count("lengthen")) * 3000]


def passes_a_long_list_through_tasks(state):
    pages = []
    for turn in range(8):
        pages = lengthen(pages).result()
        if turn % 3 == 2:
            interrupt("go on?")
    return {"log": [[(page[0], len(page)) for page in pages]]}


def calls_a_task_and_fails(state):
    return {"log": [double(1).result(), *flaky(state)["log"]]}


def keeps_a_secret(state, runtime):
    return {"log": [runtime.private], "__private__": (runtime.private or 0) + 1}


def describes_itself(state, config, runtime):
    info, metadata = runtime.execution_info, config["metadata"]
    assert info.checkpoint_ns == f"describes_itself:{info.task_id}" == metadata["langgraph_checkpoint_ns"]
    return {"log": [metadata["langgraph_step"], info.thread_id, info.node_attempt, runtime.context, runtime.store]}


def story(graph, config):
    """What can be read of a thread, without the ids that differ from run to run."""
    return [
        (one.values, one.next, one.metadata["step"], [(t.name, t.result, t.error) for t in one.tasks])
        for one in graph.get_state_history(config)
    ]


def without_ids(chunk):
    ns, mode, data = chunk
    if isinstance(data, dict) and "__interrupt__" in data:
        data = {**data, "__interrupt__": [question.value for question in data["__interrupt__"]]}
    return [part.partition(":")[0] for part in ns], mode, data


ANSWERS = [{}, Command(resume="a"), Command(resume="b")]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize(
    ("node", "inputs"),
    [
        (ask, ANSWERS),
        (calls_a_graph_that_asks, ANSWERS),
        (calls_a_graph_that_fails, [{}]),
        (calls_a_graph_that_escapes, [{}]),
        (calls_a_graph_that_remembers, [{}, {}, {}]),
        (calls_tasks_and_asks, ANSWERS[:2]),
        (passes_a_long_list_through_tasks, [{}, *[Command(resume="on")] * 2]),
        (calls_a_task_and_fails, [{}]),
        (keeps_a_secret, [{}, {}]),
        (describes_itself, [{}]),
    ],
)
def test_streams_and_history_equal_a_local_run(remote, invoke, tmp_path_factory, node, inputs, durability):
    def observe(executor):
        config = in_folder(tmp_path_factory.mktemp("calls"))
        graph = chain(node, retry_policy=AT_ONCE).compile(checkpointer=InMemorySaver(), executor=executor)
        options = {"stream_mode": ["values", "updates", "custom"], "subgraphs": True, "durability": durability}
        streams = [list(map(without_ids, invoke(graph, given, config, context=7, **options))) for given in inputs]
        assert graph.get_state(config).next == ()
        return streams, story(graph, config), len(list(graph.checkpointer.list(None)))

    assert observe(remote) == observe("threads")


def test_a_paused_graph_inside_an_async_node_can_be_read_and_resumed(remote, tmp_path):
    graph = chain(awaits_a_graph_that_asks).compile(checkpointer=InMemorySaver(), executor=remote)
    config = in_folder(tmp_path)
    asyncio.run(graph.ainvoke({}, config))
    inner = graph.get_state(config, subgraphs=True).tasks[0].state
    assert (inner.values, inner.next) == ({"log": ["first 1"]}, ("ask",))
    results = [asyncio.run(graph.ainvoke(answer, config)) for answer in ANSWERS[1:]]
    assert results[-1] == {"log": ["first 1", "a", "b"]}


def test_a_graph_that_remembers_goes_back_in_time_with_its_caller(remote):
    def replayed(executor):
        builder = chain(calls_a_graph_that_remembers)
        builder.add_conditional_edges(
            "calls_a_graph_that_remembers", lambda s: "calls_a_graph_that_remembers" if len(s["log"]) < 3 else []
        )
        graph = builder.compile(checkpointer=InMemorySaver(), executor=executor)
        graph.invoke({}, THREAD)
        return graph.invoke(None, next(s.config for s in graph.get_state_history(THREAD) if len(s.values["log"]) == 1))

    assert replayed(remote) == replayed("threads") == {"log": [[0], [0, 1], [0, 1, 2]]}


def remembers_beside_a_sibling(state, config):
    folder = Path(config["configurable"]["folder"])
    (folder / str(state["item"])).touch()
    wait_for(folder / str(1 - state["item"]))
    return calls_a_graph_that_remembers(state)


def test_a_graph_that_remembers_cannot_run_in_two_jobs_at_once(remote, tmp_path):
    graph = fan_out(remembers_beside_a_sibling, 2).compile(checkpointer=InMemorySaver(), executor=remote)
    with pytest.raises(RuntimeError, match="cannot run twice at once"):
        graph.invoke({}, in_folder(tmp_path))


def asks_once(state):
    return {"log": [interrupt("pay?")]}


def test_an_answer_given_in_advance_serves_one_question(remote):
    graph = fan_out(asks_once, 2).compile(checkpointer=InMemorySaver(), executor=remote, interrupt_before=["work"])
    graph.invoke({}, THREAD)
    result = graph.invoke(Command(resume="yes"), THREAD)
    assert (result["log"], len(result["__interrupt__"])) == (["yes"], 1)
    assert graph.invoke(Command(resume="no"), THREAD)["log"] in (["yes", "no"], ["no", "yes"])


def test_a_router_asks_its_own_question_after_a_remote_node(remote):
    builder = chain(asks_once).add_conditional_edges("asks_once", lambda _: interrupt("where?"))
    graph = builder.compile(checkpointer=InMemorySaver(), executor=remote)
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD)["__interrupt__"][0].value == "where?"


def asks_for_a_number(state):
    return {"item": interrupt("how many?", response_schema=int)}


def test_a_refused_answer_leaves_the_question_open(remote):
    graph = chain(asks_for_a_number).compile(checkpointer=InMemorySaver(), executor=remote)
    graph.invoke({}, THREAD)
    with pytest.raises(ValueError, match="valid integer") as caught:
        graph.invoke(Command(resume="many"), THREAD)
    assert is_invalid_resume(caught.value)
    assert graph.invoke(Command(resume="3"), THREAD)["item"] == 3


def where(state):
    return {"log": [os.getpid()]}


def test_the_nodes_of_a_subgraph_travel_while_routers_and_handlers_stay(remote):
    routed = []
    inner = chain(where).add_conditional_edges("where", lambda _: routed.append(os.getpid()) or []).compile()
    builder = StateGraph(State).add_node("inner", inner).add_node("fails", fails, error_handler=where)
    graph = builder.add_edge(START, "inner").add_edge("inner", "fails").compile(executor=remote)
    in_node, in_handler = graph.invoke({})["log"]
    assert in_node != os.getpid()
    assert routed == [in_handler] == [os.getpid()]


def fails(state):
    raise KeyError("lost") from OSError("the cause")


def test_an_exception_brings_its_traceback(remote, invoke):
    with pytest.raises(KeyError, match="lost") as caught:
        invoke(chain(fails).compile(executor=remote), {})
    trace, place = caught.value.__notes__
    assert "in fails" in trace and "OSError: the cause" in trace
    assert place == "In node 'fails' at step 1"


def exits(state):
    sys.exit(3)


def test_an_exit_reaches_the_caller_and_spares_the_worker(remote, invoke):
    with pytest.raises(SystemExit, match="3"):
        invoke(chain(exits).compile(executor=remote), {})
    assert invoke(chain(tally).compile(executor=remote), {}) == {"log": [0]}


def reads_the_store(state, store):
    return {"item": store.get(("a",), "b")}


def test_the_store_is_out_of_reach(remote):
    with pytest.raises(RuntimeError, match="'reads_the_store' runs on a remote worker"):
        chain(reads_the_store).compile(executor=remote, store=InMemoryStore()).invoke({})


def drains(state, runtime):
    runtime.control.request_drain("enough")


@pytest.mark.parametrize("control", [None, RunControl])
def test_a_node_can_drain_its_run(remote, control):
    with pytest.raises(GraphDrained, match="enough"):
        chain(drains, where).compile(executor=remote).invoke({}, control=control and control())


def notes_its_first_attempt(state, runtime, writer):
    writer(runtime.execution_info.node_first_attempt_time)
    return flaky(state)


def test_every_attempt_knows_when_the_first_began(remote, tmp_path):
    graph = chain(notes_its_first_attempt, retry_policy=AT_ONCE).compile(executor=remote)
    one, two, three = graph.invoke({}, in_folder(tmp_path), stream_mode="custom")
    assert one == two == three


async def notes_its_loop(state):
    loop = asyncio.get_running_loop()
    loop.uses = getattr(loop, "uses", 0) + 1
    return {"log": [loop.uses]}


def test_the_async_nodes_of_a_worker_share_one_loop(remote):
    assert max(asyncio.run(fan_out(notes_its_loop, 3).compile(executor=remote).ainvoke({}))["log"]) > 1


def lingers(state, runtime):
    try:
        for _ in range(PATIENCE * 200):
            runtime.heartbeat()
            time.sleep(0.005)
    except BaseException:
        count("stopped")
        raise


async def sleeps(state):
    try:
        await asyncio.sleep(2 * PATIENCE)
    finally:
        count("stopped")


@pytest.mark.parametrize("node", [lingers, sleeps])
def test_a_timeout_stops_the_node_on_its_worker(remote, tmp_path, node):
    with pytest.raises(NodeTimeoutError, match=node.__name__):
        asyncio.run(chain(node, timeout=0.3).compile(executor=remote).ainvoke({}, in_folder(tmp_path)))
    wait_for(tmp_path / "stopped")


def test_heartbeats_hold_off_an_idle_timeout(remote, tmp_path):
    policy = TimeoutPolicy(run_timeout=2, idle_timeout=1.5, refresh_on="heartbeat")
    with pytest.raises(NodeTimeoutError) as caught:
        chain(lingers, timeout=policy).compile(executor=remote).invoke({}, in_folder(tmp_path))
    assert caught.value.kind == "run"
