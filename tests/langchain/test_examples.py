"""The example agents, with the real client libraries, against the scripted server on loopback."""

import importlib
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from langchain_openai import ChatOpenAI
from langchain_support import collect
from pydantic import BaseModel

from stepgraph.errors import GraphRecursionError
from stepgraph.prebuilt import create_react_agent

EXAMPLES = Path(__file__).parents[2] / "examples"
QUESTION = {"messages": [{"role": "user", "content": "What is 6 times 7?"}]}
each_agent = pytest.mark.parametrize("name", ["react_agent", "react_agent_langchain"])


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def serve(example, monkeypatch):
    """Starts a server with a script, points the agents at it, and returns the requests that it gets."""
    server = example("scripted_server")

    def start(script=server.arithmetic):
        requests = []
        url = stack.enter_context(server.serving(lambda request: requests.append(request) or script(request)))
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_MODEL", "scripted")
        return requests

    with ExitStack() as stack:
        yield start


def command(name, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / f"{name}.py", *arguments], capture_output=True, text=True)


@each_agent
def test_the_command_streams_an_answer_after_a_tool_call(name, serve):
    requests = serve()
    done = command(name, "What is 6 times 7?")
    assert (done.stdout, done.stderr) == ("The answer is 42.\n", "")
    assert [(request["stream"], request["tools"][0]["function"]["name"]) for request in requests] == [
        (True, "multiply")
    ] * 2
    _, asked, answered = requests[1]["messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"a": 6, "b": 7}
    assert (answered["tool_call_id"], answered["content"]) == (asked["tool_calls"][0]["id"], "42")


def test_the_plain_agent_streams_words_and_needs_no_langchain(serve):
    serve()
    source = f"""
import sys, react_agent
print(list(react_agent.graph.stream({QUESTION}, stream_mode="custom")), "langchain_core" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", source], cwd=EXAMPLES, capture_output=True, text=True)
    assert done.stdout == "['The', ' answer', ' is', ' 42.'] False\n", done.stderr


@each_agent
def test_the_models_mistakes_go_back_to_it(name, example, serve, invoke):
    wanted = [("multiply", '{"a": 2, "b": 1.5}'), ("multiply", '{"a": "x", "b": 9}'), ("divide", "{}")]
    replies = [example("scripted_server").calling(*wanted), {"content": "Sorry."}]
    requests = serve(lambda request: replies.pop(0))
    invoke(example(name).graph, QUESTION)
    assert [message["content"][:5] for message in requests[1]["messages"][2:]] == ["3.0", "Error", "Error"]


@each_agent
def test_a_model_that_never_stops_is_cut_off(name, example, serve):
    requests = serve(lambda request: example("scripted_server").calling(("multiply", '{"a": 1, "b": 1}')))
    with pytest.raises(GraphRecursionError):
        example(name).graph.invoke(QUESTION)
    assert len(requests) == 13


@each_agent
def test_there_is_no_default_endpoint(name, example, monkeypatch):
    agent = example(name)
    monkeypatch.setattr(agent, "OpenAI" if name == "react_agent" else "ChatOpenAI", None)  # so that none can be made
    monkeypatch.setenv("OPENAI_MODEL", "scripted")
    with pytest.raises(example("agent_support").NoEndpointError, match="Set OPENAI_BASE_URL"):
        agent.graph.invoke(QUESTION)


def test_a_refusal_is_one_line_and_control_characters_stay_text(serve):
    replies = [{"content": "a\x1b[2Jb"}]
    serve(lambda request: replies.pop())
    assert command("react_agent", "x").stdout == "a\\x1b[2Jb\n"
    refused = command("react_agent", "x")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "The script has no reply" in refused.stderr


def test_the_server_runs_on_its_own(example, monkeypatch):
    with subprocess.Popen(
        [sys.executable, EXAMPLES / "scripted_server.py"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            for setting in server.stdout.readline().split()[1:]:
                monkeypatch.setenv(*setting.split("="))
            assert example("react_agent").graph.invoke(QUESTION)["messages"][-1]["content"] == "The answer is 42."
        finally:
            server.terminate()


def chat_model():
    return ChatOpenAI(base_url=os.environ["OPENAI_BASE_URL"], model="scripted", api_key="none")


def test_the_ready_made_agent_streams_arguments_tools_and_words(example, serve):
    serve()
    agent = create_react_agent(chat_model(), [example("react_agent_langchain").multiply])
    chunks = collect(agent.astream(QUESTION, stream_mode=["messages", "tools"]))
    messages = [chunk[0] for mode, chunk in chunks if mode == "messages"]
    pieces = [piece["args"] for message in messages for piece in getattr(message, "tool_call_chunks", ())]
    assert len(pieces) > 2
    assert json.loads("".join(pieces)) == {"a": 6, "b": 7}
    assert [chunk["event"] for mode, chunk in chunks if mode == "tools"] == ["tool-started", "tool-finished"]
    assert [message.content for message in messages if message.content] == ["42", "The", " answer", " is", " 42."]


class Answer(BaseModel):
    value: int


def test_the_ready_made_agent_gives_a_structured_response(example, serve, invoke):
    arithmetic = example("scripted_server").arithmetic
    requests = serve(
        lambda request: {"content": '{"value": 42}'} if "response_format" in request else arithmetic(request)
    )
    agent = create_react_agent(chat_model(), [example("react_agent_langchain").multiply], response_format=Answer)
    assert invoke(agent, QUESTION)["structured_response"] == Answer(value=42)
    assert "tools" not in requests[-1]
