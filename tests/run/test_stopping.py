"""Ctrl-C, cancellation, an abandoned stream and a timeout start no further task, and leak nothing."""

import asyncio
import gc
import signal
import sys
import threading
import weakref
from contextlib import aclosing, suppress

import pytest

import stepgraph
from kernel.graphs import PATIENCE, THREAD, both, returning, wire
from stepgraph.errors import GraphDrained, NodeCancelledError
from stepgraph.runtime import RunControl
from stepgraph.types import Send


class Gate:
    """A sync node that blocks until the test is over."""

    def __init__(self):
        self.entered, self.release, self.left = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, state):
        self.entered.set()
        self.release.wait(PATIENCE)
        self.left.set()
        return {"log": ["gate"]}


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.release.set()


class Hang:
    """An async node that waits until it is cancelled, and needs the loop to clean up."""

    def __init__(self):
        self.entered, self.cleaned = asyncio.Event(), False

    async def __call__(self, state, writer):
        try:
            self.entered.set()
            writer("entered")
            await asyncio.sleep(PATIENCE)
        finally:
            await asyncio.sleep(0)
            self.cleaned = True


def shaped(shape, node, after):
    """A builder in which ``after`` follows ``node``, which stands alone, has a sibling, or is nested."""
    if shape == "nested":
        return wire("^>sub>z ^>b", sub=shaped("beside", node, after).compile(), z=after)
    return wire("^>a>z" if shape == "alone" else "^>a>z ^>b", a=node, z=after)


SHAPES = pytest.mark.parametrize("shape", ["alone", "beside", "nested"])


@pytest.fixture
def signals():
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        pytest.skip("needs a signal on the main thread")


@pytest.fixture
def ctrl_c(gate, signals):
    """Presses Ctrl-C once, when the gate is entered."""
    main = threading.get_ident()
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGURG: lambda *_: None}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}

    def press():
        # The pause lets the gate leave the code of Event, whose lock a KeyboardInterrupt would leave held.
        if gate.entered.wait(PATIENCE) and not gate.release.wait(0.05):
            signal.pthread_kill(main, signal.SIGINT)
        # Python does not notice a signal that lands just before it blocks until something wakes it.
        while not gate.release.wait(0.01):
            signal.pthread_kill(main, signal.SIGURG)

    presser = threading.Thread(target=press)
    presser.start()
    gc.disable()  # Python drops a KeyboardInterrupt that lands in a weak reference's callback
    yield
    gc.enable()
    gate.release.set()
    presser.join()
    for number, handler in previous.items():
        signal.signal(number, handler)


@both
@SHAPES
def test_ctrl_c_stops_a_run_whose_node_is_still_blocked_and_the_thread_resumes(run, shape, gate, ctrl_c):
    later = []
    graph = shaped(shape, gate, later.append).compile(stepgraph.checkpointer("memory"))
    with pytest.raises(KeyboardInterrupt):
        run.invoke(graph, {}, THREAD)
    assert not gate.left.is_set() and later == []
    gate.release.set()
    assert run.invoke(graph, None, THREAD)["log"].count("gate") == 1


@both
@pytest.mark.parametrize("error", [KeyboardInterrupt, LookupError])
def test_queued_tasks_do_not_start_after_an_interrupt_or_a_failure(run, error):
    started = []

    def work(number):
        started.append(number)
        raise error

    graph = wire("^>a", a=returning([Send("work", n) for n in range(50)]), work=work).compile()
    with pytest.raises(error):
        run.invoke(graph, {}, {"max_concurrency": 1})
    assert started == [0]


@SHAPES
def test_cancelling_waits_for_the_nodes_to_clean_up_and_leaves_no_task(shape):
    async def main():
        hang, later = Hang(), []
        call = asyncio.create_task(shaped(shape, hang, later.append).compile().ainvoke({}))
        await hang.entered.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert hang.cleaned and later == []
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_loop_of_nodes_that_never_suspend_can_be_timed_out():
    async def spin(state): ...

    async def main():
        async with asyncio.timeout(0.01):
            await wire("^>a>a", a=spin).compile().ainvoke({}, {"recursion_limit": 10**9})

    with pytest.raises(TimeoutError):
        asyncio.run(main())


@pytest.mark.parametrize("shape", ["beside", "nested"])
def test_one_of_several_nodes_cannot_swallow_the_runs_cancellation(shape):
    later = []

    async def main():
        async def stubborn(state):
            call.cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(PATIENCE)

        call = asyncio.create_task(shaped(shape, stubborn, later.append).compile().ainvoke({}))
        await call

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert later == []


def test_a_failure_cancels_its_async_siblings():
    async def main():
        hang = Hang()

        async def fail(state):
            await hang.entered.wait()
            raise KeyError("boom")

        with pytest.raises(KeyError):
            await wire("^>a ^>b", a=hang, b=fail).compile().ainvoke({})
        assert hang.cleaned and asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


@pytest.mark.parametrize("edges", ["^>a", "^>a ^>b"])
def test_a_cancelled_error_that_nobody_asked_for_is_the_nodes_failure(edges):
    async def node(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError, match="'a'"):
        asyncio.run(wire(edges, a=node).compile().ainvoke({}))


@SHAPES
@pytest.mark.parametrize("how", ["close", "drop"])
def test_an_abandoned_stream_unwinds_its_node_at_the_next_chunk(shape, how):
    later, unwound = [], threading.Event()

    def talk(state, writer):
        try:
            while not unwound.wait(0.001):
                writer("more")
        finally:
            unwound.set()

    chunks = shaped(shape, talk, later.append).compile().stream({}, stream_mode="custom", subgraphs=True)
    next(chunks)
    if how == "close":
        chunks.close()
    del chunks
    assert unwound.is_set() and later == []


@SHAPES
def test_a_closed_async_stream_cancels_its_nodes(shape):
    async def main():
        hang, later = Hang(), []
        graph = shaped(shape, hang, later.append).compile()
        async with aclosing(graph.astream({}, stream_mode="custom", subgraphs=True)) as chunks:
            await anext(chunks)
        assert hang.cleaned and later == []
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


@both
@SHAPES
def test_step_timeout_raises_while_a_sync_node_still_runs_and_drops_its_result(run, shape, gate):
    later = []
    graph = shaped(shape, gate, later.append).compile(stepgraph.checkpointer("memory"), step_timeout=0.3)
    with pytest.raises(TimeoutError, match=r"step_timeout of 0\.3 s, waiting for (a|sub)"):
        run.invoke(graph, {}, THREAD)
    assert not gate.left.is_set()
    gate.release.set()
    assert gate.left.wait(PATIENCE)
    assert graph.get_state(THREAD).values == {"log": []} and later == []


def test_step_timeout_cancels_an_async_node():
    async def main():
        cancelled = asyncio.Event()

        async def hang(state):
            try:
                await asyncio.sleep(PATIENCE)
            finally:
                cancelled.set()

        with pytest.raises(TimeoutError, match="waiting for a"):
            await wire("^>a", a=hang).compile(step_timeout=0.3).ainvoke({})
        await asyncio.wait_for(cancelled.wait(), PATIENCE / 2)

    asyncio.run(main())


@both
def test_a_generous_step_timeout_changes_nothing(run):
    assert run.invoke(wire("^>a>c ^>b").compile(step_timeout=float("inf")), {}) == {"log": ["a", "b", "c"]}


@both
def test_draining_finishes_the_step_and_starts_no_other(run):
    control = RunControl()
    builder = wire("^>a>b", a=lambda _, runtime: runtime.control.request_drain("deploy") or {"log": ["a"]})
    graph = builder.compile(stepgraph.checkpointer("memory"))
    with pytest.raises(GraphDrained, match="deploy"):
        run.invoke(graph, {}, THREAD, control=control)
    assert graph.get_state(THREAD).next == ("b",)
    assert run.invoke(graph, None, THREAD) == {"log": ["a", "b"]}


@pytest.mark.parametrize("ending", ["finished", "failed", "abandoned"])
def test_a_graph_keeps_nothing_of_a_run(ending):
    class Payload: ...

    payload = Payload()
    alive = weakref.ref(payload)
    graph = wire("^>a>z", z=(lambda _: 1 / 0) if ending == "failed" else returning(None)).compile()
    try:
        for _ in graph.stream({"value": payload}):
            if ending == "abandoned":
                break
    except ZeroDivisionError:
        assert ending == "failed"
    del payload
    gc.collect()
    assert alive() is None


def test_a_timeout_fires_though_a_signals_handler_runs_past_it(gate, signals):
    def signalling(state):
        threading.Event().wait(0.02)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGURG)
        gate(state)

    previous = signal.signal(signal.SIGURG, lambda *_: threading.Event().wait(0.3))
    try:
        with pytest.raises(TimeoutError):
            wire("^>a", a=signalling).compile(step_timeout=0.2).invoke({})
    finally:
        signal.signal(signal.SIGURG, previous)
    assert not gate.left.is_set()
