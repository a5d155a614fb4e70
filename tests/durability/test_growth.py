"""What a thread stores grows with what was said, however often that is handed on or edited."""

import random
from typing import Any, TypedDict

import pytest

from durability.support import Box, Log, T, World, chain
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.graph import END, MessagesState
from stepgraph.types import Send


def noise(seed, size=1000):
    """Bytes that cannot be compressed."""
    return random.Random(seed).randbytes(size)


def size_of(saver):
    return len(World(saver, False).stored_bytes())


def reply(state):
    return {"messages": [{"role": "ai", "content": noise(len(state["messages"])).hex()}]}


def talk(builder, saver, turns):
    graph = builder.compile(saver)
    for turn in range(turns):
        graph.invoke({"messages": [{"role": "user", "content": noise(f"user {turn}").hex()}]}, T)


def chat(saver, work):
    pytest.importorskip("langchain_core")
    talk(chain(MessagesState, reply=reply), saver, work)


def team(saver, work, checkpointer=None):
    pytest.importorskip("langchain_core")
    member = chain(MessagesState, reply=reply)
    talk(chain(MessagesState, a=member.compile(checkpointer), b=member.compile(checkpointer)), saver, work)


def team_that_remembers(saver, work):
    team(saver, work, True)


def sends(saver, work):
    builder = chain(Log, "start").add_node("work", lambda job: {"log": [noise(-job["n"] - 1000)]})
    builder.add_conditional_edges("start", lambda state: [Send("work", {**state, "n": n}) for n in range(work)])
    builder.compile(saver).invoke({"log": [noise(n) for n in range(work)]}, T)


def calls(saver, work):
    @task
    def say(n):
        return noise(n)

    @entrypoint(checkpointer=saver)
    def flow(count):
        return [say(n).result() for n in range(count)]

    flow.invoke(work, T)


def calls_that_return_the_state(saver, work):
    @task
    def check(log):
        return log

    graph = chain(Log, node=lambda state: {"log": [noise(len(check(state["log"]).result()))]}).compile(saver)
    for _ in range(work):
        graph.invoke({"log": []}, T)


@pytest.mark.parametrize("workload", [chat, team, team_that_remembers, sends, calls, calls_that_return_the_state])
def test_ten_times_the_work_takes_at_most_eleven_times_the_room(workload):
    workload(little := InMemorySaver(), 10)
    workload(much := InMemorySaver(), 100)
    assert size_of(much) <= 11 * size_of(little)


class Lists(TypedDict):
    chat: list
    transcript: list


@pytest.mark.parametrize("size", [100, 400])
def test_lists_that_share_every_other_element_grow_with_the_calls_of_a_subgraph(size):
    def act(state):
        said, found = ({"text": noise(f"{who} {len(state['chat'])}", size)} for who in ("agent", "tool"))
        return {"chat": [*state["chat"], said], "transcript": [*state["transcript"], found, said]}

    def stored(steps):
        builder = chain(Lists, act=chain(Lists, act=act).compile())
        builder.add_conditional_edges("act", lambda state: "act" if len(state["chat"]) < steps else END)
        graph = builder.compile(InMemorySaver())
        assert graph.invoke({"chat": [], "transcript": []}, T) == graph.get_state(T).values
        return size_of(graph.checkpointer)

    assert stored(600) <= 11 * stored(60)


PAGES = [noise(n) for n in range(200)]
TEXT = b"".join(PAGES)
EDITS = {
    "an item replaced": (PAGES, lambda old, n: [*old[: 5 * n], noise(f"{n}"), *old[5 * n + 1 :]]),
    "an item removed": (PAGES, lambda old, n: old[: 5 * n] + old[5 * n + 1 :]),
    "an item inserted": (PAGES, lambda old, n: [*old[: 5 * n], noise(f"{n}"), *old[5 * n :]]),
    "a sliding window": (PAGES, lambda old, n: [*old[1:], noise(f"{n}")]),
    "an entry replaced": (dict(enumerate(PAGES)), lambda old, n: {**old, 5 * n: noise(f"{n}")}),
    "a text that grows": (TEXT, lambda old, n: old + noise(f"{n}")),
    "a text with an insertion": (TEXT, lambda old, n: old[:9000] + noise(f"{n}", 50) + old[9000:]),
    "a text trimmed at its start": (TEXT, lambda old, n: old[1000:] + noise(f"{n}")),
    "a file with an insertion": (
        {"a": TEXT, "b": b"short"},
        lambda old, n: {**old, "a": old["a"][:9000] + noise(f"{n}", 50) + old["a"][9000:]},
    ),
    "a list of numbers that slides": (list(range(10**9, 10**14, 4 * 10**9 + 7)), lambda old, n: [*old[1:], n]),
}


class Job(TypedDict):
    n: int
    item: Any


@pytest.mark.parametrize("where", ["in one run", "in each turn", "in a subgraph", "beside another node"])
@pytest.mark.parametrize("name", EDITS)
def test_a_small_edit_of_a_large_value_stores_little(name, where):
    (value, edit), saver = EDITS[name], InMemorySaver()
    builder = chain(Job, edit=lambda state: {"item": edit(state["item"], state["n"]), "n": state["n"] + 1})
    if where == "in a subgraph":
        builder = chain(Job, edit=builder.compile())
    elif where == "beside another node":
        builder.add_node("idle", lambda state: None).set_entry_point("idle")
    elif where == "in one run":
        builder.add_conditional_edges("edit", lambda state: "edit" if state["n"] % 10 else END)
    graph = builder.compile(saver)
    state = graph.invoke({"item": value, "n": 0}, T)
    while state["n"] < 10:
        state = graph.invoke({}, T)
    before = size_of(saver)
    while state["n"] < 20:
        state = graph.invoke({}, T)
    assert (size_of(saver) - before) / 10 < 10_000
    assert graph.get_state(T).values == state


def test_a_text_that_grows_at_its_start_keeps_its_many_short_pieces():
    def stored(steps):
        builder = chain(Job, edit=lambda state: {"item": noise(state["n"], 200) + state["item"], "n": state["n"] + 1})
        builder.add_conditional_edges("edit", lambda state: "edit" if state["n"] < steps else END)
        builder.compile(saver := InMemorySaver()).invoke({"item": b"", "n": 0}, T)
        return size_of(saver)

    assert stored(800) < 11 * stored(80)


def test_a_text_that_each_turn_hands_to_a_subgraph_is_stored_once():
    saver = InMemorySaver()
    graph = chain(Box, read=chain(Box, look=lambda state: None).compile()).compile(saver)
    graph.invoke({"item": TEXT}, T)
    graph.update_state(T, {"item": b"a preface" + TEXT})
    for _ in range(10):
        graph.invoke({}, T)
    assert size_of(saver) < 1.5 * len(TEXT)
