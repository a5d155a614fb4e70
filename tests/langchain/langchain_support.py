"""Small graphs, and a chat model that says what it is told to."""

import asyncio
import re

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from stepgraph.graph import START, MessagesState, StateGraph

THREAD = {"configurable": {"thread_id": "1"}}
HELLO = {"messages": [("user", "hi")]}


class Model(BaseChatModel):
    replies: list
    heard: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[tool if isinstance(tool, dict) else {"name": tool.name} for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.heard.append((messages, options))
        reply = self.replies.pop(0)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)])


class Talker(Model):
    """Streams word by word when asked."""

    def _stream(self, messages, stop=None, run_manager=None, **options):
        for word in re.findall(r"\S+\s*", self.replies.pop(0)):
            yield ChatGenerationChunk(message=AIMessageChunk(word))


def asking(*names, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"{name}-{n}"} for n, name in enumerate(names)])


class Chat(MessagesState):
    user: str


def single(node, schema=Chat, policies=None, **options):
    return StateGraph(schema).add_node("node", node, **(policies or {})).add_edge(START, "node").compile(**options)


def speaker(text="one two"):
    """A graph whose node calls a model without handing it the config."""
    return single(lambda state: {"messages": [Talker(replies=[text]).invoke(state["messages"])]})


def contents(state):
    return [message.content for message in state["messages"]]


def collect(chunks):
    async def read():
        return [chunk async for chunk in chunks]

    return asyncio.run(read())
