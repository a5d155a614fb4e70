import asyncio
import gc
import threading
import uuid
import weakref

import pytest
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, dispatch_custom_event
from langchain_core.runnables import RunnableLambda, ensure_config
from langchain_core.tracers.context import collect_runs
from langchain_support import HELLO, THREAD, Talker, collect, contents, single, speaker

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import NodeTimeoutError
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.types import Command, RetryPolicy, TimeoutPolicy, interrupt


class Listener(BaseCallbackHandler):
    """Keeps each run under the path of names that leads to it."""

    def __init__(self):
        self.paths, self.starts, self.ends = {}, {}, []

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id, **details):
        name = details.get("name") or "model"
        self.paths[run_id] = path = f"{self.paths[parent_run_id]}/{name}" if parent_run_id else name
        self.starts[path] = details

    def on_chain_end(self, outputs, *, run_id, **details):
        self.ends.append((self.paths[run_id], outputs))

    on_chat_model_start = on_chain_start
    on_chain_error = on_chain_end


def test_callbacks_tags_and_metadata_reach_a_model_that_is_given_no_config(invoke):
    listener, run_id = Listener(), uuid.uuid4()
    config = {
        "callbacks": [listener],
        "tags": ["mine"],
        "metadata": {"user": "ann"},
        "run_name": "chat",
        "run_id": run_id,
    }
    invoke(single(speaker(), policies={"metadata": {"team": "red"}}), HELLO, config)
    model = listener.starts["chat/node/LangGraph/node/model"]
    assert (model["tags"], listener.paths[run_id]) == (["mine"], "chat")
    assert model["metadata"].items() >= {"user": "ann", "team": "red", "langgraph_node": "node"}.items()
    assert len(listener.ends) == 4


def test_parallel_nodes_keep_their_own_place(invoke):
    both = threading.Barrier(2, timeout=10)

    def node(state):
        both.wait()
        return {"messages": [ensure_config()["metadata"]["langgraph_node"]]}

    builder = (
        StateGraph(MessagesState).add_node("a", node).add_node("b", node).add_edge(START, "a").add_edge(START, "b")
    )
    assert contents(invoke(builder.compile(), HELLO, THREAD)) == ["hi", "a", "b"]
    assert ensure_config()["metadata"] == {}


def test_a_run_with_nothing_to_pass_on_sets_no_ambient_config():
    graph = single(lambda state: {"messages": [str(ensure_config()["configurable"].get("checkpoint_ns"))]})
    assert contents(graph.invoke(HELLO, {"recursion_limit": 5}))[-1] == "None"
    assert contents(graph.invoke(HELLO, {"user": "ann"}))[-1].startswith("node:")


def test_a_graph_inherits_from_the_runnable_that_calls_it(invoke):
    listener, own, graph = Listener(), Listener(), speaker().copy({"checkpointer": InMemorySaver()})
    own.paths = listener.paths
    outer = RunnableLambda(lambda value: graph.invoke(value, {"callbacks": [own], "tags": ["own"]}), name="outer")
    invoke(outer, HELLO, {"callbacks": [listener], "tags": ["outer"], **THREAD})
    for one in (listener, own):
        assert sorted(one.starts["outer/LangGraph/node/model"]["tags"]) == ["outer", "own"]
    assert contents(graph.get_state(THREAD).values) == ["hi", "one two"]


def test_a_subgraph_called_through_a_runnable_is_its_child():
    listener, inner = Listener(), speaker()
    between = RunnableLambda(lambda state: inner.invoke(state, {"metadata": {"c": "call"}}), name="between")

    def node(state):
        return between.invoke(state, {"metadata": dict.fromkeys("bc", "between")})

    single(node).invoke(HELLO, {"callbacks": [listener], "metadata": dict.fromkeys("abc", "graph")})
    metadata = listener.starts["LangGraph/node/between/LangGraph/node/model"]["metadata"]
    assert [metadata[key] for key in "abc"] == ["graph", "between", "call"]


def test_a_graph_on_a_thread_of_its_own_leaves_the_outer_place_behind():
    inner, own = speaker().copy({"checkpointer": InMemorySaver()}), {"configurable": {"thread_id": "own"}}
    listener = Listener()
    single(lambda state: inner.invoke(state, own), checkpointer=InMemorySaver()).invoke(
        HELLO, {**THREAD, "callbacks": [listener]}
    )
    assert contents(inner.get_state(own).values) == ["hi", "one two"]
    assert listener.starts["LangGraph/node/LangGraph/node/model"]["metadata"]["thread_id"] == "own"


def test_each_attempt_is_a_run_that_ends():
    listener, failures = Listener(), [ConnectionError()]

    def node(state):
        if failures:
            raise failures.pop()
        return Command(update={"messages": [interrupt("?")]})

    graph = single(
        node, policies={"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}, checkpointer=InMemorySaver()
    )
    for value in (HELLO, Command(resume="yes")):
        graph.invoke(value, {**THREAD, "callbacks": [listener]})
    first, second, third = (end for path, end in listener.ends if path == "LangGraph/node")
    assert (type(first), type(second).__name__, third) == (ConnectionError, "GraphInterrupt", {"messages": ["yes"]})
    assert len(listener.ends) == len(listener.paths)


def test_a_failure_ends_the_node_and_the_graph():
    listener = Listener()
    with pytest.raises(ZeroDivisionError) as caught:
        single(lambda state: 1 / 0).invoke(HELLO, {"callbacks": [listener]})
    assert listener.ends == [("LangGraph/node", caught.value), ("LangGraph", caught.value)]


def test_a_handler_that_fails_at_a_node_is_logged(caplog):
    class Broken(BaseCallbackHandler):
        raise_error = True

        def on_chain_start(self, *args, name, **details):
            assert name != "node"

    chunks = speaker().stream(HELLO, {"callbacks": [Broken()]}, stream_mode="messages")
    assert [message.content for message, _ in chunks] == ["one ", "two", ""]
    assert "AssertionError" in caplog.text


def test_a_task_is_the_child_of_its_caller():
    @task
    def reply(text):
        return Talker(replies=[text]).invoke("x").content

    listener = Listener()
    entrypoint()(lambda text: reply(text).result()).invoke("hello", {"callbacks": [listener]})
    assert [path.split("/")[2:] for path in listener.starts][2:] == [["reply"], ["reply", "model"]]
    assert [output for _, output in listener.ends] == ["hello"] * 3


def test_an_async_handler_hears_of_nodes_and_tokens():
    heard = []

    class Handler(AsyncCallbackHandler):
        async def on_chain_start(self, *args, name, **details):
            await asyncio.sleep(0)
            heard.append(name)

        async def on_llm_new_token(self, token, **details):
            heard.append(token)

    async def node(state):
        return {"messages": [await Talker(replies=["one"]).ainvoke("x")]}

    collect(single(node).astream(HELLO, {"callbacks": [Handler()]}, stream_mode="messages"))
    assert heard == ["LangGraph", "node", "one", ""]


def test_tracing_that_is_on_for_everything_sees_the_tree():
    with collect_runs() as collector:
        speaker().invoke(HELLO)
    [run] = collector.traced_runs
    assert (run.name, run.child_runs[0].name, run.child_runs[0].child_runs[0].name) == ("LangGraph", "node", "Talker")


def test_tokens_reach_the_reader_while_the_node_runs():
    read = threading.Event()

    def node(state):
        Talker(replies=["one"]).invoke("x")
        return {"messages": [Talker(replies=[str(read.wait(10))]).invoke("x")]}

    words = []
    for message, _ in single(node).stream(HELLO, stream_mode="messages"):
        read.set()
        words.append(message.content)
    assert "".join(words) == "oneTrue"


def test_an_abandoned_stream_keeps_nothing_alive():
    class Marker:
        pass

    marker = Marker()
    gone = weakref.ref(marker)
    chunks = single(speaker()).stream(HELLO, stream_mode="messages", subgraphs=True, context=marker)
    next(chunks)
    chunks.close()
    del chunks, marker
    for _ in range(1000):  # the abandoned node's thread has yet to notice
        if gc.collect() >= 0 and gone() is None:
            break
        threading.Event().wait(0.01)
    assert gone() is None


@pytest.mark.parametrize("refresh_on", ["auto", "heartbeat"])
def test_callbacks_count_as_progress(refresh_on, invoke, monkeypatch):
    """The clock is the test's own, and moves only as words arrive."""
    now = [0]

    class Slow(Talker):
        def _stream(self, *args, **options):
            for chunk in super()._stream(*args, **options):
                now[0] += 0.03
                yield chunk

    def node(state):
        answer = Slow(replies=["word " * 9]).invoke("x", stream=True)
        threading.Event().wait(0.3)  # the waiter wakes at its first deadline, and reads the clock
        return {"messages": [answer]}

    for module in ("execution.timeouts", "scope"):
        monkeypatch.setattr(f"stepgraph._run.{module}.monotonic", lambda: now[0])
    graph = single(node, policies={"timeout": TimeoutPolicy(idle_timeout=0.1, refresh_on=refresh_on)})
    if refresh_on == "auto":
        assert contents(invoke(graph, HELLO))[-1] == "word " * 9
    else:
        with pytest.raises(NodeTimeoutError):
            invoke(graph, HELLO)


def test_a_runnable_can_be_piped_and_batched(invoke):
    chain = (lambda text: {"messages": [text]}) | speaker().as_runnable() | contents
    assert invoke(chain, "a") == ["a", "one two"]
    assert chain.batch(["a", "b"]) == asyncio.run(chain.abatch(["a", "b"])) == [["a", "one two"], ["b", "one two"]]


@pytest.mark.filterwarnings("ignore:This API is in beta")
def test_a_runnable_takes_the_graphs_own_options():
    runnable = speaker().as_runnable()
    for chunks in (
        runnable.stream(HELLO, stream_mode="messages"),
        collect(runnable.astream(HELLO, stream_mode="messages")),
    ):
        assert [message.content for message, _ in chunks] == ["one ", "two", ""]
    assert "messages" in runnable.get_input_jsonschema()["properties"]
    assert "messages" in runnable.get_output_jsonschema()["properties"]
    assert contents(runnable.as_tool(name="chat", description="Chat.").invoke({"messages": [], "user": ""})) == [
        "one two"
    ]


def test_a_runnable_as_a_node_is_still_a_subgraph():
    graph = single(single(lambda state: {"messages": [interrupt("?")]}).as_runnable(), checkpointer=InMemorySaver())
    graph.invoke(HELLO, THREAD)
    assert graph.get_state(THREAD, subgraphs=True).tasks[0].state.next == ("node",)
    assert contents(graph.invoke(Command(resume="yes"), THREAD)) == ["hi", "yes"]


def test_astream_events_shows_the_graph_its_nodes_and_tokens():
    def node(state):
        dispatch_custom_event("thinking", {})
        return {"messages": [Talker(replies=["one"]).invoke("x")]}

    events = collect(single(node, name="chat").as_runnable().astream_events(HELLO))
    assert [f"{event['event'][3:]} {event['name']}" for event in events] == [
        "chain_start chat",
        "chain_start node",
        "custom_event thinking",
        "chat_model_start Talker",
        *["chat_model_stream Talker"] * 2,
        "chat_model_end Talker",
        "chain_stream node",
        "chain_end node",
        "chain_stream chat",
        "chain_end chat",
    ]
    assert contents(events[-1]["data"]["output"]) == ["hi", "one"]
    assert events[4]["metadata"]["langgraph_node"] == "node"


@pytest.mark.parametrize("asked", [False, True])
def test_a_config_can_ask_for_what_a_node_returned_in_place_of_its_update(asked):
    command = Command(update={"messages": []})
    graph = single(lambda state: command).as_runnable()
    events = collect(graph.astream_events(HELLO, {"configurable": {"__trace_results": asked}}))
    (end,) = (event for event in events if (event["event"], event["name"]) == ("on_chain_end", "node"))
    assert end["data"]["output"] == (command if asked else {"messages": []})
