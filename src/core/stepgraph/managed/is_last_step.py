"""How near a run is to its recursion limit."""

from stepgraph._types.managed import IsLastStep, RemainingSteps

__all__ = ["IsLastStep", "RemainingSteps"]
