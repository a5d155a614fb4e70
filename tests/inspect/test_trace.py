import asyncio
import json
import random
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Annotated, TypedDict

import attrs
import pytest

from browser.graphs import chat, traced
from stepgraph.channels import UntrackedValue
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.explanations import TracePage
from stepgraph.graph import END, START, StateGraph

pytestmark = pytest.mark.filterwarnings("ignore:The run ended while")


@dataclass
class Point:
    x: int


def written(trace, number, between=" "):
    """A value of the page, as text."""
    if isinstance(entry := trace["values"][number], str):
        return entry
    kind, label, parts = entry
    between = {"text": "", "part": between}.get(kind, " ")
    inside = between.join(written(trace, part, between) for part in parts)
    return f"{label}({inside})" if kind in ("list", "dict") else label + inside


def edits(trace, index, channel):
    def told(kind, value):
        if kind == "text":
            return [sign + written(trace, text) for sign, text in value]
        return value if kind == "remark" else written(trace, value)

    found = dict(trace["scopes"][0]["columns"][index]["changes"])[channel]["edits"]
    return [(kind, path, told(kind, value)) for kind, path, value in found if kind != "edited item"]


def reason_at(trace, index, node):
    column = trace["scopes"][0]["columns"][index]
    known = dict(column.get("reasons", ()))
    return trace["reasons"][known[node]] if node in known else reason_at(trace, column["parent"], node)


@pytest.mark.parametrize("seed", range(12))
def test_every_cell_says_what_explain_says(random_builder, config, seed):
    graph = random_builder(seed, []).compile(InMemorySaver())
    graph.invoke({}, config)
    trace = traced(graph, config)
    for index, column in enumerate(trace["scopes"][0]["columns"][:-1]):
        for node in "abcdef":
            explained = attrs.asdict(graph.explain(config, node, column["step"]).reasons[0])
            assert reason_at(trace, index, node) == json.loads(json.dumps(explained))


@pytest.fixture
def changed(wired, config):
    def change(old, new):
        graph = wired("START>a", a=lambda state: {"value": new}).compile(InMemorySaver())
        graph.invoke({"value": old}, config)
        return edits(traced(graph, config), 2, "value")

    return change


ONE, LONG, FAMILY = ("remark", "", "1 item unchanged"), "word " * 2000, "👩\u200d👩\u200d"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (1, True, [("removed", "", "1"), ("added", "", "True")]),
        ("a", "a", [("same", "", "a")]),
        ([1, 2, 4], [1, 3, 4], [ONE, ("removed items", "", "(2)"), ("added items", "", "(3)"), ONE]),
        ([1, 2], [2, 3], [("removed items", "", "(1)"), ONE, ("added items", "", "(3)")]),
        ([Point(1)], [Point(1), Point(2)], [ONE, ("added items", "", "(Point(x 2))")]),
        (
            {1: 2, "b": 2},
            {1: 2, "c d": 3},
            [("remark", "", "1 key unchanged"), ("removed", ".b", "2"), ("added", "[c d]", "3")],
        ),
        ({"a": Point(1)}, {"a": Point(2)}, [("removed", ".a.x", "1"), ("added", ".a.x", "2")]),
        (
            None,
            (deque([1], 5), OrderedDict(a={2})),
            [("removed", "", "None"), ("added", "", "tuple(deque(1) OrderedDict(a set(2)))")],
        ),
        (LONG + "the end", LONG + "the ending", [("text", "", [LONG + "the ", "-end", "+ending"])]),
        ("old " + LONG, "bold " + LONG, [("text", "", ["-old", "+bold", " " + LONG])]),
        (f"{LONG}{FAMILY}👧 !", f"{LONG}{FAMILY}👦 !", [("text", "", [LONG, f"-{FAMILY}👧", f"+{FAMILY}👦", " !"])]),
        ("東京" * 50 + "晴", "東京" * 50 + "雨", [("text", "", ["東京" * 50, "-晴", "+雨"])]),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_state_change_shows_only_what_differs(changed, old, new, expected):
    assert changed(old, new) == expected


@pytest.mark.parametrize("seed", range(8))
def test_the_stretches_of_an_edited_text_join_to_both_versions(changed, seed):
    dice = random.Random(seed)
    lines = [f"line {dice.randrange(10 if seed % 2 else 10**6)} é👍🏽\n" for _ in range(1500)]
    edited = [dice.choice(["", "new\n", line[:-1], f"x{line}"]) if dice.random() < 0.01 else line for line in lines]
    ((_, _, stretches),) = changed("".join(lines), "".join(edited))
    for version, other in ((lines, "+"), (edited, "-")):
        assert "".join(text.lstrip("+-") for text in stretches if text[0] != other) == "".join(version)
    assert seed % 2 or sum(len(text) for text in stretches if text[0] in "+-") < 1000


def test_private_and_untracked_state_are_absent(config):
    class State(TypedDict):
        token: Annotated[str, UntrackedValue]

    inner = StateGraph(State).add_node("x", lambda state: {"__private__": "hunter2", "token": "hunter3"})
    builder = StateGraph(State).add_node("a", lambda state: {"__private__": "hunter4"}).add_edge(START, "a")
    graph = builder.add_node("sub", inner.add_edge(START, "x").compile()).add_edge("a", "sub").compile(InMemorySaver())
    graph.invoke({"token": "hunter5"}, config)
    trace = traced(graph, config)
    assert len(trace["scopes"]) == 2
    assert "hunter" not in json.dumps(trace) and "__private__" not in json.dumps(trace)


def test_forks_keep_their_own_parents_and_versions(wired, config):
    graph = wired("START>a a>b").compile(InMemorySaver())
    graph.invoke({}, config)
    graph.invoke(None, list(graph.get_state_history(config))[1].config)
    trace = traced(graph, config)
    columns = trace["scopes"][0]["columns"]
    assert [(c["step"], c["source"], c["parent"]) for c in columns[3:]] == [
        (2, "loop", 2),
        (3, "end", 3),
        (2, "fork", 2),
        (3, "loop", 5),
        (4, "end", 6),
    ]
    assert edits(trace, 6, "log") == [ONE, ("added items", "", "(b)")]


def test_steps_that_are_not_stored_are_marked(wired, config):
    graph = wired("START>a a>b b>c").compile(InMemorySaver())
    graph.invoke({}, config, durability="exit")
    column, _ = traced(graph, config)["scopes"][0]["columns"]
    assert (column["step"], column["missing"]) == (3, "steps -1 to 2")


@pytest.mark.parametrize(
    "grow",
    [
        lambda value, new: [*(value or []), new],
        lambda value, new: [*(value or [])[-50:], new],
        lambda value, new: {**(value or {}), new[:9]: new},
        lambda value, new: f"{value or ''}{new}\n",
        lambda value, new: {"files": {"notes.md": f"{new}\n{value['files']['notes.md'] if value else ''}"}},
    ],
    ids=["list", "window", "dict", "text", "nested text, from the front"],
)
def test_the_trace_of_a_growing_state_grows_in_step_with_it(wired, config, grow):
    def size(steps):
        dice = random.Random(0)
        builder = wired("START>a", a=lambda s: {"log": [0], "value": grow(s.get("value"), dice.randbytes(250).hex())})
        builder.add_conditional_edges("a", lambda state: END if len(state["log"]) == steps else "a")
        graph = builder.compile(InMemorySaver())
        graph.invoke({}, config)
        return len(json.dumps(traced(graph, config)))

    assert size(400) < 4.6 * size(100)


def test_each_message_is_in_the_page_once_however_many_subgraphs_were_handed_it(config):
    assert json.dumps(traced(chat(20), config)).count('"sunny in Town 3!"') == 1


def test_the_page_is_text_that_can_be_saved_and_awaited(wired, config, tmp_path):
    graph = wired("START>a").compile(InMemorySaver())
    graph.invoke({"value": "東京 \ud800"}, config)
    page = graph.trace(config)
    page.save(tmp_path / "run.html")
    assert isinstance(page, TracePage) and page.startswith("<!doctype html>") and len(repr(page)) < 80
    assert (tmp_path / "run.html").read_text(encoding="utf-8") == page == asyncio.run(graph.atrace(config))
    assert "東京 \ud800" in traced(graph, config)["values"]


def test_a_thread_or_checkpoint_that_does_not_exist_is_named(wired, config):
    graph = wired("START>a").compile(InMemorySaver())
    with pytest.raises(ValueError, match="no thread 't'"):
        graph.trace(config)
    graph.invoke({}, config)
    with pytest.raises(ValueError, match="no checkpoint 'x'"):
        graph.trace({"configurable": {"thread_id": "t", "checkpoint_id": "x"}})
