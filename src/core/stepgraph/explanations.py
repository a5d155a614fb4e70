"""What ``graph.explain`` returns."""

from stepgraph._inspect.explanation import Explanation, Reason, Trigger

__all__ = ["Explanation", "Reason", "Trigger"]
