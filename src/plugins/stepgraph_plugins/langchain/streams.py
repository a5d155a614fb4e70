"""Callback handlers that feed one task's ``messages`` and ``tools`` streams."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from pydantic import BaseModel

from stepgraph.constants import TAG_HIDDEN, TAG_NOSTREAM
from stepgraph.errors import GraphBubbleUp
from stepgraph.observers import TaskInfo
from stepgraph_plugins.langchain.inputs import value_in
from stepgraph_plugins.langchain.messages import identified

H = TypeVar("H", bound="TaskStream")
T = TypeVar("T")


class TaskStream(BaseCallbackHandler):
    """A handler that belongs to one task."""

    run_inline = True  # in an async run, a hop to a thread would cost time and could reorder chunks

    def __init__(self, task: TaskInfo) -> None:
        self.task = task


def handler_in(config: Mapping[str, Any], kind: type[H]) -> H | None:
    """The innermost task's handler of that kind among a config's callbacks."""
    handlers = getattr(config.get("callbacks"), "handlers", ())
    return next((handler for handler in reversed(handlers) if isinstance(handler, kind)), None)


def _messages_in(values: Iterable[Any]) -> Iterator[BaseMessage]:
    """The values that are messages, and the messages in those that are lists."""
    for value in values:
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(item, BaseMessage):
                yield item


def _values_of(state: Any) -> Iterable[Any]:
    if isinstance(state, Mapping):
        return state.values()
    if isinstance(state, BaseModel) and not isinstance(state, BaseMessage):
        return vars(state).values()
    if dataclasses.is_dataclass(state):
        return [getattr(state, field.name, None) for field in dataclasses.fields(state)]
    return [state]


def _mark(message: BaseMessage) -> str:
    """Stands in ``seen`` for a message whose id is not known yet."""
    return f"\0{message.type}:{hash(str(message.content))}"


class MessageStream(TaskStream):
    """Streams chat models' tokens, then whichever of the task's messages the reader has not had.

    ``seen`` holds the ids that were streamed or were in some task's input. A stream's tasks share it.
    """

    def __init__(self, task: TaskInfo, seen: set[str | None]) -> None:
        super().__init__(task)
        self.seen = seen
        self.shows_result = TAG_HIDDEN not in task.config["tags"]
        self._input: Any = None
        self._models: dict[UUID, dict[str, Any]] = {}

    # LangChain makes a model's invoke() stream when one of its handlers has these two methods.
    def tap_output_iter(self, run_id: UUID, output: T) -> T:
        return output

    def tap_output_aiter(self, run_id: UUID, output: T) -> T:
        return output

    def send(self, message: BaseMessage, metadata: dict[str, Any]) -> None:
        """Stream a message or a piece of one."""
        self.seen.add(identified(message).id)
        self.task.emit("messages", (message, metadata))

    def skip(self, state: Any) -> None:
        """The messages in a task's input are not news."""
        self._input = state
        for message in _messages_in(_values_of(state)):
            if message.id is not None and not self._was_sent(message):
                self.seen.add(message.id)

    def _was_sent(self, message: BaseMessage) -> bool:
        """One that was written as plain data has another id in the state than it had in the stream."""
        if message.id not in self.seen and (mark := _mark(message)) in self.seen:
            self.seen.remove(mark)
            self.seen.add(identified(message).id)
        return message.id in self.seen

    def send_new(self, values: Iterable[Any], metadata: dict[str, Any]) -> None:
        """Stream the messages among these values that have not been seen."""
        for message in _messages_in(values):
            if not self._was_sent(message):
                self.send(message, metadata)

    def send_result(self, result: Any, metadata: dict[str, Any]) -> None:
        """``send_new`` for what a function returned, also for messages that it wrote as dicts, pairs or text."""
        if not isinstance(result, Mapping):
            self.send_new(_values_of(result), metadata)
            return
        for key, value in result.items():
            held = value_in(self._input, key) if isinstance(key, str) else None
            converts = isinstance(held, list) and (isinstance(held[-1], BaseMessage) if held else key == "messages")
            for item in value if converts and isinstance(value, list) else [value]:
                if converts and isinstance(item, (dict, tuple, str)):
                    self._send_plain(item, metadata)
                else:
                    self.send_new([item], metadata)

    def _send_plain(self, item: Any, metadata: dict[str, Any]) -> None:
        try:
            [message] = convert_to_messages([item])
        except (ValueError, NotImplementedError):  # the reducer will say so, if it is meant as a message
            self.send_new([item], metadata)
            return
        if message.id is None:
            self.seen.add(_mark(message))
        if message.id not in self.seen:
            self.send(message, metadata)

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if TAG_NOSTREAM not in (tags or ()):
            own = [tag for tag in tags or () if not tag.startswith("seq:step")]
            self._models[run_id] = {**(metadata or {}), **({"tags": own} if own else {})}

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if isinstance(chunk, ChatGenerationChunk) and run_id in self._models:
            self.send(chunk.message, self._models[run_id])

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        metadata = self._models.pop(run_id, None)
        first = next((choice for choices in response.generations for choice in choices), None)
        if metadata is not None and isinstance(first, ChatGeneration):
            self.send_new([first.message], metadata)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._models.pop(run_id, None)


def announce(message: BaseMessage, config: Mapping[str, Any]) -> None:
    """Send a message to the ``messages`` stream of the task that has this config, if anybody reads it."""
    if stream := handler_in(config, MessageStream):
        stream.send(message, dict(config["metadata"]))


class ToolStream(TaskStream):
    """Streams the start, the partial output and the end of each tool that the task calls."""

    def __init__(self, task: TaskInfo) -> None:
        super().__init__(task)
        self._calls: dict[UUID, str] = {}

    def _send(self, event: str, call_id: str, **fields: Any) -> None:
        self.task.emit("tools", {"event": event, "tool_call_id": call_id, **fields})

    def send_delta(self, call_id: str | None, delta: Any) -> None:
        """Stream partial output, if that call is being streamed."""
        if call_id is not None and call_id in list(self._calls.values()):
            self._send("tool-output-delta", call_id, delta=delta)

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        tags: list[str] | None = None,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if TAG_NOSTREAM not in (tags or ()):
            call_id = self._calls[run_id] = kwargs.get("tool_call_id") or str(run_id)
            given = {} if inputs is None else {"input": inputs}
            self._send("tool-started", call_id, tool_name=serialized["name"], **given)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if call_id := self._calls.pop(run_id, None):
            self._send("tool-finished", call_id, output=output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if (call_id := self._calls.pop(run_id, None)) and not isinstance(error, GraphBubbleUp):
            self._send("tool-error", call_id, message=str(error))
