"""What libraries import from the modules of the ready-made agent and the tool node."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from langchain_core.messages import BaseMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence
from pydantic import BaseModel
from typing_extensions import TypedDict

from stepgraph.graph.message import add_messages
from stepgraph.managed import RemainingSteps
from stepgraph.prebuilt.chat_agent_executor import AgentState
from stepgraph.prebuilt.tool_node import ToolCallRequest
from stepgraph.types import Command

StateSchema = TypeVar("StateSchema")
StateSchemaType = type[StateSchema]
StructuredResponse = dict[str, Any] | BaseModel
StructuredResponseSchema = dict[str, Any] | type[BaseModel]
Prompt = SystemMessage | str | Callable[[Any], Any] | Runnable[Any, Any]

_Answer = ToolMessage | Command[Any]
ToolCallWrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], _Answer]], _Answer]
AsyncToolCallWrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], Awaitable[_Answer]]], Awaitable[_Answer]]
ToolCallWithContext = TypedDict(
    "ToolCallWithContext", {"__type": Literal["tool_call_with_context"], "tool_call": ToolCall, "state": Any}
)


class AgentStateWithStructuredResponse(AgentState):
    """The state of an agent that has a ``response_format``."""

    structured_response: StructuredResponse


class AgentStatePydantic(BaseModel):
    """``AgentState`` as a model."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: RemainingSteps = 25


class AgentStateWithStructuredResponsePydantic(AgentStatePydantic):
    """``AgentStateWithStructuredResponse`` as a model."""

    structured_response: StructuredResponse


def _should_bind_tools(model: Any, tools: Sequence[Any], num_builtin: int = 0) -> bool:
    """Whether the model has no tools yet. If it has, ``create_react_agent`` checks that they are the agent's."""
    steps = model.steps if isinstance(model, RunnableSequence) else [model]
    return not any(isinstance(step, RunnableBinding) and "tools" in step.kwargs for step in steps)
