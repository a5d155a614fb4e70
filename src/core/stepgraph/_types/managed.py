"""State keys whose value the engine supplies. They are read-only and never stored."""

from abc import ABC, abstractmethod
from typing import Annotated, Generic, Protocol, TypeVar

V = TypeVar("V")


class Progress(Protocol):
    """Where a run stands: the current step, and the step at which its limit falls."""

    step: int
    stop: int


class ManagedValue(ABC, Generic[V]):
    """Put a subclass in a state key's ``Annotated`` to compute that key for each node."""

    @staticmethod
    @abstractmethod
    def get(scratchpad: Progress) -> V:
        """The value at this step."""


class IsLastStepManager(ManagedValue[bool]):
    @staticmethod
    def get(scratchpad: Progress) -> bool:
        return scratchpad.step == scratchpad.stop - 1


class RemainingStepsManager(ManagedValue[int]):
    @staticmethod
    def get(scratchpad: Progress) -> int:
        return scratchpad.stop - scratchpad.step


IsLastStep = Annotated[bool, IsLastStepManager]
"""The type of a state key that is True in the last step that ``recursion_limit`` allows."""
RemainingSteps = Annotated[int, RemainingStepsManager]
"""The type of a state key that counts the steps left under ``recursion_limit``."""


def is_managed(candidate: object) -> bool:
    """Whether this is a managed value's class."""
    return isinstance(candidate, type) and issubclass(candidate, ManagedValue)
