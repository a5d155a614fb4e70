import asyncio
import functools
import threading
from typing import Annotated, Optional

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool, tool
from langchain_support import THREAD, Chat, asking, contents, single
from pydantic import BaseModel

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END, START, MessagesState, StateGraph
from stepgraph.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime, tools_condition
from stepgraph.prebuilt.tool_node import ToolInvocationError
from stepgraph.store.base import BaseStore
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import Command, Send, interrupt


def add(a: int, b: int):
    """Add."""
    return a + b


def named(name, function):
    return tool(name, description=name)(function)


def calling(*names, **args):
    return {"messages": [asking(*names, **args)], "user": "ann"}


def test_it_runs_outside_a_graph(invoke):
    assert contents(invoke(ToolNode([add]), calling("add", "add", a=1, b=2))) == ["3", "3"]


def test_calls_overlap_and_answer_in_the_order_asked(invoke):
    done = threading.Event()
    node = ToolNode([named("slow", lambda: done.wait(10)), named("quick", lambda: done.set())])
    assert contents(invoke(single(node), calling("slow", "quick")))[1:] == ["true", "null"]


def test_max_concurrency_limits_the_calls(invoke):
    running, most = [], []

    def work():
        running.append(1)
        threading.Event().wait(0.01)  # gives the others every chance to start
        most.append(len(running))
        running.pop()

    invoke(single(ToolNode([named("work", work)])), calling(*["work"] * 4), {"max_concurrency": 1})
    assert most == [1] * 4


def test_an_approval_reaches_the_tool_that_asked_whichever_is_quicker(invoke):
    order = []

    def asker(name):
        def ask():
            first, asked = order[-1]
            if name != first:
                assert asked.wait(10)
            try:
                return interrupt(name)
            finally:
                asked.set()

        return named(name, ask)

    graph = single(ToolNode([asker("read"), asker("delete")]), checkpointer=InMemorySaver())
    value = calling("read", "delete")
    for first in ("read", "delete", "delete"):
        order.append((first, threading.Event()))
        state = invoke(graph, value, THREAD)
        value = Command(resume=f"about {state['__interrupt__'][0].value}") if "__interrupt__" in state else None
    assert contents(state)[1:] == ["about read", "about delete"]


def test_every_call_ends_before_the_first_failure_is_raised(invoke):
    failed, ended = threading.Event(), []

    def late():
        ended.append(failed.wait(10))
        raise KeyError

    def early():
        failed.set()
        raise ValueError

    with pytest.raises(KeyError):
        invoke(ToolNode([named("late", late), named("early", early)]), calling("late", "early"))
    assert ended == [True]


def test_the_model_hears_of_its_mistakes_but_not_of_injected_values():
    def greet(times: int, user: Annotated[str, InjectedState("user")]):
        """Greet."""

    wrong, unknown = ToolNode([greet]).invoke(calling("greet", "wave", times="x"))["messages"]
    assert (wrong.status, unknown.status) == ("error", "error")
    assert "times: Input should be a valid integer" in wrong.content
    assert "ann" not in wrong.content
    assert unknown.content == "Error: there is no tool 'wave'. The tools are: greet."
    with pytest.raises(ToolInvocationError) as caught:
        ToolNode([greet], handle_tool_errors=False).invoke(calling("greet", times="x"))
    assert (caught.value.tool_name, caught.value.tool_kwargs) == ("greet", {"times": "x"})


def test_a_fault_in_what_is_injected_is_the_programmers():
    def typed(user: Annotated[int, InjectedState("user")]):
        """Typed."""

    def stored(store: Annotated[BaseStore, InjectedStore]):
        """Stored."""

    def absent(age: Annotated[int, InjectedState("age")]):
        """Absent."""

    node = ToolNode([typed, stored, absent])
    for name, error, cause in [
        ("typed", TypeError, "user"),
        ("stored", ValueError, "store="),
        ("absent", KeyError, "'age'"),
    ]:
        with pytest.raises(error, match=cause):
            node.invoke(calling(name))


def test_injection_works_for_every_way_of_making_a_tool(invoke):
    class Nothing(BaseModel):
        verbose: bool = False

    def explicit(user: Annotated[str, InjectedState("user")], runtime: ToolRuntime, verbose: bool = False):
        return f"{user} {runtime.context}"

    class Subclassed(BaseTool):
        name: str = "subclassed"
        description: str = "Subclassed."

        def _run(self, runtime: ToolRuntime[str, Chat]):
            return runtime.state["user"]

    def optional(store: Annotated[Optional[BaseStore], InjectedStore()] = None):  # noqa: UP045
        """Optional."""
        return type(store).__name__

    def film(runtime: int = 90):
        """The name alone does not ask for a ToolRuntime."""
        return runtime

    tools = [
        StructuredTool.from_function(explicit, description="E.", args_schema=Nothing),
        Subclassed(),
        optional,
        film,
    ]
    graph = single(ToolNode(tools), store=InMemoryStore())
    state = invoke(graph, calling("explicit", "subclassed", "optional", "film"), context="here")
    assert contents(state)[1:] == ["ann here", "ann", "InMemoryStore", "90"]
    assert not any(call["args"] for call in state["messages"][0].tool_calls)


def test_a_bare_call_that_is_sent_gets_the_graphs_state(invoke):
    def who(user: Annotated[str, InjectedState("user")]):
        """Who."""
        return user

    builder = StateGraph(Chat).add_node(ToolNode([who]))
    builder.add_conditional_edges(
        START, lambda state: [Send("tools", [call]) for call in state["messages"][0].tool_calls]
    )
    assert contents(invoke(builder.compile(), calling("who", "who")))[1:] == ["ann", "ann"]


def test_parallel_hand_offs_leave_together_with_their_updates(invoke):
    def hand_off(runtime: ToolRuntime):
        """Hand off."""
        answer = ToolMessage("handed", tool_call_id=runtime.tool_call_id)
        return Command(graph=Command.PARENT, goto=[Send("worker", runtime.tool_call_id)], update={"messages": [answer]})

    builder = StateGraph(MessagesState).add_node("team", single(ToolNode([hand_off], handle_tool_errors=True)))
    builder.add_node("worker", lambda job: {"messages": [job]}).add_edge(START, "team")
    state = invoke(builder.compile(), {"messages": [asking("hand_off", "hand_off")]})
    assert contents(state)[1:] == ["handed", "handed", "hand_off-0", "hand_off-1"]


def test_a_command_that_leaves_the_call_unanswered_says_what_to_add():
    with pytest.raises(ValueError, match=r"'forget' gave 0 answers.*ToolMessage"):
        ToolNode([named("forget", lambda: Command(update={"user": "bob"}))]).invoke(calling("forget"))


def test_a_graph_inside_a_tool_is_not_held_to_langchains_step_limit():
    counter = StateGraph(dict).add_node("count", lambda state: {"n": state["n"] + 1}).add_edge(START, "count")
    counter = counter.add_conditional_edges("count", lambda state: "count" if state["n"] < 40 else END).compile()

    def count(config: RunnableConfig):
        """Count."""
        return counter.invoke({"n": 0}, config)["n"]

    assert contents(single(ToolNode([count])).invoke(calling("count")))[-1] == "40"


def takes_a_number(error: int):
    return ""


@pytest.mark.parametrize("handling", [5, [ValueError], (ValueError, "x"), takes_a_number, KeyboardInterrupt])
def test_unusable_error_handling_is_refused_when_the_node_is_built(handling):
    with pytest.raises(ValueError, match="handle_tool_errors"):
        ToolNode([add], handle_tool_errors=handling)


def test_a_handlers_annotation_may_be_a_string():
    def handle(error: "ZeroDivisionError", text):
        return text

    node = ToolNode(
        [named("zero", lambda: 1 / 0), named("key", lambda: {}[0])],
        handle_tool_errors=functools.partial(handle, text="no"),
    )
    assert contents(node.invoke(calling("zero"))) == ["no"]
    with pytest.raises(KeyError):
        node.invoke(calling("key"))


def test_a_wrappers_failure_follows_the_same_rule_as_a_tools(invoke):
    def node(handling):
        return ToolNode([add], wrap_tool_call=lambda request, execute: 1 / 0, handle_tool_errors=handling)

    assert "ZeroDivisionError" in contents(invoke(node(ArithmeticError), calling("add")))[0]
    with pytest.raises(ZeroDivisionError):
        invoke(node(KeyError), calling("add"))


def test_an_async_guard_is_never_skipped():
    async def refuse(request, execute):
        return ToolMessage("refused", tool_call_id=request.tool_call["id"])

    with pytest.raises(TypeError, match="only awrap_tool_call"):
        ToolNode([add], awrap_tool_call=refuse).invoke(calling("add", a=1, b=2))


def test_a_sync_wrapper_serves_many_async_calls_and_their_interrupts():
    async def ask():
        """Ask."""
        return interrupt("?")

    node = ToolNode([add, ask], wrap_tool_call=lambda request, execute: execute(request))
    graph = single(node, checkpointer=InMemorySaver())
    asyncio.run(graph.ainvoke(calling(*["add"] * 40, "ask", a=1, b=2), THREAD))
    assert contents(asyncio.run(graph.ainvoke(Command(resume="yes"), THREAD)))[1:] == [*["3"] * 40, "yes"]


def test_tags_go_on_each_tools_run():
    class Listener(BaseCallbackHandler):
        def on_tool_start(self, *args, tags, **others):
            heard.append(tags)

    heard = []
    single(ToolNode([add], tags=["maths"])).invoke(calling("add", a=1, b=2), {"callbacks": [Listener()]})
    assert heard == [["maths"]]


def test_it_takes_fallbacks_like_any_runnable(invoke):
    apology = RunnableLambda(lambda state: {"messages": [type(state["error"]).__name__]})
    node = ToolNode([named("zero", lambda: 1 / 0)]).with_fallbacks([apology], exception_key="error")
    assert contents(invoke(single(node), calling("zero")))[-1] == "ZeroDivisionError"


def test_a_state_without_messages_is_explained():
    with pytest.raises(ValueError, match="messages_key"):
        tools_condition({"chat": [asking("add")]})
    with pytest.raises(ValueError, match="no AIMessage"):
        ToolNode([add]).invoke({"messages": ["hi"]})
