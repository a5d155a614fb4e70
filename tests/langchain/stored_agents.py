"""The threads in ``golden/format-1-agents.db.xz``, which release 260301c wrote, and in ``format-2-agents.db.xz``.

    cd tests/langchain && python -c "import stored_agents; stored_agents.write('../golden/format-2-agents.db')"
    xz ../golden/format-2-agents.db

Those files are never written again, and what this one puts in them never changes.
"""

import datetime
from typing import Any, TypedDict

from langchain_core import messages as lc
from langchain_core.tools import tool
from langchain_support import Model, single

from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.prebuilt import create_react_agent
from stepgraph.types import interrupt

TURNS = 20
CHAT, KINDS = ({"configurable": {"thread_id": name}} for name in ("chat", "kinds"))


class Rated(lc.AIMessage):
    stars: int = 3


class Held(TypedDict):
    value: Any


def one_of_each_kind():
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    return [
        lc.HumanMessage([{"type": "image_url", "image_url": {"url": "data:,"}}], id="1"),
        lc.SystemMessage("é", id="2", name="rules", undeclared=(1, 2)),
        lc.AIMessage("", id="3", usage_metadata=usage, response_metadata={"model_name": "m"}),
        lc.AIMessageChunk("", id="4", tool_call_chunks=[{"name": "add", "args": '{"a', "id": "1", "index": 0}]),
        lc.ToolMessage("", id="5", tool_call_id="1", status="error", artifact={"on": datetime.date(2026, 1, 2)}),
        lc.ChatMessage("", id="6", role="judge"),
        lc.RemoveMessage("7"),
        Rated("good", id="8", stars=5),
    ]


def holder(saver):
    return single(lambda state: None, Held, checkpointer=saver)


@tool
def refund(order: int) -> str:
    """Pay an order back. The last needs a person's word."""
    return f"order {order}: {interrupt('Refund it?') if order == TURNS else 'paid back'}"


def call_for(order):
    return lc.AIMessage("", tool_calls=[{"name": "refund", "args": {"order": order}, "id": f"call {order}"}])


def question(order):
    return f"Please refund order {order}. " * 12


def agent(saver, *replies):
    return create_react_agent(Model(replies=[*replies]), [refund], checkpointer=saver)


def write(path):
    """Each turn has a new saver, as in a service with many workers. So format 2 has packs that were merged."""
    for order in range(1, TURNS + 1):
        with SqliteSaver.from_conn_string(path) as saver:
            agent(saver, call_for(order), f"Done with {order}.").invoke({"messages": [question(order)]}, CHAT)
    with SqliteSaver.from_conn_string(path) as saver:
        holder(saver).invoke({"value": one_of_each_kind()}, KINDS)
