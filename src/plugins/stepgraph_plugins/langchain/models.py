"""How the ready-made agent gets its model, and what it shows it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableLambda, RunnableSequence
from langchain_core.tools import BaseTool

from stepgraph.runtime import get_runtime
from stepgraph_plugins.langchain.inputs import value_in, with_value
from stepgraph_plugins.langchain.tool_errors import failed

OUT_OF_STEPS = "I ran out of steps before I could finish. Raise recursion_limit to let me go on."
"""Programs written for LangGraph compare the last message with this."""
_DROPPED = "This call has no result: a new message came before it was finished. It may not have been carried out."


def with_tools(model: Any, tools: Sequence[BaseTool], provider_tools: Sequence[dict[str, Any]]) -> Any:
    """A model that knows the tools. A function that chooses a model binds them itself."""
    if isinstance(model, str):
        try:
            model = import_module("langchain.chat_models").init_chat_model(model)
        except ModuleNotFoundError as error:
            raise ImportError(f"Naming a model, as {model!r} does, needs: pip install langchain") from error
    if not isinstance(model, Runnable):
        if not callable(model):
            raise TypeError(
                f"model must be a chat model, its name, or a function of (state, runtime), not {model!r:.60}."
            )
        return model
    bound = getattr(_model_step(model), "kwargs", {}).get("tools")
    if bound is None:
        return model.bind_tools([*tools, *provider_tools]) if tools or provider_tools else model  # type: ignore[attr-defined]
    names = {value_in(value_in(tool, "function", tool), "name") for tool in bound}
    if len(bound) != len(tools) + len(provider_tools) or any(tool.name not in names for tool in tools):
        raise ValueError(
            f"The model is bound to the tools {sorted(map(str, names))}, but the agent was given "
            f"{sorted(tool.name for tool in tools)}. Give both the same tools, or pass the model unbound."
        )
    return model


def _model_step(model: Any) -> Any:
    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((step for step in steps if isinstance(step, (RunnableBinding, BaseChatModel))), model)


def as_prompt(prompt: Any) -> tuple[Runnable[Any, Any], Callable[[Any], list[Any]] | None]:
    """What turns the state into the model's input. Unless that is the user's code, also as a plain function."""
    if isinstance(prompt, Runnable):
        return prompt, None
    if callable(prompt):
        return RunnableLambda(prompt, name="Prompt"), None
    if not isinstance(prompt, str | SystemMessage | None):
        raise ValueError(f"prompt must be a text, a SystemMessage, a function or a Runnable, not {prompt!r:.60}.")
    first = [] if prompt is None else [SystemMessage(prompt) if isinstance(prompt, str) else prompt]

    def show(state: Any) -> list[Any]:
        return [*first, *value_in(state, "messages")]

    async def ashow(state: Any) -> list[Any]:  # spares an async run the hop to a thread
        return show(state)

    return RunnableLambda(show, ashow, name="Prompt"), show


class ModelNode:
    """A node that asks the model once. Subclasses say what to ask, and what to write."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def _question(self, model: Any, state: Any, config: RunnableConfig) -> tuple[Runnable[Any, Any], Any]:
        raise NotImplementedError

    def _update(self, state: Any, response: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _choose(self, state: Any) -> Any:
        return self._model if isinstance(self._model, Runnable) else self._model(state, get_runtime())

    def invoke(self, state: Any, config: RunnableConfig) -> dict[str, Any]:
        model = self._choose(state)
        if inspect.iscoroutine(model):
            model.close()
            raise RuntimeError("The function that chooses the agent's model is async. Use ainvoke() or astream().")
        runnable, question = self._question(model, state, config)
        return self._update(state, runnable.invoke(question, config))

    async def ainvoke(self, state: Any, config: RunnableConfig) -> dict[str, Any]:
        model = self._choose(state)
        runnable, question = self._question(await model if inspect.isawaitable(model) else model, state, config)
        return self._update(state, await runnable.ainvoke(question, config))


class Reply(ModelNode):
    """Adds the model's next message."""

    def __init__(self, model: Any, prompt: Any, name: str | None) -> None:
        super().__init__(model)
        (self._prompt, self._show), self._name = as_prompt(prompt), name

    def _question(self, model: Any, state: Any, config: RunnableConfig) -> tuple[Runnable[Any, Any], Any]:
        messages = value_in(state, "llm_input_messages") or value_in(state, "messages")
        if messages is None:
            raise ValueError("The agent's state has no messages. Call it with {'messages': [...]}.")
        if unanswered := unanswered_calls(messages, messages):
            messages = _with_dropped_calls_answered(messages, unanswered)
        state = with_value(state, "messages", messages)
        if self._show and isinstance(model, Runnable) and not config.get("callbacks"):
            return model, self._show(state)  # a sequence is only of use to those who watch, and costs a millisecond
        return self._prompt | model, state

    def _update(self, state: Any, response: Any) -> dict[str, Any]:
        if isinstance(response, str):
            response = AIMessage(response)
        response.name = self._name
        remaining = value_in(state, "remaining_steps")
        if getattr(response, "tool_calls", None) and remaining is not None and remaining < 2:
            response = AIMessage(OUT_OF_STEPS, id=response.id)
        return {"messages": [response]}


class StructuredReply(ModelNode):
    """Has the model put the finished conversation into a schema."""

    def __init__(self, model: Any, response_format: Any) -> None:
        super().__init__(model)
        if isinstance(response_format, tuple) and len(response_format) != 2:
            raise ValueError("response_format must be a schema, or the pair (prompt, schema).")
        prompt, self._schema = response_format if isinstance(response_format, tuple) else (None, response_format)
        self._first = [] if prompt is None else [SystemMessage(prompt)]

    def _question(self, model: Any, state: Any, config: RunnableConfig) -> tuple[Runnable[Any, Any], Any]:
        model = _model_step(model)
        bare = model.bound if isinstance(model, RunnableBinding) else model
        return bare.with_structured_output(self._schema), [*self._first, *value_in(state, "messages")]  # type: ignore[union-attr]

    def _update(self, state: Any, response: Any) -> dict[str, Any]:
        return {"structured_response": response}


def unanswered_calls(asking: Sequence[Any], messages: Sequence[Any]) -> list[Any]:
    """The tool calls in ``asking`` that none of ``messages`` answers."""
    answered = {message.tool_call_id for message in _of_kind(messages, ToolMessage)}
    return [
        call for message in _of_kind(asking, AIMessage) for call in message.tool_calls if call["id"] not in answered
    ]


def _of_kind(messages: Sequence[Any], kind: type) -> list[Any]:
    """A whole conversation passes through here at each step, and isinstance is slow on pydantic classes."""
    kinds = {found for found in set(map(type, messages)) if issubclass(found, kind)}
    return [message for message in messages if type(message) in kinds]


def _with_dropped_calls_answered(messages: Sequence[Any], unanswered: list[Any]) -> list[Any]:
    """The conversation as a model accepts it, after a person has moved on from calls that were paused or had failed."""
    last_human = max((place for place, message in enumerate(messages) if isinstance(message, HumanMessage)), default=0)
    if still_open := unanswered_calls(messages[last_human:], messages):
        listed = ", ".join(f"{call['name']} ({call['id']})" for call in still_open[:3])
        raise ValueError(
            f"The conversation has tool calls with no ToolMessage in answer, which models refuse: {listed}. "
            "Add the answers with update_state, or send a new message."
        )
    dropped, shown = {call["id"] for call in unanswered}, []
    for message in messages:
        calls = message.tool_calls if isinstance(message, AIMessage) else ()
        shown += [message, *(failed(call, _DROPPED) for call in calls if call["id"] in dropped)]
    return shown
