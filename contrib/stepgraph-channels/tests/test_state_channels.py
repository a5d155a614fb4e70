"""What each channel does in a graph that asks for it by name."""

from typing import Annotated, TypedDict

import pytest
from stepgraph_channels import Changed, Expiring, PriorityQueue, Window

from stepgraph import channel, checkpointer
from stepgraph.errors import InvalidUpdateError
from stepgraph.graph import START, StateGraph
from stepgraph.pregel import NodeBuilder, Pregel
from stepgraph.types import Overwrite

ABSENT, NOTHING = "absent", object()


def seen(spec, *writes):
    """What the next node reads after each write."""
    reads = []

    def node(write):
        def step(state):
            reads.append(state.get("x", ABSENT))
            return None if write is NOTHING else {"x": write}

        return step

    builder = StateGraph(TypedDict("State", {"x": Annotated[object, spec]}))
    builder.add_sequence([(f"n{place}", node(write)) for place, write in enumerate([*writes, NOTHING])])
    builder.add_edge(START, "n0").compile().invoke({})
    return reads[1:]


def test_a_window_keeps_the_newest_items():
    assert seen(channel("Window", size=3), NOTHING, 1, [2, 3], 4, Overwrite([9]), list(range(9))) == [
        [],
        [1],
        [1, 2, 3],
        [2, 3, 4],
        [9],
        [6, 7, 8],
    ]


def test_a_window_that_was_stored_larger_is_cut_to_size():
    assert Window(int, size=2).from_checkpoint([1, 2, 3]).get() == [2, 3]


def test_a_value_expires_unless_it_is_written_again():
    assert seen(channel("Expiring", steps=2), "a", NOTHING, NOTHING, NOTHING) == ["a", "a", ABSENT, ABSENT]
    assert seen(channel("Expiring", steps=2), "a", NOTHING, None, NOTHING, NOTHING) == ["a", "a", None, None, ABSENT]


def test_a_loop_on_changed_ends_when_the_value_settles():
    halve = NodeBuilder().subscribe_only("n").do(lambda n: calls.append(n) or n // 2).write_to("n")
    graph = Pregel(nodes={"halve": halve}, channels={"n": Changed(int)}, input_channels="n", output_channels="n")
    calls = []
    assert graph.invoke(5) == 0
    assert calls == [5, 2, 1, 0]


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [([1], [1], False), ({"a": [1]}, {"a": [True]}, True), (1, 1.0, True), ([float("nan")], [float("nan")], False)],
)
def test_changed_compares_values_with_their_types(old, new, differs):
    assert Changed(object).from_checkpoint(old).update([new]) is differs


def test_changed_takes_a_tolerance():
    assert seen(channel("Changed", equal=lambda old, new: abs(old - new) < 1), 1.0, 1.6, 2.2) == [1.0, 1.0, 2.2]


def test_changed_stores_an_edit_made_in_place():
    def edit(state):
        state["x"].append(2)
        return state

    builder = StateGraph(TypedDict("State", {"x": Annotated[list, channel("Changed")]})).add_node(edit)
    graph, thread = (
        builder.add_edge(START, "edit").compile(checkpointer("memory")),
        {"configurable": {"thread_id": "t"}},
    )
    graph.invoke({"x": [1]}, thread)
    assert graph.get_state(thread).values == {"x": [1, 2]}


def test_a_queue_orders_by_priority_then_by_arrival():
    first, second, urgent = {"rank": 1, "n": "z"}, {"rank": 1, "n": "a"}, {"rank": 5}
    queue = channel("PriorityQueue", key="rank", reverse=True)
    assert seen(queue, first, [second, urgent], {"__pop__": 2}, {"__pop__": 9}) == [
        [first],
        [urgent, first, second],
        [second],
        ABSENT,
    ]


def test_a_pop_never_takes_an_item_pushed_in_the_same_step():
    queue = PriorityQueue(int).from_checkpoint([5, 7])
    queue.update([1, {"__pop__": 1}])
    assert queue.get() == [1, 7]


def test_a_queue_wakes_its_node_once_for_each_item():
    served = []
    serve = NodeBuilder().subscribe_only("jobs").do(lambda jobs: served.append(jobs[0]))
    channels = {"jobs": PriorityQueue(int)}
    Pregel(nodes={"serve": serve}, channels=channels, input_channels="jobs", output_channels="jobs").invoke([3, 1, 2])
    assert served == [1, 2, 3]


@pytest.mark.parametrize(
    ("made", "writes", "message"),
    [
        (PriorityQueue(object), [1, "a"], "cannot be ordered"),
        (PriorityQueue(object), [float("nan")], "no priority"),
        (PriorityQueue(object, key="rank"), [{}], "no priority"),
        (PriorityQueue(object), [{"__pop__": -1}], "number of items"),
        (Window(int, 2), [Overwrite([]), Overwrite([])], "send one"),
        (Expiring(int, 2), [1, 2], "guard=False"),
        (Changed(object), [(n for n in ())], "cannot copy and compare a generator"),
    ],
)
def test_a_bad_write_is_refused_and_changes_nothing(made, writes, message):
    before = made.checkpoint()
    with pytest.raises(InvalidUpdateError, match=message):
        made.update(writes)
    assert made.checkpoint() == before


@pytest.mark.parametrize(
    "spec", [channel("Window", size=0), channel("Expiring", steps=1.5), channel("PriorityQueue", key=0)]
)
def test_bad_options_are_refused_at_compile(spec):
    with pytest.raises(ValueError, match="must be"):
        seen(spec)


@pytest.mark.parametrize(
    ("made", "empty", "written"),
    [
        (Window(int, 3), "holds 0 of at most 3 items", "holds 1 of at most 3 items"),
        (Expiring(int, 2), "is empty or has expired", "holds a value for 2 more steps"),
        (Changed(int), "is empty", "holds a value, and passes over writes that equal it"),
        (PriorityQueue(int), "has 0 items queued", "has 1 item queued"),
    ],
)
def test_each_describes_itself(made, empty, written):
    assert made.describe() == empty
    made.update([1])
    assert made.describe() == written
