"""Questions, answers and a Command's writes refer to the items of the state, and come back whole."""

import pytest

from browser.graphs import traced
from durability.large import labels, line, page
from durability.support import T, World
from golden.files import golden
from stepgraph._storage.values.pieces import matches
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.types import Command, interrupt

DRAFT = [page(n) for n in "abcd"]
EDITED = [DRAFT[0], page("edit"), *DRAFT[2:]]


def turn_of(carrier, draft):
    """What a turn's question holds, and the Command that answers it."""
    edited = [*draft, page(f"note {len(draft)}", 400)]
    return {
        "question": ({"review": draft}, Command(resume="ok")),
        "answer": ("ok?", Command(resume=edited)),
        "update": ("ok?", Command(resume="ok", update={"draft": edited})),
    }[carrier]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("carrier", ["question", "answer", "update"])
def test_a_chat_that_passes_all_of_itself_to_a_person_grows_with_its_messages(carrier, nested):
    def stored(turns):
        builder = line(review=lambda state: {"log": [len(interrupt(turn_of(carrier, state["draft"])[0]))]})
        world = World(InMemorySaver(), False)
        graph, draft = world.compile(line(inner=builder.compile()) if nested else builder), []
        for turn in range(turns):
            draft = [*draft, page(str(turn), 400)]
            question, command = turn_of(carrier, draft)
            graph.invoke({"draft": draft}, T)
            assert graph.get_state(T).interrupts[0].value == question
            draft = graph.invoke(command, T)["draft"]
        return len(world.stored_bytes())

    assert stored(80) < 11 * stored(8)


@pytest.mark.parametrize("shown", [slice(-20, None), slice(20, None), slice(-30, -2)], ids=str)
def test_a_question_that_shows_the_end_of_a_long_list_refers_to_it(shown):
    def stored(question):
        world = World(InMemorySaver(), False)
        graph = world.compile(line(review=lambda state: interrupt(question)))
        graph.invoke({"draft": draft}, T)
        assert graph.get_state(T).interrupts[0].value == question
        return len(world.stored_bytes())

    draft = [page(str(n), 400) for n in range(200)]
    assert stored(draft[shown]) < stored("ok?") + 100


def reviews():
    """Asks twice, so that the first question is in the task's log when the second is open."""

    def review(state):
        answer = interrupt({"review": DRAFT})
        return {"log": [*answer, interrupt([*state["draft"], "and now?"])]}

    return line(review=review)


def pause_twice(graph):
    graph.invoke({"draft": DRAFT}, T)
    graph.invoke(Command(resume=DRAFT[::2], update={"draft": EDITED}), T)


def check_second_pause(graph):
    state = graph.get_state(T)
    assert (state.values["draft"], state.interrupts[0].value) == (EDITED, [*EDITED, "and now?"])
    assert labels(graph.invoke(Command(resume="yes"), T)["log"]) == ["a", "c", "yes"]
    tasks = [task for column in traced(graph, T)["scopes"][0]["columns"] for task in column.get("tasks", ())]
    assert len(tasks[-1]["questions"]) == 2


@pytest.mark.parametrize("upkeep", ["none", "prune", "copy"])
def test_they_outlast_upkeep(upkeep):
    pause_twice(graph := reviews().compile(saver := InMemorySaver()))
    if upkeep == "prune":
        saver.prune(["t"])
    elif upkeep == "copy":
        saver.copy_thread("t", "copy"), saver.delete_thread("t"), saver.copy_thread("copy", "t")
    check_second_pause(graph)


def test_a_stored_thread_that_has_them_goes_on(tmp_path):
    """``pause_twice`` wrote the file."""
    (tmp_path / "runs.db").write_bytes(golden("format-2-exchanges.db.xz"))
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        check_second_pause(reviews().compile(saver))


def test_pruning_keeps_items_that_only_a_question_refers_to():
    saver = InMemorySaver()
    builder = line(drop=lambda state: {"draft": []}, ask=lambda state: interrupt(DRAFT))
    graph = builder.compile(saver)
    graph.invoke({"draft": DRAFT}, T, interrupt_before=["drop"])
    graph.invoke(None, T, durability="exit")  # so the question is stored while the draft is the last stored state
    saver.prune(["t"])
    assert graph.get_state(T).interrupts[0].value == DRAFT
    packs = saver.read("t", "", "i/", "i0", None)
    saver.write("t", "", dict.fromkeys(key for key, _ in packs), saver.head("t"), saver.head("t"))
    with pytest.raises(StorageError, match="missing some of its items"):
        graph.get_state(T)


@pytest.mark.parametrize("size", [8, 100])
def test_the_search_for_the_states_items_goes_by_the_length_of_the_question(size):
    items = (n.to_bytes(size) for n in range(10_000))
    assert not list(matches(b"?" * 2000, items))
    assert len(list(items)) > 9_800
