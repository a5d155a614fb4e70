"""A scripted model, and a thread on SQLite that is opened afresh for each call."""

import asyncio
import json
import re
import socket
import threading
import uuid
from contextlib import contextmanager
from typing import Any

import uvicorn
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


class Model(BaseChatModel):
    """Each reply is a text, a message, an exception to raise, or a function of the prompt."""

    replies: Any
    prompts: Any
    offered: Any
    provider: str = "scripted"

    @property
    def _llm_type(self):
        return "scripted"

    def _get_ls_params(self, stop=None, **options):
        return {"ls_provider": self.provider, "ls_model_type": "chat"}

    def bind_tools(self, tools, **options):
        self.offered.append(tools)
        return self

    def _reply(self, prompt):
        self.prompts.append(list(prompt))
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        reply = reply(prompt) if callable(reply) else reply
        return AIMessage(reply) if isinstance(reply, str) else reply

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        reply = self._reply(messages)
        chunks = [AIMessageChunk(word) for word in re.findall(r"\S+\s*", reply.text)]
        for index, asked in enumerate(reply.tool_calls):
            piece = {"index": index, "id": asked["id"], "name": asked["name"], "args": json.dumps(asked["args"])}
            chunks.append(AIMessageChunk("", tool_call_chunks=[piece]))
        yield from (ChatGenerationChunk(message=chunk) for chunk in chunks)


def model(*replies, **fields):
    return Model(replies=list(replies), prompts=[], offered=[], **fields)


def calls(*pairs):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid.uuid4().hex} for name, args in pairs])


def call(name, /, **args):
    return calls((name, args))


def said(state, kind=None):
    return [message.text for message in state["messages"] if message.text and kind in (None, message.type)]


@tool
def double(n: int) -> int:
    """Double a number."""
    return 2 * n


class Thread:
    """Nothing is kept in memory from one call to the next."""

    def __init__(self, path, *, asynchronous):
        self.path, self.asynchronous = path, asynchronous
        self.config = {"configurable": {"thread_id": "1", "user": "ada"}}

    def call(self, runnable, *args, **options):
        """``invoke`` or ``ainvoke``, with no storage."""
        if self.asynchronous:
            return asyncio.run(runnable.ainvoke(*args, **options))
        return runnable.invoke(*args, **options)

    def _with_saver(self, graph, method, *args, **options):
        async def later():
            async with AsyncSqliteSaver.from_conn_string(self.path) as saver:
                result = getattr(graph.copy({"checkpointer": saver}), f"a{method}")(*args, **options)
                return [chunk async for chunk in result] if method == "stream" else await result

        if self.asynchronous:
            return asyncio.run(later())
        with SqliteSaver.from_conn_string(self.path) as saver:
            result = getattr(graph.copy({"checkpointer": saver}), method)(*args, **options)
            return list(result) if method == "stream" else result

    def send(self, graph, given, **options):
        return self._with_saver(graph, "invoke", _as_input(given), self.config, **options)

    def stream(self, graph, given, **options):
        return self._with_saver(graph, "stream", _as_input(given), self.config, **options)

    def state(self, graph, **options):
        return self._with_saver(graph, "get_state", self.config, **options)

    def update(self, graph, values):
        return self._with_saver(graph, "update_state", self.config, values)


def _as_input(given):
    return {"messages": [{"role": "user", "content": given}]} if isinstance(given, str) else given


@contextmanager
def served(app):
    """The address of an ASGI app on loopback. The socket listens at once, so a request waits for the server."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=5))
        serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
        serving.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            serving.join()
