"""Whatever is stored of a thread, each part of its page can be shown. The fixture fails a test on a script's error."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from browser.graphs import CONFIG, agent, having
from durability.support import Log, chain, thread
from golden import threads
from stepgraph.channels import EphemeralValue, LastValue
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.graph import START, StateGraph
from stepgraph.pregel import NodeBuilder, Pregel
from stepgraph.types import Command, Send, interrupt

EVERYTHING = """
const all = (selector) => [...document.querySelectorAll(selector)];
const calls = document.querySelector("#calls select"), seen = [];
const open = (name) => all("#tabs button").find((tab) => tab.textContent.startsWith(name))?.click();
const goTo = (call) => ((calls.selectedIndex = call), calls.dispatchEvent(new Event("change")));
for (let call = 0; call < calls.length; call++) {
  goTo(call);
  open("Steps");
  for (const { id } of all(".cell:has(.mark), .head .cell")) {
    document.getElementById(id)?.click();
    seen.push(panel.textContent);
  }
  for (const tab of ["Conversation", "Timeline", "Events"]) {
    open(tab);
    for (const row of all("#timeline:not([hidden]) tbody tr")) row.click(), seen.push(panel.textContent);
    seen.push(document.body.innerText);
  }
}
return seen.join(" ");
"""


def everything(page):
    text = page.script(EVERYTHING)
    assert not any(word in text for word in ("undefined", "NaN", "[object", "Infinity"))
    return text


@pytest.fixture
def format_1(tmp_path):
    copy = shutil.copyfile(Path(threads.__file__).with_name("format-1.db"), tmp_path / "runs.db")
    with SqliteSaver.from_conn_string(copy) as saver:
        yield saver


@pytest.mark.parametrize(
    ("name", "builder", "words"),
    [
        ("approval", threads.approval([]), ["publish?", "ada 2?", "Back to inner"]),
        ("failing", threads.failing([], down=True), ["ConnectionError('down')", "KeyError('lost', 1)", "pay › quote"]),
        ("forked", chain(Log, "a", "b"), ["a replay after step 1", "an edit of log after step 1"]),
        ("memory", threads.memory(), ["Back to call"]),
        ("pruned", threads.chat(), ["page 39", "Nothing is stored of steps -1 to 38"]),
    ],
)
def test_a_thread_of_format_1_shows_what_it_has(page, format_1, name, builder, words):
    page.open(builder.compile(format_1), thread(name))
    text = everything(page)
    assert [word for word in words if word not in text] == []


@pytest.mark.parametrize("how", ["exit", "every", "pruned"])
def test_a_thread_with_steps_left_out_shows_the_rest(page, how):
    builder = having(ask=lambda state: {"value": interrupt("Sure?")}, work=lambda n: None)
    builder.add_node(
        "agent", lambda state: {"value": inner.invoke({"messages": [{"role": "user", "content": "Oslo"}]})}
    )
    builder.add_conditional_edges("agent", lambda state: [Send("work", 1), Send("work", 2)])
    inner, saver = agent().compile(), InMemorySaver()
    graph = (
        builder.add_edge(START, "agent")
        .add_edge("work", "ask")
        .compile(saver, checkpoint_every=3 if how == "every" else 1)
    )
    for given in ({}, Command(resume="yes"), {}):
        graph.invoke(given, CONFIG, durability="exit" if how == "exit" else "sync")
    if how == "pruned":
        saver.prune(["t"])
    page.open(graph)
    assert page.text("#waits").endswith('"Sure?"')
    text = everything(page)
    assert "sunny in Oslo" in text and ("None is stored" if how == "every" else "Nothing is stored of") in text


def test_graphs_without_a_dict_of_state_can_be_shown(page):
    double = NodeBuilder().subscribe_only("given").do(lambda n: n * 2).write_to("made")
    channels = {"given": EphemeralValue(int), "made": LastValue(int)}
    by_hand = Pregel(nodes={"double": double}, channels=channels, input_channels="given", output_channels="made")
    plain = StateGraph(int).add_node("double", lambda n: n * 2).add_edge(START, "double").compile()
    for graph in (by_hand, plain):
        graph = graph.copy({"checkpointer": InMemorySaver()})
        graph.invoke(1234, CONFIG)
        page.open(graph)
        assert "2468" in everything(page)


def test_a_thread_that_commands_and_updates_have_steered_can_be_shown(page):
    graph = having(a=None, work=lambda n: {"log": [10 // n]}).add_edge(START, "a").compile(InMemorySaver())
    graph.update_state(CONFIG, {"value": "seeded"})
    with suppress(ZeroDivisionError):
        graph.invoke(Command(update={"value": "commanded"}, goto=[Send("work", 5), Send("work", 0)]), CONFIG)
    graph.invoke({"value": "afresh"}, CONFIG)
    page.open(graph)
    text = everything(page)
    assert all(word in text for word in ("seeded", "commanded", "afresh", "argument0ZeroDivisionError"))
