"""What ``graph.explain`` and ``graph.trace`` return."""

from stepgraph._inspect.explanation import Explanation, Reason, Trigger
from stepgraph._inspect.page import TracePage

__all__ = ["Explanation", "Reason", "TracePage", "Trigger"]
