"""Type variables, shapes of plain data, and classes of warnings."""

from typing import Any, Literal

from typing_extensions import TypedDict, TypeVar

StateT = TypeVar("StateT")
StateT_co = TypeVar("StateT_co", covariant=True)
StateT_contra = TypeVar("StateT_contra", contravariant=True)
ContextT = TypeVar("ContextT", default=None)
InputT = TypeVar("InputT", default=StateT)
OutputT = TypeVar("OutputT", default=StateT)


class DeprecatedKwargs(TypedDict):
    """Annotates the ``**kwargs`` that take a library's old arguments."""


class HumanInterruptConfig(TypedDict):
    """The kinds of answer that a person may give."""

    allow_accept: bool
    allow_edit: bool
    allow_ignore: bool
    allow_respond: bool


class ActionRequest(TypedDict):
    """Something that an agent wants to do."""

    action: str
    args: dict[str, Any]


class HumanInterrupt(TypedDict):
    """A question for ``interrupt()``, in the shape that inbox programs show."""

    action_request: ActionRequest
    config: HumanInterruptConfig
    description: str | None


class HumanResponse(TypedDict):
    """The answer to a ``HumanInterrupt``."""

    type: Literal["accept", "edit", "ignore", "response"]
    args: str | ActionRequest | None


class LangGraphDeprecationWarning(DeprecationWarning):
    """Programs filter these warnings by class. stepgraph gives none of them."""


class LangGraphDeprecatedSinceV05(LangGraphDeprecationWarning):
    """For what LangGraph 0.5 deprecated."""


class LangGraphDeprecatedSinceV10(LangGraphDeprecationWarning):
    """For what LangGraph 1.0 deprecated."""
