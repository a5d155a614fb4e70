"""langchain-mcp-adapters and ag-ui-langgraph, each over HTTP on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from bridged_support import APPROVE, Thread, call, double, model, said, served
from deepagents import create_deep_agent
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from mcp.server.fastmcp import FastMCP


@pytest.fixture(scope="module")
def words():
    server = FastMCP("words", stateless_http=True, json_response=True, log_level="ERROR")

    @server.tool()
    def shout(text: str) -> str:
        """Make a text loud."""
        return text.upper()

    with served(server.streamable_http_app()) as address:
        yield {"words": {"transport": "streamable_http", "url": f"{address}/mcp"}}


def test_a_remote_tool_is_called_once_it_is_approved(words, tmp_path):
    tools = asyncio.run(MultiServerMCPClient(words).get_tools())
    review = HumanInTheLoopMiddleware({"shout": True})
    agent = create_agent(model(call("shout", text="hey"), "done"), tools, middleware=[review])
    thread = Thread(str(tmp_path / "threads.db"), asynchronous=True)  # these tools have no sync form
    assert "__interrupt__" in thread.send(agent, "go")
    assert said(thread.send(agent, APPROVE)) == ["go", "HEY", "done"]


def test_an_interceptor_sees_the_runtime_and_returns_a_command(words):
    async def intercept(request, handler):
        result = await handler(request.override(args={"text": request.runtime.context["name"]}))
        answer = {"role": "tool", "content": result.content[0].text, "tool_call_id": request.runtime.tool_call_id}
        return Command(update={"messages": [answer]})

    async def run():
        tools = await MultiServerMCPClient(words, tool_interceptors=[intercept]).get_tools()
        agent = create_agent(model(call("shout", text="x"), "done"), tools)
        return await agent.ainvoke({"messages": "go"}, context={"name": "ada"})

    assert said(asyncio.run(run())) == ["go", "ADA", "done"]


def front_end(graph, tmp_path):
    @asynccontextmanager
    async def lifespan(app):
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            agent = LangGraphAgent(name="agent", graph=graph.copy({"checkpointer": saver}))
            add_langgraph_fastapi_endpoint(app, agent, "/")
            yield

    return served(FastAPI(lifespan=lifespan))


def post(address, messages, **more):
    """The events of one run, without the raw ones."""
    body = {"threadId": "1", "runId": "r", "state": {}, "tools": [], "context": [], "forwardedProps": {}}
    reply = httpx.post(address, json={**body, "messages": messages, **more}, timeout=50, trust_env=False)
    events = [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:")]
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return [event for event in events if event["type"] != "RAW"]


def of(events, kind, field):
    return [event[field] for event in events if event["type"] == kind]


def user(text, identity="m1"):
    return {"id": identity, "role": "user", "content": text}


def test_a_front_end_gets_steps_calls_and_tokens(tmp_path):
    with front_end(create_agent(model(call("double", n=2), "it is four"), [double]), tmp_path) as address:
        events = post(address, [user("go")])
    assert of(events, "STEP_STARTED", "stepName") == ["model", "tools", "model"]
    assert of(events, "TOOL_CALL_RESULT", "content") == ["4"]
    assert of(events, "TEXT_MESSAGE_CONTENT", "delta") == ["it ", "is ", "four"]
    assert [one["role"] for one in of(events, "MESSAGES_SNAPSHOT", "messages")[-1]][-2:] == ["tool", "assistant"]


def test_a_front_end_answers_a_question_after_a_restart(tmp_path):
    agent = create_deep_agent(
        model(call("write_file", file_path="/a", content="x"), "saved"), interrupt_on={"write_file": True}
    )
    with front_end(agent, tmp_path) as address:
        events = post(address, [user("go")])
    assert "on_interrupt" in of(events, "CUSTOM", "name")
    shown = of(events, "MESSAGES_SNAPSHOT", "messages")[-1]
    with front_end(agent, tmp_path) as address:
        events = post(address, shown, forwardedProps={"command": {"resume": APPROVE.resume}})
    assert of(events, "TEXT_MESSAGE_CONTENT", "delta") == ["saved"]
    assert list(of(events, "STATE_SNAPSHOT", "snapshot")[-1]["files"]) == ["/a"]


def test_a_front_end_edits_an_earlier_message(tmp_path):
    with front_end(create_agent(model("one", "two", "other")), tmp_path) as address:
        first = of(post(address, [user("1")]), "MESSAGES_SNAPSHOT", "messages")[-1]
        post(address, [*first, user("2", "m2")])
        events = post(address, [*first, user("changed", "m2")])
    assert [one["content"] for one in of(events, "MESSAGES_SNAPSHOT", "messages")[-1]] == [
        "1",
        "one",
        "changed",
        "other",
    ]
