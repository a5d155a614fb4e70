"""A step costs what it changed, whatever sort of collection the state keeps its data in."""

import random
import tracemalloc
from collections import Counter, OrderedDict, defaultdict, deque
from copy import deepcopy
from functools import reduce
from itertools import accumulate
from types import SimpleNamespace
from uuid import UUID

import numpy
import pydantic
import pytest

from durability.support import T, chain
from durability.test_growth import Job, noise, size_of
from history.samples import SAMPLES, portrait, reloaded
from stepgraph._storage import item_writer
from stepgraph._storage.values import codec, freezing, lowering, readable
from stepgraph._storage.values.blocks import Block
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.values.freezing import Freezer
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import SerializationError
from stepgraph.func import task
from stepgraph.graph import END
from stepgraph.types import Command, Send

STATUSES = [f"the call of the tool has ended with the status {n}" for n in range(3)]


def doc(n):
    return {"n": n, "body": noise(n, 300), "tags": []}


def appended(collection, item):
    collection.append(item)
    return collection


SHAPES = {
    "a tuple": ((), lambda old, n: (*old, doc(n))),
    "a deque": (deque(maxlen=150), lambda old, n: appended(old, doc(n))),
    "a dict by UUID": ({}, lambda old, n: {**old, UUID(int=n): doc(n)}),
    "an OrderedDict": (OrderedDict(), lambda old, n: old | {f"key {n}": doc(n)}),
    "a tuple in a dict": ({"docs": ()}, lambda old, n: {"docs": (*old["docs"], doc(n)), "n": n}),
    "a list in a dict": ({"docs": []}, lambda old, n: {"docs": [*old["docs"], doc(n)], "n": n}),
    "lists in a dict": ({}, lambda old, n: {**old, "ab"[n % 2]: [*old.get("ab"[n % 2], ()), doc(n)]}),
    "a set": (set(), lambda old, n: old | {f"https://example.org/{n}"}),
    "counts": ({}, lambda old, n: {**old, f"word {n}": n}),
    "a Counter": (Counter(), lambda old, n: old + Counter([f"word {n}"])),
    "the same few texts": ([], lambda old, n: [*old, random.Random(n).choice(STATUSES)]),
    "a repeated prompt": ([], lambda old, n: [*old, doc(n), {"role": "user", "content": "Go on."}]),
    "columns": ({key: [] for key in "abcd"}, lambda old, n: {key: [*old[key], hash((n, ord(key))) / 7] for key in old}),
}


def looping(first, edit, steps):
    """The graph, once it has edited the value so many times in one run."""
    builder = chain(Job, edit=lambda state: {"item": edit(state["item"], state["n"]), "n": state["n"] + 1})
    builder.add_conditional_edges("edit", lambda state: "edit" if state["n"] < steps else END)
    graph = builder.compile(InMemorySaver())
    graph.invoke({"item": deepcopy(first), "n": 0}, T)
    return graph


def spy(monkeypatch, owner, name, calls):
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
    return calls


def encodings(monkeypatch):
    """An element is either lowered or, among many plain ones, packed as it is."""
    calls, in_a_batch = spy(monkeypatch, lowering.Lowering, "lower", []), ValueCodec.encode_simple
    monkeypatch.setattr(ValueCodec, "encode_simple", lambda *args: calls.extend(args[1]) or in_a_batch(*args))
    return spy(monkeypatch, freezing, "pack", calls)


@pytest.mark.parametrize("name", SHAPES)
def test_a_late_step_neither_encodes_nor_searches_for_each_old_element(name, monkeypatch):
    (first, edit), before = SHAPES[name], []
    calls = spy(monkeypatch, Block, "match", encodings(monkeypatch))
    looping(first, lambda old, n: before.append(len(calls)) or edit(old, n), 300)
    assert (before[-1] - before[-51]) / 50 < 20


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("a tuple", 5),
        ("the same few texts", 25),
        ("a repeated prompt", 25),
        ("a list in a dict", 25),
        ("lists in a dict", 35),
        ("columns", 150),
    ],
)
def test_a_growing_value_is_few_runs_of_items(name, most, monkeypatch):
    calls = spy(monkeypatch, item_writer, "manifest_of", [])
    looping(*SHAPES[name], 400)
    assert len(calls[-1][0]) < most


@pytest.fixture
def steady_clock(monkeypatch):
    """Times and ids compress better at some moments than at others, which moves a small file's size by a percent."""
    dice = random.Random(0)
    nanoseconds = accumulate(iter(lambda: dice.randrange(10**4, 10**5), None), initial=18 * 10**17)
    monkeypatch.setattr("stepgraph._storage.formats.checkpoint_ids.time_ns", lambda: next(nanoseconds))
    monkeypatch.setattr("stepgraph._storage.formats.checkpoint_ids.os", SimpleNamespace(urandom=dice.randbytes))
    for module in ("tasks.task", "persist.encoding"):
        monkeypatch.setattr(f"stepgraph._run.{module}.time", lambda: next(nanoseconds) / 1e9)


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize("name", [name for name in SHAPES if name != "columns"])  # each is stored whole up to 2 KiB
def test_ten_times_the_steps_take_at_most_eleven_times_the_room(name):
    little, much = (size_of(looping(*SHAPES[name], steps).checkpointer) for steps in (60, 600))
    assert much <= 11 * little


CUT_LIKE_TEXTS = {
    "files, the first one empty": ({"__init__.py": ""}, lambda old, n: {**old, f"{n}.py": noise(n, 600)}),
    "notes, the first one short": (["start"], lambda old, n: [*old, noise(n, 600)]),
    "a matrix": (numpy.zeros((0, 64)), lambda old, n: numpy.vstack([old, numpy.random.default_rng(n).random(64)])),
    "numbers": ([], lambda old, n: old + numpy.random.default_rng(n).random(64).tolist()),
    "a text": ("", lambda old, n: old + noise(n, 300).hex()),
}


@pytest.mark.parametrize("carrier", ["Send", "result"])
@pytest.mark.parametrize("name", CUT_LIKE_TEXTS)
def test_a_value_of_the_state_is_not_stored_again_for_what_carries_it(name, carrier):
    first, edit = CUT_LIKE_TEXTS[name]

    def carried(item):
        return f"Review this: {item}" if isinstance(item, str) else item

    def grow(state):
        return {"item": edit(state.get("item", first), state["n"])}

    def size(turns):
        if carrier == "Send":
            builder = chain(Job, grow=grow).add_node("use", lambda _: None)
            builder.add_conditional_edges("grow", lambda state: Send("use", {"item": carried(state["item"])}))
        else:
            builder = chain(Job, grow=grow, use=lambda state: {"n": len(task(carried)(state["item"]).result())})
        graph = builder.compile(InMemorySaver())
        for turn in range(turns):
            graph.invoke({"n": turn}, T)
        return size_of(graph.checkpointer)

    assert size(150) <= 11 * size(15)


@pytest.mark.parametrize("order", [1, -1])
def test_a_send_shares_with_the_one_before_and_with_the_state_at_once(order):
    rules, lines = noise(0, 2000).hex(), [noise(n, 150).hex() for n in range(1, 300)]

    def agent(given):
        n = given["n"] + 1
        prompt = "".join(["".join(lines[n : n + 200]), rules][::order])
        return Command(goto=Send("agent", {"n": n, "item": prompt})) if n < 100 else None

    graph = chain(Job, agent=agent).compile(InMemorySaver())
    graph.invoke({"n": 0, "item": rules}, T)
    assert size_of(graph.checkpointer) < 5 * sum(map(len, lines))


@pytest.mark.parametrize("name", SHAPES)
def test_every_checkpoint_has_its_value(name):
    (value, edit), expected = deepcopy(SHAPES[name]), []
    history = [*looping(value, edit, 170).get_state_history(T)][::-1][2:]
    for n in range(170):
        expected.append(deepcopy(value := edit(value, n)))
    found = [state.values["item"] for state in history]
    assert found == expected
    assert type(found[-1]) is type(value)


@pytest.mark.parametrize("nested", [False, True])
def test_branches_of_lists_in_a_dict_keep_their_own_elements_through_pruning(nested):
    _, edit = SHAPES["lists in a dict"]

    def grow(state):
        return {"item": edit(state["item"], state["n"]), "n": state["n"] + 1}

    def grown(numbers):
        return reduce(edit, numbers, {})

    builder = chain(Job, grow=chain(Job, grow=grow).compile() if nested else grow)
    graph = builder.add_conditional_edges("grow", lambda state: "grow" if state["n"] % 100 else END).compile(
        InMemorySaver()
    )
    graph.invoke({"item": {}, "n": 0}, T)
    first, middle = graph.get_state(T), next(at for at in graph.get_state_history(T) if at.values["n"] == 80)
    graph.invoke({"n": 150}, middle.config)
    assert graph.get_state(first.config).values["item"] == grown(range(100))
    graph.checkpointer.prune([T["configurable"]["thread_id"]])
    graph.invoke({"n": 270}, T)
    assert graph.get_state(T).values["item"] == grown([*range(80), *range(150, 200), *range(270, 300)])


@pytest.mark.parametrize("name", ["a tuple", "a deque", "a dict by UUID", "an OrderedDict"])
def test_a_new_turn_does_not_encode_the_old_elements(name, monkeypatch):
    graph = looping(*SHAPES[name], 200)
    calls = encodings(monkeypatch)
    state = graph.invoke({}, T)
    assert len(calls) < 20
    assert graph.get_state(T).values == state


@pytest.mark.parametrize("odd", [doc(0), {"body": "long " * 2000}, {"pair": (1, 2)}, 2**64], ids=range(4))
@pytest.mark.parametrize("make", [list, lambda items: dict(enumerate(items))])
def test_many_new_plain_elements_are_packed_without_being_lowered(make, odd, monkeypatch):
    value, calls = make([*map(doc, range(50)), odd, doc(50)]), spy(monkeypatch, ValueCodec, "encode_around", [])
    frozen = Freezer().freeze(ValueCodec(), value, "item", (), None)
    assert b"".join((frozen.head, *frozen.items)) == ValueCodec().encode(value, "item")
    assert len(calls) == (0 if odd == doc(0) else 1 if "body" in str(odd) else 16)  # the last batch


class Hit(pydantic.BaseModel):
    url: str
    tags: list[str] = []


@pytest.mark.parametrize("make", [lambda n: Hit(url=str(n), tags=["a"]), lambda n: (str(n), n / 7)])
def test_so_are_many_new_objects_of_plain_parts(make, monkeypatch):
    value, calls = [*map(make, range(200))], spy(monkeypatch, ValueCodec, "encode_around", [])
    frozen = Freezer().freeze(ValueCodec(), value, "item", (), None)
    assert b"".join((frozen.head, *frozen.items)) == ValueCodec().encode(value, "item")
    assert not calls


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: (one,), lambda one: Hit.model_construct(url=one)])
@pytest.mark.parametrize("mixed", [False, True])  # only elements of one sort go in batches
def test_many_new_elements_of_any_type_have_the_bytes_that_they_have_one_by_one(name, wrap, mixed):
    alike = [wrap(SAMPLES[name]) for _ in range(40 if mixed else 260)]
    value = [Hit(url="u" * 300), *alike, Hit(url="")] if mixed else alike
    frozen = Freezer().freeze(ValueCodec(), value, "item", (), None)
    assert b"".join((frozen.head, *frozen.items)) == ValueCodec().encode(value, "item")


@pytest.mark.parametrize("make", [Hit, dict])
def test_many_small_records_do_not_store_their_growing_lists_anew(make):
    def logged(old, n):
        lines = (one["tags"] if make is dict else one.tags for one in old)
        return [make(url="", tags=[*tags, noise(100 * n + place, 15).hex()]) for place, tags in enumerate(lines)]

    first = [make(url="", tags=[])] * 40
    middle, late = (size_of(looping(first, logged, steps).checkpointer) for steps in (30, 60))
    assert late < 2 * middle


@pytest.mark.parametrize("large", [tuple(range(1000)), deque(range(1000))])
def test_what_is_copied_by_splitting_is_not_split_ahead_of_the_check_of_size(large, monkeypatch):
    calls = spy(monkeypatch, ValueCodec, "_marked", [])
    assert ValueCodec().encode_simple([large] * 64, 2**20, bool) is None
    assert not calls


def test_few_objects_are_split_in_vain_where_they_are_not_simple(monkeypatch):
    calls = spy(monkeypatch, ValueCodec, "_marked", [])
    Freezer().freeze(ValueCodec(), [(n, UUID(int=n)) for n in range(200)], "item", (), None)
    assert len(calls) <= 2 * 200 + 4


def test_new_elements_are_not_searched_for_one_by_one(monkeypatch):
    calls = spy(monkeypatch, Freezer, "recall_block", [])
    looping([], lambda old, n: [doc(640 * n + k) for k in range(640)], 2)
    assert len(calls) < 100


def test_a_set_that_is_written_is_sorted_once(monkeypatch):
    calls = spy(monkeypatch, ValueCodec, "encode_around", [])
    looping({f"first {n}" for n in range(100)}, SHAPES["a set"][1], 10)
    assert sum(type(value) is set for _, value, *_ in calls) == 1 + 10


EDITED = {
    "a tuple": (tuple(map(doc, range(80))), lambda item: item[40]["tags"].append(True)),
    "a deque": (deque(map(doc, range(80))), lambda item: item.rotate()),
    "a dict by UUID": (
        {UUID(int=n): doc(n) for n in range(80)},
        lambda item: item[UUID(int=3)]["tags"].append(0),
    ),
    "a defaultdict": (defaultdict(list, {n: [doc(n)] for n in range(80)}), lambda item: item[7].append(item[8][0])),
    "a set": (set(range(1000, 1200)), lambda item: item.add(item.pop() + 1000)),
    "numbers": ([1] * 300, lambda item: item.__setitem__(item.index(1, 150), True if item[150] is not True else 1.0)),
    "counts": ({str(n): n for n in range(300)}, lambda item: item.update({"5": item.pop("5")})),
    "a list among numbers": ([*range(200), [], 0], lambda item: item[200].append(0)),
    "one dict many times": ([doc(0)] * 200, lambda item: item[0]["tags"].append(0)),
}


@pytest.mark.parametrize("name", EDITED)
def test_an_edit_in_place_is_noticed(name):
    (value, edit), freezer, encoder = deepcopy(EDITED[name]), Freezer(), ValueCodec()
    for _ in range(3):
        for _ in range(2):
            frozen = freezer.freeze(encoder, value, "item", (), None)
            assert b"".join((frozen.head, *frozen.items)) == encoder.encode(value, "item")
        edit(value)


ATOMS = [None, True, -(2**63), 2**64 - 1, 1.5, "text", "é", b"bytes"]
OTHERS = [2**64, -(2**63) - 1, "long " * 500, (), memoryview(b"x"), UUID(int=1)]


@pytest.mark.parametrize("odd", [*ATOMS, *OTHERS], ids=range(len(ATOMS) + len(OTHERS)))
@pytest.mark.parametrize("make", [tuple, deque, set, dict.fromkeys, lambda items: dict(enumerate(items))])
def test_a_long_collection_is_lowered_at_once_as_it_would_be_part_by_part(make, odd, monkeypatch):
    value, encoder, found = make([*range(20), odd, *map(str, range(20))]), ValueCodec(), []
    for many in (32, 1000):
        monkeypatch.setattr(lowering, "_MANY", many)
        lowerer = lowering.Lowering(encoder._marked, False)
        found.append((lowerer.lower(value, 1), lowerer.size))
    assert found[0] == found[1]


def test_a_long_deque_that_contains_itself_is_refused():
    value = deque(map(doc, range(40)))
    value.append([value])
    with pytest.raises(SerializationError, match="contains itself"):
        reloaded(value)


def test_long_tuples_that_share_their_parts_past_the_limit_are_refused_quickly():
    value = noise(0, 300)
    for _ in range(10):
        value = (value,) * 40
    with pytest.raises(SerializationError, match="larger than the limit"):
        reloaded(value)


def test_long_tuples_inside_each_other_come_back():
    value = tuple(map(doc, range(40)))
    for _ in range(30):
        value = (*map(doc, range(40)), value)
    assert portrait(reloaded(value)) == portrait(value)


def refused_and_readable(first, edit, cause, *, in_turns):
    """Edit a value until it is past a limit."""
    builder = chain(Job, edit=lambda state: {"item": edit(state["item"]), "n": state["n"] + 1})
    builder.add_conditional_edges("edit", lambda state: END if in_turns or state["n"] > 250 else "edit")
    graph = builder.compile(InMemorySaver())
    with pytest.raises(SerializationError, match=f"Cannot store 'item'.*{cause}"):
        graph.invoke({"item": first, "n": 0}, T)
        for _ in range(250):
            graph.invoke({}, T)
    return graph.get_state(T).values["n"]


@pytest.mark.parametrize("in_turns", [False, True])
@pytest.mark.parametrize("make", [list, tuple])
def test_a_value_that_wraps_its_last_one_at_each_step_stops_at_the_limit_on_nesting(make, in_turns):
    def wrapped(old):
        return make([*({"n": n} for n in range(33)), {"a": {"b": {"c": {"d": old}}}}])

    assert 48 <= refused_and_readable(None, wrapped, "nests deeper", in_turns=in_turns) <= 54


@pytest.mark.parametrize("in_turns", [False, True])
@pytest.mark.parametrize("make", [list, tuple])
def test_a_value_that_gains_many_small_items_at_each_step_stops_at_the_limit_on_size(make, in_turns, monkeypatch):
    for module in (codec, freezing, readable):
        monkeypatch.setattr(module, "MOST_ITEMS", 2**17)
    for module in (freezing, lowering):
        monkeypatch.setattr(module, "MAX_BYTES", 2**20)
    row = [0] * 1000
    steps = refused_and_readable([], lambda old: make([*old, *[row] * 9]), "larger than", in_turns=in_turns)
    assert steps == 2**17 // 9009


@pytest.mark.parametrize(
    ("first", "edit"),
    [
        ([doc(n) for n in range(1000)], lambda old, n: [*old[1:], doc(-n - 1)]),
        (noise(0, 300_000), lambda old, n: old + noise(n)),
        ([[doc(n) for n in range(20)]] * 50, lambda old, n: [*old]),
    ],
    ids=["a list", "a text", "one list many times"],
)
def test_a_very_large_value_is_not_counted_in_full_at_each_step(first, edit, monkeypatch):
    for module in (freezing, readable):
        monkeypatch.setattr(module, "MOST_ITEMS", 2**18)
    calls = spy(monkeypatch, readable, "count_items", [])
    looping(first, edit, 30)
    assert calls
    assert sum(len(data) > 2**18 for (data,) in calls) <= 2


def test_lists_that_cannot_be_watched_are_not_kept():
    def linked(n):
        replies = [{"text": noise(n * 100 + at, 1000)} for at in range(100)]
        for question, answer in zip(replies[::2], replies[1::2], strict=True):
            answer["reply_to"] = question
        return replies

    freezer, encoder = Freezer(), ValueCodec()
    tracemalloc.start()
    try:
        for n in range(100):
            freezer.freeze(encoder, linked(n), "item", (), None)
        assert tracemalloc.get_traced_memory()[0] < 5_000_000
    finally:
        tracemalloc.stop()
