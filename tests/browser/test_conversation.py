import gc
import random

import pytest
from selenium.webdriver.support.select import Select

from browser.graphs import CONFIG, MARKUP, Chat, agent, chat, having, ran
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import Overwrite, Send


def saying(*messages):
    builder = StateGraph(Chat).add_node("say", lambda state: {"messages": list(messages)}).add_edge(START, "say")
    graph = builder.compile(InMemorySaver())
    graph.invoke({"messages": []}, CONFIG)
    return graph


@pytest.mark.parametrize("keeps", [slice(None), slice(-1, None)], ids=["all", "only the answer"])
def test_a_search_finds_one_turns_tool_call_beside_its_result(page, keeps):
    page.open(chat(30, keeps=keeps))
    assert page.texts(".turn > h3")[-1] == "TURN 30" and page.count(".turn .message") == 90
    page.search("town 17!")
    assert page.texts(".turn > h3") == ["TURN 17"]
    assert page.texts(".turn .message > header > b") == ["user", "assistant", "assistant"]
    call = page.text(".turn .call")
    assert call.startswith("look_up") and call.endswith('arguments {"city": "Town 17!"} result sunny in Town 17!')
    assert page.count(".inner") == (keeps.start is not None)
    page.click("agent › tools", ".turn .call")
    assert page.panel.startswith("task at turn 17, step 49.2 in agent tools")
    page.click("show in context")
    assert page.count(".turn") == 30 and "Town 17!" in page.text(".sought")


def test_subgraph_calls_are_in_order_of_time_and_lead_back_to_their_cells(page):
    page.open(chat(30))
    calls = Select(page.find("#calls select"))
    assert page.texts("#calls option") == ["Main graph", *(f"agent, turn {n}, step {3 * n - 2}" for n in range(1, 31))]
    calls.select_by_index(12)
    assert "sunny in Town 12!" in page.texts(".turn .message")[-1]
    page.click("← Back to agent at turn 12")
    assert page.chosen == "agent, step 34, ran" and calls.first_selected_option.text == "Main graph"


def test_each_call_of_a_persistent_subgraph_leads_back_to_its_own_cell(page):
    inner = having(work=None).add_edge(START, "work").compile(checkpointer=True)
    graph = ran(having(sub=inner).add_edge(START, "sub"))
    graph.invoke({}, CONFIG)
    page.open(graph)
    assert page.texts("#calls option")[1:] == ["sub, turn 1, step 1", "sub, turn 2, step 4"]
    page.cell("sub", 1).click()
    page.click("Open the subgraph")
    assert page.chosen == "work, step 1, ran"
    page.cell("work", 4).click()
    page.click("← Back")
    assert page.chosen == "sub, step 4, ran"


def test_calls_by_sends_and_of_graphs_that_are_gone_are_told_apart(page):
    def build_and_call(value):
        inner = StateGraph(dict).add_node("made_here", lambda state: {"twice": state["n"] * 2})
        inner.add_edge(START, "made_here").compile().invoke({"n": value})

    builder = having(sub=build_and_call).add_conditional_edges(START, lambda s: [Send("sub", n) for n in (21, 50)])
    graph = ran(builder)
    gc.collect()
    page.open(graph)
    assert sorted(page.texts("#calls option")[1:]) == ["sub #0, step 1", "sub #1, step 1"]
    Select(page.find("#calls select")).select_by_visible_text("sub #1, step 1")
    assert page.chosen == "made_here, step 1, ran" and "twice: 100" in page.panel
    page.click("← Back to sub #1")
    assert "argument 50" in page.panel


CALLS = {
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "add", "input": {"a": 2}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "four"}]},
    ],
    "responses": [
        {"type": "function_call", "id": "fc", "call_id": "1", "name": "add", "arguments": "{a: 2}"},
        {"type": "function_call_output", "call_id": "1", "output": "four"},
    ],
    "gemini": [
        {"role": "model", "parts": [{"function_call": {"name": "add", "args": {"a": 2}}}]},
        {"role": "user", "parts": [{"function_response": {"name": "add", "response": "four"}}]},
    ],
    "langchain as dicts": [
        {"type": "ai", "content": "", "tool_calls": [{"id": "1", "name": "add", "args": {"a": 2}}]},
        {"type": "tool", "tool_call_id": "1", "content": "four"},
    ],
}


@pytest.mark.parametrize("messages", CALLS.values(), ids=CALLS)
def test_each_providers_tool_calls_are_recognised(page, messages):
    page.open(saying(("human", "Two and two?"), *messages))
    assert page.texts(".turn .message > header > b") == ["user", "assistant"]
    call = page.text(".turn .call")
    assert call.startswith("add") and call.endswith("arguments {a: 2} result four")


def test_messages_that_were_removed_stay_in_the_conversation(page):
    builder = StateGraph(Chat).add_node("summarise", lambda state: {"messages": Overwrite([("system", "In short")])})
    graph = builder.add_edge(START, "summarise").compile(InMemorySaver())
    graph.invoke({"messages": [("user", "At length")]}, CONFIG)
    page.open(graph)
    first, second = page.texts(".turn .message")
    assert "removed at step 1" in first and first.endswith("At length") and second.endswith("In short")


def test_a_message_stays_text_and_its_other_fields_can_be_found(page):
    call = {"id": MARKUP, "name": MARKUP, "args": {MARKUP: MARKUP}}
    page.open(saying({"role": MARKUP, "content": MARKUP, "tool_calls": [call], "usage": {"model": "small-1"}}))
    assert page.text(".turn .message").count(MARKUP) >= 4 and "small-1" not in page.text(".turn")
    page.search("small-1")
    assert page.texts(".turn mark") == ["small-1"]
    page.search("<img src=x")
    assert page.count(".turn mark") >= 4 and page.count("img") == 0


def test_a_chat_of_a_thousand_turns_makes_a_small_page_that_draws_little(page):
    dice = random.Random(0)
    graph = agent(lambda: f" {dice.randbytes(60).hex()}").compile(InMemorySaver())
    for turn in range(1, 1001):
        state = graph.invoke({"messages": [{"role": "user", "content": f"Town {turn}!"}]}, CONFIG)
    page.open(graph)
    assert page.path.stat().st_size < 3 * sum(len(message["content"] or "") for message in state["messages"]) + 2e6
    assert page.texts(".turn > h3")[-1] == "TURN 1000" and page.count("*") < 3000
    page.click("Show 970 earlier turns")
    assert page.texts(".turn > h3")[0] == "TURN 871"
    page.search("in Town 3!")
    assert page.texts(".turn > h3") == ["TURN 3"]
