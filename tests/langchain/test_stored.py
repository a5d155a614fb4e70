"""An agent's thread that was stored in each format stays readable, and resumes."""

import pytest
import stored_agents
from langchain_support import contents
from stored_agents import CHAT, KINDS, TURNS, agent, call_for, question

from golden.files import golden
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command


@pytest.fixture(params=["format-1-agents.db.xz", "format-2-agents.db.xz"])
def saver(request, tmp_path):
    (tmp_path / "runs.db").write_bytes(golden(request.param))
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as opened:
        yield opened


def said(orders, outcome="paid back"):
    return [text for n in orders for text in (question(n), "", f"order {n}: {outcome}", f"Done with {n}.")]


def test_messages_of_every_kind(saver):
    found, expected = stored_agents.holder(saver).get_state(KINDS).values["value"], stored_agents.one_of_each_kind()
    assert [(type(one), one.model_dump()) for one in found] == [(type(one), one.model_dump()) for one in expected]


def test_each_checkpoint_of_a_conversation(saver):
    whole = said(range(1, TURNS + 1))[:-2]
    history = [contents(state.values) for state in agent(saver).get_state_history(CHAT, filter={"source": "loop"})]
    assert history[::-1] == [whole[:length] for length in range(1, len(whole) + 1)]


def test_a_tool_call_that_waits_for_a_person_goes_on(saver):
    graph = agent(saver, f"Done with {TURNS}.")
    before = graph.get_state(CHAT)
    assert [one.value for one in before.interrupts] == ["Refund it?"]
    assert before.values["messages"][-1].tool_calls == call_for(TURNS).tool_calls
    graph.invoke(Command(resume="granted"), CHAT)
    after = graph.get_state(CHAT).values
    assert contents(after) == said(range(1, TURNS)) + said([TURNS], "granted")
    assert after["messages"][:-2] == before.values["messages"]
