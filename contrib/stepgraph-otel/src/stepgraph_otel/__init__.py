"""OpenTelemetry spans for stepgraph's runs, steps and tasks."""

from stepgraph import hookimpl
from stepgraph_otel._observer import OpenTelemetryObserver

__all__ = ["OpenTelemetryObserver"]


@hookimpl
def stepgraph_observers() -> dict[str, type]:
    return {"otel": OpenTelemetryObserver}
