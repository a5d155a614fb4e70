from typing import Annotated, TypedDict

import pytest

import stepgraph
from kernel.graphs import THREAD, both, returning, wire
from stepgraph.channels import MISSING, BaseChannel, LastValue
from stepgraph.errors import EmptyChannelError
from stepgraph.graph import END
from stepgraph.pregel import ChannelWriteEntry, NodeBuilder, Pregel


class Minimal(BaseChannel):
    """The three required methods. It collects every batch that it is given, the empty ones too."""

    batches = MISSING

    def update(self, values):
        self.batches = [*([] if self.batches is MISSING else self.batches), list(values)]
        return True

    def get(self):
        if self.batches is MISSING:
            raise EmptyChannelError
        return self.batches

    def from_checkpoint(self, checkpoint):
        twin = type(self)(self.typ)
        twin.batches = checkpoint
        return twin


class Duck:
    """The eight methods with no base class. It tells ``calls`` about the three that change it."""

    def __init__(self, calls, value=MISSING):
        self.calls, self.value = calls, value

    def update(self, values):
        self.calls.append(list(values))
        self.value = values[-1] if values else self.value
        return bool(values)

    def get(self):
        if self.value is MISSING:
            raise EmptyChannelError
        return self.value

    def from_checkpoint(self, checkpoint):
        return Duck(self.calls, checkpoint)

    def is_available(self):
        return self.value is not MISSING

    def consume(self):
        self.calls.append("consume")
        return False

    def finish(self):
        self.calls.append("finish")
        return False

    def checkpoint(self):
        return self.value

    def copy(self):
        return Duck([], self.value)


def state_with(channel):
    return TypedDict("State", {"x": Annotated[list, channel]})


def writes_then_idles(channel):
    idle = returning(None)
    return wire("^>a>c>d ^>b", state_with(channel), a=returning({"x": 1}), b=returning({"x": 2}), c=idle, d=idle)


@both
def test_a_written_channel_is_updated_once_and_then_ticked_each_step(run):
    graph = writes_then_idles(Minimal).compile(stepgraph.checkpointer("memory"), interrupt_before=["d"])
    run.invoke(graph, {}, THREAD)
    run.invoke(graph, None, THREAD)
    assert graph.get_state(THREAD).values == {"x": [[1, 2], [], []]}


class Declares(Minimal):
    needs_tick = False


class Inherits(Declares):
    pass


class Redefines(Declares):
    def update(self, values):
        return super().update(values)


class DeclaresAgain(Redefines):
    needs_tick = False


class Mixin:
    def update(self, values):
        return Minimal.update(self, values)


class MixedIn(Mixin, Declares):
    pass


@pytest.mark.parametrize(
    ("channel", "ticks"),
    [(Minimal, 2), (Declares, 0), (Inherits, 0), (Redefines, 2), (DeclaresAgain, 0), (MixedIn, 2)],
)
def test_needs_tick_false_counts_only_at_or_below_the_class_with_update(channel, ticks):
    graph = writes_then_idles(channel).compile(stepgraph.checkpointer("memory"))
    graph.invoke({}, THREAD)
    assert graph.get_state(THREAD).values["x"] == [[1, 2], *[[]] * ticks]


@both
def test_any_object_with_the_eight_methods_is_a_channel(run):
    assert run.invoke(writes_then_idles(Duck([])).compile(), {}) == {"x": 2}
    graph = writes_then_idles(Duck([])).compile(stepgraph.checkpointer("memory"))
    run.invoke(graph, {}, THREAD)
    assert graph.get_state(THREAD).values == {"x": 2}


@both
def test_a_step_consumes_then_updates_and_finishes_only_when_nothing_is_triggered(run):
    trigger, unwritten = [], []
    graph = Pregel(
        nodes={
            "one": NodeBuilder().subscribe_only("x").write_to("y"),
            "two": NodeBuilder().subscribe_only("y").write_to("z"),
        },
        channels={"x": Duck(trigger), "idle": Duck(unwritten), "y": LastValue(int), "z": LastValue(int)},
        input_channels="x",
        output_channels="z",
    )
    assert run.invoke(graph, 1) == 1
    assert trigger == [[1], "consume", [], [], "finish"]
    assert unwritten == ["finish"]


def test_an_object_that_lacks_a_method_is_refused_before_any_run():
    partial = type("Partial", (Duck,), {"finish": None, "copy": None})([])
    with pytest.raises(ValueError, match="'x' lacks finish, copy"):
        writes_then_idles(partial)
    with pytest.raises(TypeError, match=r"'x' is not a channel.*finish, copy"):
        Pregel(nodes={}, channels={"x": partial}, input_channels="x", output_channels="x")


@pytest.mark.parametrize("result", [None, 1, []])
def test_an_update_that_returns_no_bool_names_its_class(result):
    careless = type("Careless", (Minimal,), {"update": lambda self, values: result})
    with pytest.raises(TypeError, match=r"Careless\.update\(\) returned"):
        writes_then_idles(careless).compile().invoke({})


@both
def test_a_router_previews_on_a_copy_so_an_in_place_update_applies_once(run):
    class InPlace(Minimal):
        def update(self, values):
            self.batches = [] if self.batches is MISSING else self.batches
            self.batches += values
            return bool(values)

    seen, builder = [], wire("^>a", state_with(InPlace), a=returning({"x": 2}))
    builder.add_conditional_edges("a", lambda state: seen.append(state["x"]) or END)
    assert run.invoke(builder.compile(), {"x": 1})["x"] == seen[0] == [1, 2]


def test_a_step_does_not_touch_the_idle_part_of_a_graph():
    touched = []

    class Watched(Minimal):
        def __getattribute__(self, name):
            touched.append(name)
            return super().__getattribute__(name)

    count = NodeBuilder().subscribe_only("n").do(lambda n: n - 1 or None)
    count.write_to(ChannelWriteEntry("n", skip_none=True))
    graph = Pregel(
        nodes={"count": count, "idle": NodeBuilder().subscribe_only("idle")},
        channels={"n": LastValue(int), "idle": Watched(int)},
        input_channels="n",
        output_channels="n",
    )
    graph.invoke(1)  # the first run may still work something out for all
    touched.clear()
    assert graph.invoke(50) == 1
    assert touched == []
