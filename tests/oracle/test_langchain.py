"""Messages, tools, the ready-made agent and their streams, each run under LangGraph and stepgraph."""

import dataclasses
import re
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, ToolException, tool
from pydantic import BaseModel

from oracle.programs.harness import DRIVERS, Caller, text
from oracle.programs.scripted import Scripted, calls

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

PACKAGES = ("langgraph", "stepgraph")
MODULES = "graph graph.message prebuilt prebuilt.chat_agent_executor types func managed checkpoint.memory store.memory"
NAMES = """
    START END StateGraph MessagesState add_messages push_message REMOVE_ALL_MESSAGES ToolNode tools_condition
    InjectedState InjectedStore ToolRuntime create_react_agent AgentState Command Send Overwrite interrupt
    entrypoint task RemainingSteps InMemorySaver InMemoryStore
"""
THREAD = {"configurable": {"thread_id": "1"}}
ERROR_TEXT = re.compile(r"""'content': (['"])(?:Error\b|[^'"]* steps\b).*?\1, 'id'""")
SCENARIOS = []


@cache
def api(package):
    modules = [import_module(f"{package}.{name}") for name in MODULES.split()]
    found = {name: getattr(next(one for one in modules if hasattr(one, name)), name) for name in NAMES.split()}
    return SimpleNamespace(**found)


def assert_alike(play, driver="sync", view="invoke"):
    transcripts = []
    for package in PACKAGES:
        caller = Caller(driver, view)
        play(api(package), caller)
        # Each package tells of a failure, or of running out of steps, in its own words.
        transcripts.append(ERROR_TEXT.sub("'content': <error>, 'id'", caller.transcript()).splitlines())
    assert transcripts[0]
    assert transcripts[1] == transcripts[0]


def scenario(play):
    SCENARIOS.append(play)
    return play


def hello():
    return {"messages": [HumanMessage("hi", id="hi")]}


def asking(*wanted):
    made = [{"name": name, "args": args, "id": str(place)} for place, (name, args) in enumerate(wanted)]
    return AIMessage("", tool_calls=made, id="asking")


def single(lg, node, schema=None, **options):
    return (
        lg.StateGraph(schema or lg.MessagesState).add_node("node", node).add_edge(lg.START, "node").compile(**options)
    )


def returning(value):
    return lambda state=None: value


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def fail(kind: str):
    """Fail."""
    raise {"value": ValueError, "tool": ToolException}[kind]("no")


@tool(return_direct=True)
def final(answer: str):
    """End the run."""
    return answer


# add_messages

IDS = st.sampled_from("abcd")
SAID = st.builds(
    lambda kind, content, id: kind(content, id=id), st.sampled_from([HumanMessage, AIMessageChunk]), IDS, IDS
)
WRITTEN = SAID | IDS.map(RemoveMessage) | st.builds(dict, role=st.just("user"), content=IDS, id=IDS)


@given(st.lists(SAID, max_size=4), st.lists(WRITTEN, max_size=5) | WRITTEN)
def test_add_messages_merges_alike(left, right):
    def merged(package):
        with suppress(ValueError):
            return api(package).add_messages(left, right)

    assert merged("stepgraph") == merged("langgraph")


def test_the_openai_format_differs_only_in_keeping_ids():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "3"}
    messages = [HumanMessage([{"type": "text", "text": "see"}, image]), calls("add", a=1), HumanMessage([result])]
    theirs, ours = (api(package).add_messages(format="langchain-openai")([], messages) for package in PACKAGES)
    assert [message.id for message in ours] == [message.id for message in messages]
    assert [dict(one, id=None) for one in ours] == [dict(one, id=None) for one in theirs]


# ToolNode


def note_tools(lg, caller, node, value, **options):
    """What the node returns, or the class of what it raises, when a graph calls it."""

    def call(state, config):
        caller.note("tools", node.invoke(value, config))

    async def acall(state, config):
        caller.note("tools", await node.ainvoke(value, config))

    try:
        caller.call(single(lg, acall if caller.is_async else call, **options), "invoke", hello())
    except Exception as error:
        caller.note("error", error)


def only_values(error: ValueError):
    return "a value"


def only_others(error: KeyError | ToolException):
    return "another"


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    "handling",
    [
        None,
        True,
        False,
        "oops",
        ValueError,
        (KeyError, ToolException),
        only_values,
        only_others,
        lambda e: type(e).__name__,
    ],
)
def test_tool_errors_are_handled_alike(handling, driver):
    def play(lg, caller):
        node = lg.ToolNode([add, fail], **({} if handling is None else {"handle_tool_errors": handling}))
        for wanted in [("fail", {"kind": "value"}), ("fail", {"kind": "tool"}), ("add", {"a": "x"}), ("nope", {})]:
            note_tools(lg, caller, node, [asking(wanted, ("add", {"a": 1, "b": 2}))])

    assert_alike(play, driver)


@pytest.mark.parametrize("driver", DRIVERS)
def test_inputs_give_results_of_the_same_shape(driver):
    @dataclasses.dataclass
    class Chat:
        chat: list

    def play(lg, caller):
        message = asking(("add", {"a": 1, "b": 2}))
        node = lg.ToolNode([add], messages_key="chat")
        inputs = [[message, HumanMessage("late")], {"chat": [message]}, Chat([message]), message.tool_calls]
        for value in [*inputs, [asking()], {"chat": [asking()]}, {}, {"chat": [HumanMessage("x")]}]:
            note_tools(lg, caller, node, value)
        for state in inputs[:3]:
            caller.note("route", lg.tools_condition(state, "chat"))

    assert_alike(play, driver)


@pytest.mark.parametrize("driver", DRIVERS)
def test_what_tools_return_is_passed_on_alike(driver):
    def play(lg, caller):
        def answer(call_id="0"):
            return ToolMessage("done", tool_call_id=call_id)

        command = lg.Command
        for result in [
            *(
                None,
                {"é": 1},
                [],
                ["a"],
                [{"type": "text", "text": "x"}],
                answer("9"),
                [answer()],
                [answer(), answer()],
            ),
            command(goto="next"),
            command(update={"messages": [answer()], "n": 1}, goto="next"),
            command(update={"messages": [{"role": "tool", "content": "done", "tool_call_id": "0"}]}),
            command(update={"messages": [answer("9")]}),
            command(update={"messages": [RemoveMessage(id=lg.REMOVE_ALL_MESSAGES)]}),
            command(update=[answer()]),
            command(graph=command.PARENT, goto="next", update={"n": 1}),
            command(graph=command.PARENT, goto=[lg.Send("next", 1)]),
            [command(update={"n": 1}), answer()],
            [command(update={"n": 1})],
        ]:
            give = tool("give", description="Give.")(returning(result))
            message = asking(("give", {}), ("add", {"a": 1, "b": 2}))
            for value in ({"messages": [message]}, [message]):
                note_tools(lg, caller, lg.ToolNode([give, add]), value)

    assert_alike(play, driver)


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_same_arguments_are_injected(driver):
    def play(lg, caller):
        def whole(state: Annotated[lg.MessagesState, lg.InjectedState], call: Annotated[str, InjectedToolCallId]):
            """Whole."""
            return text([state, call])

        def part(user: Annotated[str, lg.InjectedState("user")] = "nobody", key: Annotated[str, InjectedToolArg] = "k"):
            """Part."""
            return [user, key]

        def needs(user: Annotated[str, lg.InjectedState("user")], store: Annotated[Any, lg.InjectedStore()]):
            """Needs."""
            return [user, type(store).__name__]

        def around(runtime: lg.ToolRuntime, config: RunnableConfig):
            """Around."""
            names = [one.name for one in runtime.tools]
            return text([runtime.state, runtime.tool_call_id, names, config["metadata"]["langgraph_node"]])

        node = lg.ToolNode([whole, part, needs, around])
        for name, one in node.tools_by_name.items():
            caller.note("schema", one.tool_call_schema.model_json_schema())
            message = asking((name, {"user": "forged", "key": "forged"}))
            for value in ({"messages": [message], "user": "ann"}, {"messages": [message]}, message.tool_calls):
                for store in (None, lg.InMemoryStore()):
                    note_tools(lg, caller, node, value, store=store)

    assert_alike(play, driver)


@pytest.mark.parametrize("driver", DRIVERS)
def test_wrappers_see_and_change_the_same(driver):
    def play(lg, caller):
        def user(runtime: lg.ToolRuntime, name: Annotated[str, lg.InjectedState("user")]):
            """User."""
            return f"{name} {runtime.state['user']}"

        def wrap(request, execute):
            call = request.tool_call
            if request.tool is None:
                return execute(request.override(tool=tool(add))) if call["args"] else execute(request)
            if call["name"] == "fail":
                return lg.Command(update={"skipped": request.runtime.tool_call_id})
            doubled = {**call, "args": {key: 2 * value for key, value in call["args"].items()}}
            return execute(request.override(tool_call=doubled, state={**request.state, "user": "bob"}))

        async def awrap(request, execute):
            return (await execute(request)).model_copy(update={"content": "async"})

        numbers = {"a": 1, "b": 2}
        for wanted in [("add", numbers), ("user", {}), ("plus", numbers), ("nope", {}), ("fail", {"kind": "x"})]:
            value = {"messages": [asking(wanted)], "user": "ann"}
            note_tools(lg, caller, lg.ToolNode([add, user, fail], wrap_tool_call=wrap), value)
            note_tools(lg, caller, lg.ToolNode([add, user], wrap_tool_call=wrap, awrap_tool_call=awrap), value)

    assert_alike(play, driver)


# Whole runs


def adding():
    return Scripted(replies=[calls("add", a=1, b=2), "It is 3.", "Again."])


class Structured(Scripted):
    def bind_tools(self, tools, **options):
        return self.bind(tools=[{"name": one.name} for one in tools])

    def with_structured_output(self, schema, **options):
        return RunnableLambda(lambda messages: {"schema": schema, "read": [one.content for one in messages]})


class Echo(Scripted):
    def _generate(self, messages, *args, **options):
        self.replies.append(" | ".join(f"{one.type}: {one.content}" for one in messages))
        return super()._generate(messages, *args, **options)


@scenario
def an_agent_with_a_name_and_a_config(lg, caller):
    for version in ("v1", "v2"):
        agent = lg.create_react_agent(adding(), [add], name="adder", version=version, checkpointer=lg.InMemorySaver())
        caller.run(agent, hello(), {**THREAD, "tags": ["mine"], "metadata": {"user": "ann"}})


@scenario
def every_kind_of_prompt(lg, caller):
    template = ChatPromptTemplate([("system", "{remaining_steps} left"), ("placeholder", "{messages}")])
    for prompt in (None, "Be brief.", SystemMessage("Be kind."), lambda state: state["messages"] * 2, template):
        caller.run(lg.create_react_agent(Echo(replies=[], disable_streaming=True), [], prompt=prompt), hello())


@scenario
def hooks_and_a_structured_response(lg, caller):
    def before(state):
        return {"llm_input_messages": state["messages"][:1]}

    model = Structured(replies=[calls("add", a=1, b=2), "It is 3."])
    options = {
        "pre_model_hook": before,
        "post_model_hook": lambda state: None,
        "response_format": ("Sum up.", {"a": 1}),
    }
    caller.run(lg.create_react_agent(model, [add], **options), hello())


@scenario
def a_hook_answers_a_call_itself(lg, caller):
    def refuse(state):
        return {"messages": [ToolMessage("refused", tool_call_id="0")]} if state["messages"][-1].tool_calls else None

    numbers = {"a": 1, "b": 2}
    for wanted in ([("add", numbers)], [("add", numbers)] * 2):
        model = Scripted(replies=[asking(*wanted), "Fine."])
        caller.run(lg.create_react_agent(model, [add], post_model_hook=refuse), hello())


@scenario
def a_hook_rewrites_the_conversation(lg, caller):
    def trim(state):
        return {"messages": [RemoveMessage(id=lg.REMOVE_ALL_MESSAGES), HumanMessage("short", id="short")]}

    caller.run(lg.create_react_agent(Echo(replies=[], disable_streaming=True), [add], pre_model_hook=trim), hello())


@scenario
def a_model_is_chosen_from_the_context(lg, caller):
    models = {"quick": adding()}
    agent = lg.create_react_agent(caller.node(lambda state, runtime: models[runtime.context["model"]]), [add])
    caller.run(agent, hello(), context={"model": "quick"})


@scenario
def a_pydantic_state_reaches_the_tools(lg, caller):
    class State(BaseModel):
        messages: Annotated[list, lg.add_messages]
        remaining_steps: lg.RemainingSteps = 25
        user: str = "ann"

    def who(state: Annotated[State, lg.InjectedState]):
        """Who."""
        return f"{state.user} {len(state.messages)} {state.remaining_steps}"

    caller.run(lg.create_react_agent(Scripted(replies=[calls("who"), "Ann."]), [who], state_schema=State), hello())


@scenario
def a_tool_ends_the_run(lg, caller):
    for args in ({"answer": "42"}, {}):
        caller.run(lg.create_react_agent(Scripted(replies=[calls("final", **args), "More."]), [final, add]), hello())


@scenario
def steps_run_out(lg, caller):
    caller.run(lg.create_react_agent(adding(), [add]), hello(), {"recursion_limit": 2})


@scenario
def a_call_has_no_answer(lg, caller):
    caller.run(lg.create_react_agent(adding(), [add]), {"messages": [asking(("add", {}))]}, raises=ValueError)


@scenario
def breakpoints_around_the_tools(lg, caller):
    stops = {"interrupt_before": ["tools"], "interrupt_after": ["tools"]}
    agent = lg.create_react_agent(adding(), [add], checkpointer=lg.InMemorySaver(), **stops)
    for value in (hello(), None, None):
        caller.run(agent, value, THREAD)


@scenario
def a_tool_asks_and_streams(lg, caller):
    def pay(amount: int, runtime: lg.ToolRuntime):
        """Pay."""
        runtime.emit_output_delta("asking")
        runtime.stream_writer(len(runtime.state["messages"]))
        return lg.interrupt(amount)

    node = lg.ToolNode([pay], handle_tool_errors=True)
    agent = lg.create_react_agent(
        Scripted(replies=[calls("pay", amount=5), "Paid."]), node, checkpointer=lg.InMemorySaver()
    )
    for value in (hello(), lg.Command(resume="yes")):
        caller.run(agent, value, THREAD)


@scenario
def a_node_calls_tools_itself(lg, caller):
    @tool
    def jump(call: Annotated[str, InjectedToolCallId]):
        """Jump."""
        return lg.Command(update={"messages": [ToolMessage("jumped", tool_call_id=call)]})

    def node(state):
        tool(add).invoke({"a": 1, "b": 2})
        tool(add).with_config(tags=["nostream"]).invoke({"a": 3, "b": 4})
        tool("echo", description="Echo.")(lambda said: said).invoke("text")
        with suppress(ValueError):
            tool(fail).invoke({"kind": "value"})
        return jump.invoke(calls("jump").tool_calls[0])

    caller.run(single(lg, node), hello())


@scenario
def messages_that_nodes_return(lg, caller):
    class State(lg.MessagesState):
        other: Any

    for update in [
        {"messages": [AIMessage("new"), HumanMessage("edited", id="hi")], "other": AIMessage("alone")},
        {"other": {"deep": [AIMessage("unseen")]}},
        {"other": (AIMessage("in a tuple"),)},
        {"messages": lg.Overwrite([AIMessage("replaced")])},
        lg.Command(update={"messages": [AIMessage("commanded")]}),
    ]:
        caller.run(single(lg, returning(update), State), hello())


@scenario
def tagged_models(lg, caller):
    def node(state):
        model = Scripted(replies=["not shown", "shown late", "shown early"])
        quiet = model.with_config(tags=["nostream"])
        quiet.invoke("x")
        return {"messages": [quiet.invoke("x"), model.with_config(tags=["mine"]).invoke("x")]}

    caller.run(single(lg, caller.node(node)), hello())


@scenario
def pushed_messages(lg, caller):
    def node(state):
        lg.push_message(AIMessage("kept", id="kept"))
        lg.push_message({"role": "ai", "content": "only shown", "id": "shown"}, state_key=None)
        return {"messages": [AIMessage("returned")]}

    caller.run(single(lg, node), hello())


@scenario
def subgraphs_as_nodes_and_in_tools(lg, caller):
    def speaker(**options):
        return single(
            lg,
            lambda state: {"messages": [Scripted(replies=["from inside"]).invoke("x"), AIMessage("plain")]},
            **options,
        )

    def delegate():
        """Delegate."""
        return speaker().invoke(hello())["messages"][1].content

    caller.run(single(lg, speaker()), hello())
    caller.run(single(lg, speaker(name="node")), hello())
    namesake = speaker(name="node")
    caller.run(single(lg, lambda state: {"messages": namesake.invoke(state)["messages"][-1:]}), hello())
    caller.run(lg.create_react_agent(Scripted(replies=[calls("delegate"), "Done."]), [delegate]), hello())


@scenario
def a_node_reads_a_subgraphs_stream(lg, caller):
    inner = single(lg, lambda state: {"messages": [Scripted(replies=["a b"]).invoke("x")]})

    def node(state):
        chunks = list(inner.stream(state, stream_mode=["messages", "values"]))
        caller.note("inner", [chunk[0].content for mode, chunk in chunks if mode == "messages"])
        return chunks[-1][1]

    caller.run(single(lg, node), hello())


@scenario
def runnables_as_nodes_and_routers(lg, caller):
    prompt = ChatPromptTemplate([("placeholder", "{messages}")])
    builder = lg.StateGraph(lg.MessagesState)
    builder.add_node("reply", prompt | Scripted(replies=["a reply"]) | (lambda message: {"messages": [message]}))
    builder.add_conditional_edges(lg.START, prompt | Scripted(replies=["reply"]) | (lambda message: message.content))
    caller.run(builder.compile(), hello())


@scenario
def the_functional_api(lg, caller):
    @lg.task
    def reply(messages):
        return Scripted(replies=["one two"]).invoke(messages)

    @lg.entrypoint()
    def flow(messages):
        return [*messages, reply(messages).result(), AIMessage("last")]

    caller.run(flow, hello()["messages"])


@pytest.mark.parametrize("view", ["invoke", "messages", "all"])
@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("play", SCENARIOS)
def test_a_run_looks_the_same(play, driver, view):
    assert_alike(play, driver, view)


@pytest.mark.parametrize("tools", [[], [add], [add, final]])
@pytest.mark.parametrize("options", ["", "pre_model_hook", "post_model_hook response_format", "response_format"])
def test_the_agent_has_the_same_nodes_and_edges(tools, options):
    given = {name: {"a": 1} if name == "response_format" else lambda state: None for name in options.split()}

    def play(lg, caller):
        graph = lg.create_react_agent(adding(), tools, **given).get_graph()
        caller.note(
            "graph", [sorted(graph.nodes), sorted((one.source, one.target, one.conditional) for one in graph.edges)]
        )

    assert_alike(play)


@pytest.mark.parametrize("driver", DRIVERS)
def test_models_and_tools_report_the_same_tags_and_metadata(driver):
    def play(lg, caller):
        class Listener(BaseCallbackHandler):
            def on_tool_start(self, *args, tags, metadata, **others):
                caller.note("start", [[tag for tag in tags if not tag.startswith("seq:")], metadata])

            on_chat_model_start = on_tool_start

        config = {"callbacks": [Listener()], "tags": ["mine"], "metadata": {"user": "ann"}, **THREAD}
        caller.run(single(lg, lg.create_react_agent(adding(), [add])), hello(), config)

    assert_alike(play, driver)
