"""The observer: each pair of start and end events becomes a span."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import context, trace
from opentelemetry.trace import Span, StatusCode

from stepgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from stepgraph.observers import RunInfo, TaskInfo
from stepgraph_otel._values import shown, text

_MOST_NAMES = 64
"""In one attribute. A step can have any number of nodes, and a span should stay small."""


@dataclass
class _Spans:
    """What is open for one run. Tasks go by id, as nothing here may keep the run alive."""

    run: Span
    step: Span | None = None
    paused: bool = False
    """Whether a task of the step has paused."""
    tasks: dict[int, Span] = field(default_factory=dict)


class OpenTelemetryObserver:
    """Makes a span for each run, step and task. One observer can serve many graphs at once.

    ``tracer_provider`` defaults to the global one. With ``include_state``, spans also carry
    inputs, outputs and interrupts' values, each cut to ``max_length`` characters.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        include_state: bool = False,
        max_length: int = 4096,
    ) -> None:
        if max_length < 1:
            raise ValueError(
                f"max_length must be at least 1, not {max_length}. To record no state, omit include_state."
            )
        self._tracer = trace.get_tracer("stepgraph", version("stepgraph-otel"), tracer_provider)
        self._include_state, self._max_length = include_state, max_length
        self._open: WeakKeyDictionary[RunInfo, _Spans] = WeakKeyDictionary()

    def stepgraph_run_start(self, run: RunInfo) -> None:
        """Start the run's span."""
        attributes = {"graph": run.name, "run.id": run.id, "thread.id": run.thread_id, "namespace": run.namespace}
        span = self._start(f"run {run.name}", None, attributes)
        self._open[run] = _Spans(span)
        self._show(span, "input", lambda: run.input)

    def stepgraph_step_start(self, run: RunInfo, step: int, tasks: Sequence[TaskInfo]) -> None:
        """Start the step's span."""
        if spans := self._open.get(run):
            attributes = {"step": step, "step.nodes": [task.name for task in tasks], "step.tasks": len(tasks)}
            spans.step, spans.paused = self._start("step", spans.run, attributes), False

    def stepgraph_task_start(self, run: RunInfo, task: TaskInfo) -> None:
        """Start the task's span."""
        if spans := self._open.get(run):
            attributes = {"node": task.name, "step": task.step, "task.id": task.id, "task.triggers": task.triggers}
            # A @task call starts in its caller's context, where a span of the user's may be current.
            span = self._start(f"task {task.name}", None if task.parent else spans.step or spans.run, attributes)
            spans.tasks[id(task)] = span
            # Never detached: the context is the task's own copy, and ends with it.
            context.attach(trace.set_span_in_context(span))
            self._show(span, "input", lambda: task.input)

    def stepgraph_task_retry(self, run: RunInfo, task: TaskInfo, error: BaseException, delay: float) -> None:
        """Record the failed attempt on the task's span."""
        if (spans := self._open.get(run)) and (span := spans.tasks.get(id(task))) and span.is_recording():
            span.add_event("retry", {"stepgraph.attempt": task.attempt, "stepgraph.delay": delay, **_exception(error)})

    def stepgraph_task_end(
        self,
        run: RunInfo,
        task: TaskInfo,
        writes: Sequence[tuple[str, Any]],
        interrupts: Sequence[Any],
        error: BaseException | None,
    ) -> None:
        """End the task's span."""
        if (spans := self._open.get(run)) and (span := spans.tasks.pop(id(task), None)):
            spans.paused = spans.paused or bool(interrupts and not task.parent)
            _set(span, {"task.attempts": task.attempt, "task.writes": [name for name, _ in writes]})
            if writes:
                self._show(span, "output", lambda: writes)
            self._end(span, error, interrupts)

    def stepgraph_step_end(self, run: RunInfo, error: BaseException | None) -> None:
        """End the step's span."""
        if (spans := self._open.get(run)) and spans.step:
            span, spans.step = spans.step, None
            self._end(span, error, paused=spans.paused)

    def stepgraph_run_end(
        self, run: RunInfo, output: Any, interrupts: Sequence[Any], error: BaseException | None
    ) -> None:
        """End the run's span."""
        if spans := self._open.pop(run, None):
            for key in list(spans.tasks):  # nodes that outlive their run, as after a step timeout
                if span := spans.tasks.pop(key, None):
                    _set(span, {"outcome": "cancelled"})
                    span.end()
            if error is None:
                self._show(spans.run, "output", lambda: output)
            self._end(spans.run, error, interrupts, paused=run.paused)

    def _start(self, name: str, parent: Span | None, attributes: dict[str, Any]) -> Span:
        """With no ``parent``, the current span is the parent. Samplers see the attributes."""
        within = trace.set_span_in_context(parent) if parent else None
        return self._tracer.start_span(text(name), within, attributes=_attributes(attributes))

    def _show(self, span: Span, name: str, read: Callable[[], object]) -> None:
        if self._include_state and span.is_recording():
            with suppress(Exception):  # an input that fails its schema is the task's error, and is reported there
                _set(span, {name: shown(read(), self._max_length)})

    def _end(
        self, span: Span, error: BaseException | None, interrupts: Sequence[Any] = (), paused: bool = False
    ) -> None:
        outcome = _outcome(error, paused or bool(interrupts))
        _set(span, {"outcome": outcome, "interrupt.ids": [interrupt.id for interrupt in interrupts]})
        if interrupts:
            self._show(span, "interrupt.values", lambda: [interrupt.value for interrupt in interrupts])
        if error is not None and outcome == "error" and span.is_recording():
            details = _exception(error)
            span.add_event("exception", details)
            span.set_attribute("error.type", details["exception.type"])
            span.set_status(StatusCode.ERROR, details["exception.message"])
        span.end()


def _outcome(error: BaseException | None, paused: bool) -> str:
    if isinstance(error, GraphDrained):
        return "drained"
    if error is None or isinstance(error, GraphBubbleUp):  # control flow, such as a Command for the parent graph
        return "paused" if paused or isinstance(error, GraphInterrupt) else "ok"
    return "error" if isinstance(error, Exception) else "cancelled"


def _exception(error: BaseException) -> dict[str, str]:
    """What ``Span.record_exception`` gives, but safe from surrogates and from a ``__str__`` that raises."""
    kind, report = type(error), traceback.TracebackException.from_exception(error)
    return {
        "exception.type": f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."),
        "exception.message": text(str(report)),
        "exception.stacktrace": text("".join(report.format())),
    }


def _attributes(values: dict[str, Any]) -> dict[str, Any]:
    """Prefix the names, drop what is absent, and list each name once."""
    attributes: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, list | tuple):
            value = [text(item) for item in list(dict.fromkeys(value))[:_MOST_NAMES]] or None
        if value is not None:
            attributes[f"stepgraph.{name}"] = text(value) if isinstance(value, str) else value
    return attributes


def _set(span: Span, values: dict[str, Any]) -> None:
    if span.is_recording():
        span.set_attributes(_attributes(values))
