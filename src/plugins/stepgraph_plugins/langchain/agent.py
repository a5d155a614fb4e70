"""A ready-made graph: a model that calls tools until it has an answer."""

import dataclasses
from collections.abc import Callable, Sequence
from types import new_class
from typing import Annotated, Any, Literal, NotRequired, get_type_hints

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from stepgraph.graph import END, START, StateGraph
from stepgraph.graph.message import add_messages
from stepgraph.graph.state import CompiledStateGraph
from stepgraph.managed import RemainingSteps
from stepgraph.store.base import BaseStore
from stepgraph.types import Checkpointer, Send
from stepgraph_plugins.langchain.inputs import sent_calls, value_in
from stepgraph_plugins.langchain.models import Reply, StructuredReply, unanswered_calls, with_tools
from stepgraph_plugins.langchain.tool_node import ToolNode

_STRUCTURED = "generate_structured_response"


class AgentState(TypedDict):
    """The least that the agent's state holds. Subclass it for ``state_schema``."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class _StructuredState(AgentState):
    structured_response: dict[str, Any] | BaseModel


def create_react_agent(
    model: Any,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: Any = None,
    response_format: Any = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """A graph in which the node "agent" asks the model, and "tools" answers its calls, until it makes none.

    ``model`` is a chat model, its name, or a function of ``(state, runtime)`` that returns one with
    its tools bound. A dict among ``tools`` describes a tool that the provider runs. ``prompt`` is a
    system message, or a function or Runnable from the state to the model's input.
    ``response_format``, a schema or ``(prompt, schema)``, adds a last call whose result is the key
    ``structured_response``. The hooks are nodes before and after the model; the first may return
    ``llm_input_messages`` to change what the model sees and not the state. ``version="v2"`` makes
    each tool call a task of its own, and "v1" runs a message's calls in one.
    """
    if version not in ("v1", "v2"):
        raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
    if isinstance(tools, BaseTool) or callable(tools):
        raise TypeError("tools takes a list of tools or a ToolNode. Put a single tool in a list.")
    schema = _checked_schema(state_schema, structured=response_format is not None)
    provider_tools = [] if isinstance(tools, ToolNode) else [tool for tool in tools if isinstance(tool, dict)]
    node = tools if isinstance(tools, ToolNode) else ToolNode([tool for tool in tools if not isinstance(tool, dict)])
    own_tools = list(node.tools_by_name.values())
    model = with_tools(model, own_tools, provider_tools)

    builder: StateGraph[Any, Any, Any, Any] = StateGraph(schema, context_schema)
    seen_by_model = schema if pre_model_hook is None else _with_model_input(schema)
    builder.add_node("agent", Reply(model, prompt, name), input_schema=seen_by_model)
    if own_tools:
        builder.add_node("tools", node)
    first = deciding = "agent"
    if pre_model_hook is not None:
        first = "pre_model_hook"
        builder.add_node(first, pre_model_hook).add_edge(first, "agent")
    if post_model_hook is not None:
        deciding = "post_model_hook"
        builder.add_node(deciding, post_model_hook).add_edge("agent", deciding)
    if response_format is not None:
        builder.add_node(_STRUCTURED, StructuredReply(model, response_format)).add_edge(_STRUCTURED, END)
    after = END if response_format is None else _STRUCTURED
    builder.add_edge(START, first)
    if own_tools:
        _add_loop(builder, own_tools, first, deciding, after, task_per_call=version == "v2")
    else:
        builder.add_edge(deciding, after)
    return builder.compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
    )


def _add_loop(
    builder: StateGraph[Any, Any, Any, Any],
    tools: Sequence[BaseTool],
    first: str,
    deciding: str,
    after: str,
    *,
    task_per_call: bool,
) -> None:
    """The edges from the node ``deciding`` to the tools or on to ``after``, and from the tools back to ``first``."""
    direct = {tool.name for tool in tools if tool.return_direct}
    hooked = deciding != "agent"

    def should_continue(state: Any) -> str | list[Send]:
        messages = value_in(state, "messages")
        asking, since = _last_turn(messages)
        # Only a hook can have answered calls, or have added a message after the model's.
        calls = unanswered_calls(asking, since) if hooked or not since else []
        if not calls:
            return first if hooked and messages and isinstance(messages[-1], ToolMessage) else after
        if task_per_call or len(calls) < len(asking[0].tool_calls):
            return [Send("tools", sent) for sent in sent_calls(calls, state)]
        return "tools"

    def route_tool_responses(state: Any) -> str:
        # A task sees only its own answer, so the calls tell it whether a sibling ends the run.
        asking, _ = _last_turn(value_in(state, "messages"))
        return END if any(call["name"] in direct for message in asking for call in message.tool_calls) else first

    builder.add_conditional_edges(deciding, should_continue, ["tools", after, *([first] if hooked else [])])
    if direct:
        builder.add_conditional_edges("tools", route_tool_responses, [first, END])
    else:
        builder.add_edge("tools", first)


def _last_turn(messages: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """The model's last message, in a list of one or none, and the messages after it."""
    for place in reversed(range(len(messages))):
        if isinstance(messages[place], AIMessage):
            return messages[place : place + 1], messages[place + 1 :]
    return [], messages


def _checked_schema(schema: type[Any] | None, *, structured: bool) -> type[Any]:
    if schema is None:
        return _StructuredState if structured else AgentState
    needed = {"messages", "remaining_steps", *(["structured_response"] if structured else [])}
    if missing := needed - _keys_of(schema):
        raise ValueError(
            f"state_schema lacks {', '.join(sorted(missing))}. Add what is missing; "
            "stepgraph.prebuilt.chat_agent_executor.AgentState has messages and remaining_steps."
        )
    return schema


def _keys_of(schema: Any) -> set[str]:
    """Annotations are evaluated only as a last resort, as they may name what only a type checker sees."""
    if hasattr(schema, "__required_keys__"):
        return {*schema.__required_keys__, *schema.__optional_keys__}
    fields = getattr(schema, "model_fields", None) or getattr(schema, "__dataclass_fields__", None)
    return set(fields or get_type_hints(schema))


def _with_model_input(schema: type[Any]) -> type[Any]:
    """The schema with the key through which the hook speaks to the model alone."""
    name, key, hint = "ModelInput", "llm_input_messages", list[Any]
    if issubclass(schema, BaseModel):
        return create_model(name, __base__=schema, llm_input_messages=(hint, []))
    if dataclasses.is_dataclass(schema):
        added: list[Any] = [(key, hint, dataclasses.field(default_factory=list))]
        frozen = schema.__dataclass_params__.frozen  # type: ignore[attr-defined]
        return dataclasses.make_dataclass(name, added, bases=(schema,), frozen=frozen)
    body = {"__annotations__": {key: hint}, "__module__": schema.__module__}
    return new_class(name, (schema,), exec_body=lambda namespace: namespace.update(body))
