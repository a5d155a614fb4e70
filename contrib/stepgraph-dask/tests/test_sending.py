import asyncio
import gc
import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from enum import Enum
from textwrap import dedent

import pydantic
import pytest

import stepgraph
from dask_support import THREAD, fan_out, mark, single, until
from stepgraph.channels import LastValue
from stepgraph.errors import SerializationError
from stepgraph.graph import START, StateGraph
from stepgraph.pregel import NodeBuilder, Pregel
from stepgraph.types import RetryPolicy, interrupt


def test_code_travels_once_and_is_dropped_with_its_graph(client, dask, tmp_path):
    class Model:
        def __reduce__(self):
            mark(tmp_path / "pickled")
            return mark, (tmp_path / "loaded",)

    def held(dask_worker):
        return {token for plugin in dask_worker.plugins.values() for token in getattr(plugin, "codes", ())}

    model, before = Model(), set().union(*client.run(held).values())
    graph = fan_out(lambda _: {"log": [model]}, range(12)).compile(executor=dask)
    graph.invoke({})
    pickled, loaded = (tmp_path / "pickled").read_text(), (tmp_path / "loaded").read_text()
    assert len(graph.invoke({})["log"]) == 12
    assert (tmp_path / "pickled").read_text() == pickled
    assert len(pickled) <= 2  # once more if the workers cannot import this module
    assert len(loaded) <= len((tmp_path / "loaded").read_text()) <= 2 * len(pickled)  # by each worker
    new = set().union(*client.run(held).values()) - before
    assert new
    del graph
    until(lambda: gc.collect() >= 0 and all(map(new.isdisjoint, client.run(held).values())))


@pytest.fixture
def scheduler(client, dask):
    """With the handlers that the first job gives it."""
    single(lambda _: None).compile(executor=dask).invoke({})
    return client.cluster.scheduler


def test_code_that_the_scheduler_drops_before_a_worker_has_it_is_sent_again(scheduler, dask, tmp_path, monkeypatch):
    get, dropped = scheduler.handlers["stepgraph_get"], []

    def drop_and_get(token, worker):
        if dropped.count(token) < 2:
            dropped.append(token)
            scheduler.handlers["stepgraph_drop"](token)
        return get(token, worker)

    monkeypatch.setitem(scheduler.handlers, "stepgraph_get", drop_and_get)
    graph = fan_out(lambda item: {"log": [(item, mark(tmp_path / str(item)))]}, range(6)).compile(executor=dask)
    assert graph.invoke({})["log"] == [(item, 1) for item in range(6)]
    assert dropped


def test_code_that_arrives_after_its_client_has_gone_is_not_kept(scheduler, monkeypatch):
    put, tokens = scheduler.handlers["stepgraph_put"], []

    async def cut_and_put(token, data, client):
        scheduler.client_comms[client].comm.abort()
        await asyncio.to_thread(until, lambda: client not in scheduler.clients)
        try:
            put(token, data, client)
        finally:
            tokens.append(token)

    monkeypatch.setitem(scheduler.handlers, "stepgraph_put", cut_and_put)
    with stepgraph.executor("dask", address=scheduler.address) as executor:
        graph = single(lambda _: None).compile(executor=executor)
        with pytest.raises(ConnectionError, match="Node 'work' was lost"):
            graph.invoke({})
        [token] = until(lambda: tokens)
        assert token not in scheduler.plugins["stepgraph-exchange"]._entries


def test_local_classes_come_back_as_themselves_and_untouched(dask, invoke):
    class Colour(Enum):
        RED = 1

    @dataclass
    class Point:
        x: int

        def moved(self):
            return Point(self.x + 1)

    class Form(pydantic.BaseModel):
        point: Point
        colour: Colour | None = None

    def node(form: Form):
        return {"point": form.point.moved(), "colour": Colour.RED}

    method = Point.moved
    builder = StateGraph(Form).add_node(node).add_edge(START, "node")
    graph = builder.compile(executor=dask, checkpointer=stepgraph.checkpointer("memory"))
    assert invoke(graph, {"point": Point(1)}, THREAD) == {"point": Point(2), "colour": Colour.RED}
    assert graph.get_state(THREAD).values == {"point": Point(2), "colour": Colour.RED}
    assert Point.moved is method


def test_a_low_level_graph_in_a_closure_travels(dask):
    inner = Pregel(
        nodes={"abs": NodeBuilder().subscribe_only("a").do(abs).write_to("b")},
        channels={"a": LastValue(int), "b": LastValue(int)},
        input_channels="a",
        output_channels="b",
    )
    assert single(lambda _: {"item": inner.invoke(-3)}).compile(executor=dask).invoke({})["item"] == 3


def test_an_exception_keeps_its_class_and_fields_whatever_its_constructor_takes(dask, invoke, tmp_path):
    class Refused(OSError):
        def __init__(self, *, status):
            super().__init__(5, f"status {status}")
            self.status = status

    def node(_):
        raise Refused(status=500 + mark(tmp_path / "attempts"))

    policy = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2, retry_on=Refused)
    with pytest.raises(Refused, match="status 502") as caught:
        invoke(single(node, retry_policy=policy).compile(executor=dask), {})
    assert (caught.value.status, caught.value.errno) == (502, 5)
    assert "in node" in caught.value.__notes__[0]


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def raises(value):
    raise ValueError("the real trouble", value)


def holding(value):
    return lambda _: {"log": [type(value).__name__]}


@pytest.mark.parametrize(("make", "verb"), [(threading.Lock, "send"), (Unloadable, "rebuild")])
@pytest.mark.parametrize("what", ["code", "input", "result", "exception", "chunk", "interrupt"])
def test_what_cannot_travel_gets_an_error_that_names_the_node(dask, invoke, make, verb, what):
    node = {
        "code": holding(make()),
        "input": lambda _: None,
        "result": lambda _: {"item": make()},
        "exception": lambda _: raises(make()),
        "chunk": lambda _, writer: writer(make()),
        "interrupt": lambda _: interrupt(make()),
    }[what]
    given = {"item": make()} if what == "input" else {}
    with pytest.raises(SerializationError, match=f"Cannot {verb} the [^:]*{what}.* of node 'work'") as caught:
        invoke(single(node).compile(executor=dask), given, stream_mode="custom")
    assert ("the real trouble" in str(caught.value)) == ((what, verb) == ("exception", "send"))


def test_an_installed_package_that_the_workers_lack_is_named(dask, monkeypatch):
    package = type(sys)("absent_there")
    package.__file__ = pytest.__file__  # so it counts as installed
    monkeypatch.setitem(sys.modules, package.__name__, package)
    with pytest.raises(SerializationError, match=r"code of node 'work'.*No module named 'absent_there'"):
        single(lambda _: {"item": package.__name__}).compile(executor=dask).invoke({})


def test_files_that_only_the_command_line_can_import_travel_whole(client, tmp_path):
    helper = """
        from dataclasses import dataclass

        @dataclass
        class Box:
            number: int

        def doubled(box):
            return Box(2 * box.number)
    """
    program = f"""
        import operator, os
        from typing import Annotated, TypedDict
        import boxes, stepgraph
        from stepgraph.graph import START, StateGraph
        from stepgraph.types import Send

        class State(TypedDict):
            found: Annotated[list, operator.add]

        def work(box):
            return {{"found": [[boxes.doubled(box).number, os.getpid()]]}}

        builder = StateGraph(State).add_node(work)
        builder.add_conditional_edges(START, lambda _: [Send("work", boxes.Box(n)) for n in range(4)])
        graph = builder.compile(executor=stepgraph.executor("dask", address={client.scheduler.address!r}))
    """
    (tmp_path / "boxes.py").write_text(dedent(helper))
    (tmp_path / "only_here.py").write_text(dedent(program))
    command = [sys.executable, "-m", "stepgraph", "run", f"{tmp_path}/only_here.py:graph"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    numbers, processes = zip(*json.loads(done.stdout)["found"], strict=True)
    assert numbers == (0, 2, 4, 6)
    assert set(processes) <= set(client.run(os.getpid).values())
