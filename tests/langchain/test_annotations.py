"""Annotations that name what only a type checker sees: as text, and unquoted from Python 3.14."""

import sys
from types import ModuleType

import pytest
from langchain_core.tools import StructuredTool
from langchain_support import HELLO, Model, asking, contents

from stepgraph.prebuilt import ToolNode, create_react_agent

SOURCE = """
import dataclasses
from typing import Annotated
from langchain_core.tools import BaseTool
from stepgraph.graph.message import add_messages
from stepgraph.managed import RemainingSteps
from stepgraph.prebuilt import InjectedState, ToolRuntime
from stepgraph.prebuilt.chat_agent_executor import AgentState

class Keyed(AgentState, total=False):
    clients: list[Client]

@dataclasses.dataclass
class Fields:
    messages: Annotated[list, add_messages]
    remaining_steps: RemainingSteps = 9
    clients: tuple[Client, ...] = ()

def look(runtime: ToolRuntime[Client], said: Annotated[Rows[int], InjectedState("messages")]) -> Report:
    return f"{runtime.tool_call_id} after {len(said)}"

def excuse(error: KeyError | ZeroDivisionError, client: Client = None) -> Report:
    return "sorry"

def excuse_unknown(error: Outage):
    return "sorry"
"""
AS_TEXT = "from __future__ import annotations"


def load(monkeypatch, head):
    monkeypatch.setitem(sys.modules, "checked", module := ModuleType("checked"))
    exec(head + SOURCE, vars(module))
    return module


@pytest.fixture(params=[AS_TEXT, *([""] if sys.version_info >= (3, 14) else [])])
def module(request, monkeypatch):
    return load(monkeypatch, request.param)


@pytest.mark.parametrize("schema", ["Keyed", "Fields"])
@pytest.mark.parametrize("hook", [None, lambda state: {"llm_input_messages": ["short"]}], ids=["plain", "hook"])
def test_an_agents_state_may_name_them(module, schema, hook):
    agent = create_react_agent(Model(replies=["ok"]), [], state_schema=getattr(module, schema), pre_model_hook=hook)
    assert contents(agent.invoke(HELLO)) == ["hi", "ok"]


def test_a_tool_with_a_schema_of_its_own_may_name_them(module):
    look = StructuredTool(name="look", description="Looks.", func=module.look, args_schema={"properties": {}})
    assert contents(ToolNode([look]).invoke({"messages": [asking("look")]})) == ["look-0 after 1"]


def test_an_error_handler_may_name_them_except_as_what_it_catches(module):
    divide = StructuredTool.from_function(lambda: 1 / 0, name="divide", description="Fails.")
    question = {"messages": [asking("divide")]}
    assert contents(ToolNode([divide], handle_tool_errors=module.excuse).invoke(question)) == ["sorry"]
    with pytest.raises(ValueError, match=r"catch Outage.*Import that name"):
        ToolNode([divide], handle_tool_errors=module.excuse_unknown)
    module.Outage = ZeroDivisionError
    assert contents(ToolNode([divide], handle_tool_errors=module.excuse_unknown).invoke(question)) == ["sorry"]
