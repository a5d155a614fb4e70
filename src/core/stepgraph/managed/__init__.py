"""State keys whose value the engine supplies."""

from stepgraph._types.managed import IsLastStep, RemainingSteps

__all__ = ["IsLastStep", "RemainingSteps"]
