"""Later turns in one process copy a long list's objects instead of decoding them. Nobody can tell the difference."""

import gc
import operator
import random
import tracemalloc
from collections import deque
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict

import pydantic
import pytest

from durability.support import T
from history.samples import portrait
from run.support import line
from stepgraph import Codec, Registry, hookimpl
from stepgraph._storage import recent
from stepgraph._storage.values.classes import Classes
from stepgraph._storage.values.stencils import Stencil
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.types import Command, Overwrite

TEXT = "Long enough to be an item of its own. "
MANY, TURNS = 150, 5
now = {"turn": 0}


class Note(pydantic.BaseModel, extra="allow"):
    text: str
    tags: list = []
    more: Any = None
    _seen: dict = {}


class Numbered(pydantic.BaseModel):
    text: str
    turn: int = pydantic.Field(default_factory=lambda: now["turn"], exclude=True)


@dataclass
class Plain:
    text: str
    tags: list


class Chat(TypedDict):
    log: Annotated[list, operator.add]


def chat(node=lambda state: {}, **options):
    return line(node, schema=Chat).compile(InMemorySaver(), **options)


@pytest.fixture
def copies(monkeypatch):
    made, copy = [], Stencil.copy
    monkeypatch.setattr(Stencil, "copy", lambda self: made.append(1) or copy(self))
    return made


def changeable(value):
    """Every container and object that the value reaches."""
    if isinstance(value, pydantic.BaseModel):
        parts = [vars(value), value.model_fields_set, value.__pydantic_extra__, value.__pydantic_private__]
    elif isinstance(value, Plain):
        parts = [vars(value)]
    elif isinstance(value, dict | list | set | tuple | deque):
        parts = value.values() if isinstance(value, dict) else value
    else:
        return []
    return [*([] if isinstance(value, tuple) else [value]), *(inner for part in parts for inner in changeable(part))]


COPIED = {
    "texts": lambda n: f"{TEXT}{n}",
    "flat dicts": lambda n: {"role": "user", "text": f"{TEXT}{n}", "n": float(n), "on": date(2020, 1, 1)},
    "nested": lambda n: {"text": TEXT, "calls": [{"args": {"n": [n, {}]}}], "seen": {n}, 1: [], "pair": (n, (True,))},
    "models": lambda n: Note(text=f"{TEXT}{n}", more=Note(text="", tags=[[n]]) if n % 2 else None, extra=[n]),
    "long texts inside": lambda n: {"text": f"{n}{TEXT}" * 500 if n % 9 == 1 else TEXT, "tags": [n]},
}
DECODED = {
    "dataclasses": lambda n: Plain(TEXT, [n]),
    "a list in a tuple": lambda n: (TEXT, [n]),
    "a deque": lambda n: {"text": TEXT, "queue": deque([n])},
}


@pytest.mark.parametrize("kind", [*COPIED, *DECODED])
def test_each_turn_gets_what_is_stored_in_objects_of_its_own(kind, copies):
    make, graph = (COPIED | DECODED)[kind], chat()
    results = [graph.invoke({"log": [make(n) for n in range(MANY)]}, T)["log"]]
    for turn in range(TURNS):
        results.append(graph.invoke({"log": [make(MANY + turn)]}, T)["log"])
        assert portrait(results[-1]) == portrait(graph.get_state(T).values["log"])
        parts = changeable(results)
        assert len({*map(id, parts)}) == len(parts)
    assert bool(copies) == (kind in COPIED)


@pytest.mark.parametrize("kind", ["flat dicts", "nested", "models"])
def test_a_callers_edit_of_its_result_reaches_no_later_turn(kind):
    make, graph = COPIED[kind], chat()
    graph.invoke({"log": [make(n) for n in range(MANY)]}, T)
    for _ in range(TURNS):
        result = graph.invoke({"log": []}, T)["log"]
        assert result == [make(n) for n in range(MANY)]
        for part in changeable(result):
            getattr(part, "clear", lambda: None)()


EDITS = {
    "a field": lambda note: setattr(note, "text", "edited"),
    "an empty list": lambda note: note.tags.append(1),
    "an extra": lambda note: note.extra.__setitem__(0, True),
    "a private attribute": lambda note: note._seen.update(a=1),
    "an inner model": lambda note: note.more.tags[0].append(2),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_a_copy_is_stored(edit, copies):
    def node(state):
        if len(state["log"]) == MANY + TURNS - 1:
            assert copies
            EDITS[edit](state["log"][65])
        return {"log": []}

    graph, wanted = chat(node), [COPIED["models"](n) for n in range(MANY + TURNS)]
    graph.invoke({"log": [COPIED["models"](n) for n in range(MANY)]}, T)
    for n in range(MANY, MANY + TURNS):
        result = graph.invoke({"log": [COPIED["models"](n)]}, T)
    EDITS[edit](wanted[65])
    assert portrait(result["log"]) == portrait(graph.get_state(T).values["log"]) == portrait(wanted)


@pytest.mark.parametrize(
    "replace", [lambda log: log[1:], lambda log: log[:64], lambda log: log[:70] + log[71:], lambda log: log[:3], tuple]
)
def test_a_list_that_is_cut_or_shifted_is_read_as_it_is_now(replace):
    seen, log = [], [COPIED["flat dicts"](n) for n in range(MANY)]
    graph = chat(lambda state: seen.append(state["log"]))
    for given in (log, [], [], [], Overwrite(replace(log))):
        graph.invoke({"log": given}, T)
    for _ in range(TURNS):
        graph.invoke({}, T)
        assert seen[-1] == replace(log)


def firsts(graph):
    """The list's first item in each of some turns, between which ``now`` moves on."""
    for now["turn"] in range(TURNS):
        yield graph.invoke({"log": []}, T)["log"][0]


def storing_notes(codec):
    class Plugin:
        @hookimpl
        def stepgraph_codecs(self):
            return {f"{__name__.partition('.')[0]}.Note": codec}

    return Registry([Plugin()])


def test_the_default_of_an_excluded_field_is_made_in_each_turn():
    graph = chat()
    graph.invoke({"log": [Numbered(text=TEXT) for _ in range(MANY)]}, T)
    assert [first.turn for first in firsts(graph)] == list(range(TURNS))


def outgrown(monkeypatch, gather):
    """A graph whose thread holds objects of a class that has since gained the field ``turn``."""

    def graph(**more):
        kind = pydantic.create_model("Grown", __module__=__name__, text=(str, ...), **more)
        monkeypatch.setitem(globals(), "Grown", kind)

        class Log(TypedDict):
            log: list[kind]
            write: bool

        return kind, line(lambda state: state if state["write"] else None, schema=Log).compile(saver)

    saver = InMemorySaver()
    old, first = graph()
    first.invoke({"log": gather([old(text=TEXT) for _ in range(MANY)]), "write": False}, T)
    return graph(turn=(int, pydantic.Field(default_factory=lambda: now["turn"])))[1]


@pytest.mark.parametrize("gather", [list, tuple, deque, lambda objects: dict(enumerate(objects))])
@pytest.mark.parametrize("written", [False, True])
def test_the_default_of_a_field_that_the_class_has_gained_is_made_anew_until_it_is_stored(monkeypatch, gather, written):
    graph, seen = outgrown(monkeypatch, gather), []
    for now["turn"] in range(TURNS):
        seen.append(graph.invoke({"write": written}, T)["log"][0].turn)
    assert seen == ([0] * TURNS if written else list(range(TURNS)))
    assert graph.get_state(T).values["log"][MANY - 1].turn == seen[-1]


def test_a_class_that_is_loaded_late_is_used_from_then_on(monkeypatch):
    class Early(str):
        pass

    graph, reference = chat(), Classes.reference
    with monkeypatch.context() as patch:  # as a process would write it that has the class
        patch.setattr(Classes, "reference", lambda *args: [__name__, "Late"] if Early in args else reference(*args))
        chat().copy({"checkpointer": graph.checkpointer}).invoke({"log": [Early(TEXT)] * MANY}, T)
    assert {*map(type, firsts(graph))} == {str}
    monkeypatch.setitem(globals(), "Late", late := type("Late", (str,), {}))
    assert {*map(type, firsts(graph))} == {late}


@pytest.mark.parametrize("pure", [False, True])
def test_a_codec_is_asked_in_each_turn_unless_it_is_pure(pure, copies):
    codec = Codec(lambda note: note.text, lambda text: Note(text=text, more=0 if pure else now["turn"]), pure=pure)
    graph = chat(registry=storing_notes(codec))
    graph.invoke({"log": [Note(text=TEXT) for _ in range(MANY)]}, T)
    assert [first.more for first in firsts(graph)] == ([0] * TURNS if pure else list(range(TURNS)))
    assert bool(copies) == pure


def test_stencils_cost_no_thread_its_state(monkeypatch, copies):
    monkeypatch.setattr(recent, "_STATE_BYTES", 2**18)
    monkeypatch.setattr(recent, "_STENCIL_BYTES", 2**18)
    graph, threads = chat(), [{"configurable": {"thread_id": str(n)}} for n in range(6)]
    for thread in threads:  # the room holds all of their states, but the stencils of only two
        graph.invoke({"log": [[TEXT, [], [], [], []] for _ in range(64)]}, thread)
    read, starts = graph.checkpointer.read, []
    monkeypatch.setattr(graph.checkpointer, "read", lambda *args: starts.append(args[2]) or read(*args))
    for thread in threads * 3 + threads[-1:]:
        graph.invoke({"log": []}, thread)
    assert copies
    assert starts
    assert not [start for start in starts if start.startswith("i/")]


@pytest.mark.parametrize("turns", [1, 2, 4])
def test_what_a_saver_keeps_of_many_threads_stays_within_its_room(turns, monkeypatch, tmp_path):
    monkeypatch.setattr(recent, "_STATE_BYTES", 2**19)
    monkeypatch.setattr(recent, "_STENCIL_BYTES", 2**19)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        graph = chat().copy({"checkpointer": saver})

        def talk(thread):
            for turn in range(turns):  # the list is too short for a stencil to hold all of it
                new = [] if turn else [[f"{thread} {n} " * 2000] for n in range(20)]
                graph.invoke({"log": new}, {"configurable": {"thread_id": thread}})

        talk("warm up")
        tracemalloc.start()
        try:
            for thread in range(100, 130):
                talk(str(thread))
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 2**21  # the threads hold 8 MB
        finally:
            tracemalloc.stop()


def test_a_codec_that_gives_out_one_object_still_does():
    known = [Note(text=str(n)) for n in range(MANY)]
    graph = chat(registry=storing_notes(Codec(lambda note: [int(note.text), TEXT], lambda stored: known[stored[0]])))
    graph.invoke({"log": known}, T)
    for _ in range(TURNS):
        assert all(map(operator.is_, graph.invoke({"log": []}, T)["log"], known))


@pytest.mark.parametrize("seed", range(2))
def test_a_list_that_grows_and_is_edited_over_many_turns_is_read_as_it_is_now(seed, copies):
    chance, make, graph, log = random.Random(seed), COPIED["models"], chat(), []
    for turn in range(45):
        given = [make(len(log) + n) for n in range(chance.choice([0, 1, 3, 17]))]
        log = [*log, *given]
        if turn % 9 == 8:
            place = chance.randrange(len(log))
            log[place : place + chance.randrange(3)] = [make(1000 + turn)]
            given = Overwrite(log[:])
        assert graph.invoke({"log": given}, T)["log"] == log
    assert portrait(graph.get_state(T).values["log"]) == portrait(log)
    assert copies


def test_a_turn_reads_only_the_checkpoint_at_which_the_last_one_finished(monkeypatch):
    graph = chat()
    graph.invoke({"log": [TEXT] * MANY}, T)
    read, starts = graph.checkpointer.read, []
    monkeypatch.setattr(graph.checkpointer, "read", lambda *args: starts.append(args[2]) or read(*args))
    graph.invoke({"log": []}, T)
    assert starts == ["c/"]


def test_damage_to_that_checkpoint_is_still_noticed():
    graph = chat()
    graph.invoke({"log": [TEXT] * MANY}, T)
    saver, thread = graph.checkpointer, T["configurable"]["thread_id"]
    [(key, data)] = saver.read(thread, "", "c/", "c/~", 1)
    saver.write(thread, "", {key: data[:-1] + bytes([data[-1] ^ 1])}, saver.head(thread), saver.head(thread))
    with pytest.raises(StorageError, match="checksum"):
        graph.invoke({"log": []}, T)


def test_so_is_what_another_process_has_added_to_it(tmp_path):
    path = tmp_path / "threads.db"
    with SqliteSaver.from_conn_string(path) as one, SqliteSaver.from_conn_string(path) as other:
        here, there = (line(lambda state: {}, schema=Chat).compile(saver) for saver in (one, other))
        here.invoke({"log": ["first"]}, T)
        there.invoke(Command(update={"log": ["added"]}), T)
        assert here.invoke({"log": ["last"]}, T)["log"] == ["first", "added", "last"]


@pytest.mark.parametrize("supersteps", [1, 3])
def test_an_update_and_the_turn_after_it_read_no_items(supersteps, monkeypatch):
    graph, make = chat(), COPIED["nested"]
    graph.invoke({"log": [*map(make, range(MANY))]}, T)
    starts, read = [], graph.checkpointer.read
    monkeypatch.setattr(graph.checkpointer, "read", lambda *args: starts.append(args[2]) or read(*args))
    graph.bulk_update_state(T, [[({"log": [make(MANY + n)]}, "n0")] for n in range(supersteps)])
    result = graph.invoke({"log": [make(MANY + supersteps)]}, T)
    assert starts
    assert not any(start.startswith("i/") for start in starts)
    assert result == graph.get_state(T).values == {"log": [*map(make, range(MANY + supersteps + 1))]}
    assert any(start.startswith("i/") for start in starts)


def test_short_items_count_for_the_memory_that_they_take(monkeypatch, tmp_path):
    monkeypatch.setattr(recent, "_STATE_BYTES", 2**19)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        graph = chat().copy({"checkpointer": saver})
        graph.invoke({"log": [{"row": 0}] * 100}, {"thread_id": "warm up"})
        tracemalloc.start()
        try:
            for thread in range(60):
                graph.invoke({"log": [{"row": row} for row in range(1000)]}, {"thread_id": thread})
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 1.5 * 2**19
        finally:
            tracemalloc.stop()


def test_a_reader_that_finds_the_collector_off_leaves_it_alone(monkeypatch):
    """Another reader may turn it on again at any moment."""
    graph, switches = chat(), []
    graph.invoke({"log": ["long " * 20_000]}, {"thread_id": "t"})
    for state in (True, False):
        fake = SimpleNamespace(
            isenabled=lambda state=state: state,
            disable=lambda: switches.append("off"),
            enable=lambda: switches.append("on"),
        )
        monkeypatch.setattr("stepgraph._run.persist.restoring.gc", fake)
        graph.get_state({"thread_id": "t"})
    assert switches == ["off", "on"]
