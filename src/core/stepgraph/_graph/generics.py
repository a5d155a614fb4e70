"""Type parameters with defaults, which Python 3.11 has only in a type checker."""

from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    State = TypeVar("State", default=Any)
    Context = TypeVar("Context", default=Any)
    Input = TypeVar("Input", default=Any)
    Output = TypeVar("Output", default=Any)

    class Typed(Generic[State, Context, Input, Output]): ...

else:
    State = Context = Input = Output = Any

    class Typed:
        """Takes one to four type arguments: state, context, input and output."""

        __class_getitem__ = classmethod(GenericAlias)
