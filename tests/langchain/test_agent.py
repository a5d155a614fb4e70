import asyncio
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any

import pytest
from langchain_support import HELLO, THREAD, Model, asking, contents
from pydantic import BaseModel

from stepgraph.channels import UntrackedValue
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import MessagesState, add_messages
from stepgraph.managed import RemainingSteps
from stepgraph.prebuilt import InjectedStore, ToolRuntime, create_react_agent
from stepgraph.prebuilt.chat_agent_executor import AgentState
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import Command, interrupt


def add(a: int, b: int):
    """Add."""
    return a + b


def adding(*names):
    return Model(replies=[asking(*names or ["add"], a=1, b=2), "It is 3."])


def test_only_the_calls_that_paused_run_again(invoke):
    ran = []

    def act(runtime: ToolRuntime):
        """Act."""
        ran.append(runtime.tool_call_id)
        return len(runtime.state["messages"]) if runtime.tool_call_id == "act-0" else interrupt("?")

    agent = create_react_agent(adding("act", "act"), [act], checkpointer=InMemorySaver())
    invoke(agent, HELLO, THREAD)
    assert contents(invoke(agent, Command(resume="yes"), THREAD)) == ["hi", "", "2", "yes", "It is 3."]
    assert sorted(ran) == ["act-0", "act-1", "act-1"]


@pytest.mark.parametrize(("version", "tasks"), [("v1", 1), ("v2", 2)])
def test_the_version_counts_with_a_hook_too(version, tasks):
    agent = create_react_agent(adding("add", "add"), [add], version=version, post_model_hook=lambda state: None)
    assert sum("tools" in update for update in agent.stream(HELLO)) == tasks


@dataclass(frozen=True)
class Frozen:
    messages: Annotated[list, add_messages]
    remaining_steps: RemainingSteps = 25


class Validated(BaseModel):
    messages: Annotated[list, add_messages]
    remaining_steps: RemainingSteps = 25


class Extended(AgentState):
    user: str


@pytest.mark.parametrize("schema", [Frozen, Validated, Extended])
def test_a_hook_changes_what_the_model_sees_and_not_the_state(schema, invoke):
    model = adding()
    hook = lambda state: {"llm_input_messages": [("user", "short")]}  # noqa: E731
    agent = create_react_agent(
        model, [add], prompt="Be brief.", pre_model_hook=hook, state_schema=schema, checkpointer=InMemorySaver()
    )
    assert contents(invoke(agent, HELLO, THREAD)) == ["hi", "", "3", "It is 3."]
    assert [[message.content for message in heard] for heard, _ in model.heard] == [["Be brief.", "short"]] * 2


def test_tools_get_an_untracked_key_that_could_not_be_stored():
    class State(AgentState):
        client: Annotated[Any, UntrackedValue]

    def fetch(runtime: ToolRuntime):
        """Fetch."""
        return runtime.state["client"]()

    agent = create_react_agent(adding("fetch"), [fetch], state_schema=State, checkpointer=InMemorySaver())
    assert contents(agent.invoke({**HELLO, "client": lambda: "fetched"}, THREAD))[2] == "fetched"


def test_a_paused_tool_sees_an_update_that_comes_with_its_answer():
    def who(runtime: ToolRuntime):
        """Who."""
        return f"{interrupt('?')} {runtime.state['user']}"

    agent = create_react_agent(adding("who"), [who], state_schema=Extended, checkpointer=InMemorySaver())
    agent.invoke({**HELLO, "user": "ann"}, THREAD)
    assert contents(agent.invoke(Command(resume="yes", update={"user": "bob"}), THREAD))[2] == "yes bob"


def test_store_context_and_debug_reach_the_graph(capsys):
    @dataclass
    class Context:
        user: str

    def remember(runtime: ToolRuntime, store: Annotated[Any, InjectedStore()]):
        """Remember."""
        store.put(("users",), runtime.context.user, {"seen": True})

    store = InMemoryStore()
    agent = create_react_agent(adding("remember"), [remember], store=store, context_schema=Context, debug=True)
    agent.invoke(HELLO, context={"user": "ann"})
    assert store.get(("users",), "ann").value == {"seen": True}
    assert "[updates]" in capsys.readouterr().out


def test_a_providers_tool_is_bound_and_a_bound_model_is_kept():
    model = adding()
    create_react_agent(model, [{"type": "web_search"}, add]).invoke(HELLO)
    assert model.heard[0][1] == {"tools": [{"name": "add"}, {"type": "web_search"}]}
    model, options = adding(), {"tools": [{"function": {"name": "add"}}], "tool_choice": "add"}
    create_react_agent(model.bind(**options), [add]).invoke(HELLO)
    assert model.heard[0][1] == options


def test_a_models_name_goes_to_the_langchain_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain.chat_models", SimpleNamespace(init_chat_model={"a:b": adding()}.get))
    assert contents(create_react_agent("a:b", [add]).invoke(HELLO))[-1] == "It is 3."
    monkeypatch.setitem(sys.modules, "langchain.chat_models", None)
    with pytest.raises(ImportError, match="pip install langchain"):
        create_react_agent("a:b", [add])


def test_an_async_choice_of_model_needs_an_async_run():
    async def choose(state, runtime):
        return Model(replies=["Hello."])

    agent = create_react_agent(choose, [])
    assert contents(asyncio.run(agent.ainvoke(HELLO)))[-1] == "Hello."
    with pytest.raises(RuntimeError, match="ainvoke"):
        agent.invoke(HELLO)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"version": "v3"}, "'v3'"),
        ({"prompt": 5}, "prompt must be"),
        ({"model": None}, "model must be"),
        ({"model": adding().bind(tools=[{"name": "other"}])}, r"\['other'\].*\['add'\]"),
        ({"state_schema": MessagesState}, "lacks remaining_steps"),
        ({"state_schema": AgentState, "response_format": {}}, "lacks structured_response"),
        ({"response_format": ("a", {}, "b")}, "response_format"),
        ({"interrupt_before": ["tool"]}, "'tools'"),
        ({"tools": add}, r"list"),
    ],
)
def test_a_bad_argument_is_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        create_react_agent(**{"model": adding(), "tools": [add], **options})


def test_a_new_message_drops_the_calls_that_were_waiting_and_the_model_is_told():
    shown = []

    def prompt(state):
        shown.append(state["messages"])
        return state["messages"]

    agent = create_react_agent(adding(), [add], prompt=prompt, checkpointer=InMemorySaver(), interrupt_before=["tools"])
    agent.invoke(HELLO, THREAD)
    agent.invoke(HELLO, THREAD)
    assert [message.type for message in shown[-1]] == ["human", "ai", "tool", "human"]
    assert (shown[-1][2].tool_call_id, shown[-1][2].status) == ("add-0", "error")


def test_calls_that_are_left_unanswered_at_the_end_say_how_to_go_on():
    agent = create_react_agent(adding(), [add], checkpointer=InMemorySaver(), interrupt_before=["tools"])
    agent.invoke(HELLO, THREAD)
    with pytest.raises(ValueError, match=r"add \(add-0\).*send a new message"):
        agent.invoke({"messages": []}, THREAD)
    assert agent.invoke(HELLO, THREAD)["messages"][-1].type == "ai"
