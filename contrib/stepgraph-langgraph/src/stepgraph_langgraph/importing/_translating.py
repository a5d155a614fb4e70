"""Turns a thread of LangGraph's into the description that ``stepgraph.importing`` stores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from stepgraph.importing import ImportedCheckpoint, ImportedTask
from stepgraph.types import Interrupt
from stepgraph_langgraph.importing._calls import CallSearch
from stepgraph_langgraph.importing._earlier import before
from stepgraph_langgraph.importing._errors import CannotImport, UnknownTasks
from stepgraph_langgraph.importing._ids import Spot, StepIds, channel_here, question_id, without_ids
from stepgraph_langgraph.importing._outcomes import Outcome, outcomes_in
from stepgraph_langgraph.importing._program import Program
from stepgraph_langgraph.importing._sources import SourceThread
from stepgraph_langgraph.importing._state import Shape, State, inferred_shape, nodes_that_ran, shape_of

ORIGIN, NEWEST = {"imported_from": "langgraph"}, "imported_checkpoint"
"""An imported checkpoint's metadata has that entry, and under that key the id of the source's newest checkpoint."""
_ENGINE_METADATA = ("source", "step", "parents", "writes")
_FINISH_THERE = "Let it finish this step on LangGraph, and import it then."


class Translation:
    """Of one thread. Its methods raise ``CannotImport``."""

    def __init__(self, thread: SourceThread, program: Program) -> None:
        self.thread, self.program = thread, program
        self._resting = {ns for ns in thread.namespaces if ns and ":" not in ns}
        """The subgraphs with ``checkpointer=True`` that no task has been found inside."""
        self._called: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for ns in filter(None, thread.namespaces):
            caller, _, last = ns.rpartition("|")
            numbered = bool(caller) and last.isdecimal()
            self._called[caller if numbered else ns][int(last) if numbered else 0] = ns

    def outermost(self) -> ImportedCheckpoint:
        """The whole thread."""
        if "" not in self.thread.namespaces:
            raise CannotImport("only its subgraphs have checkpoints, so its first run never stored one of its own.")
        stored, graph = self.thread.latest(""), self.program.graph
        shape = before(graph.migrations, shape_of(graph), stored)
        if (ran := nodes_that_ran(stored)) and ran.isdisjoint(shape.triggers):
            raise CannotImport(f"it is another graph's: this one has none of its nodes, such as {min(ran)!r}.")
        root = _Step(self, stored, shape).checkpoint()
        memory = []
        for ns in sorted(self._resting):
            # What a past call left unfinished is dropped by the next, so its results are not needed.
            resting = self._subgraph(self.thread.latest(ns)._replace(pending_writes=[]), [])
            memory.append(replace(resting, namespace=ns))
        origin = {**ORIGIN, NEWEST: max(self.thread.namespaces.values())}
        return replace(root, persistent_subgraphs=memory, metadata={**root.metadata, **origin})

    def subgraphs_of(self, task: Spot, step: _Step) -> dict[int, ImportedCheckpoint]:
        """The subgraphs that an unfinished task has called, by number."""
        found = {number: self.thread.latest(ns) for number, ns in self._called.get(task.ns, {}).items()}
        persistent = {}
        for number, ns in self._called.get(without_ids(task.ns), {}).items():
            if ns in self._resting and number not in found and step.led_to(stored := self.thread.latest(ns)):
                found[number], persistent[number] = stored, ns
                self._resting.remove(ns)
        subgraphs = {}
        for number, stored in found.items():
            inner = self._subgraph(stored, step.graphs_in(task.name))
            given = self.thread.input_of(_namespace(stored)) if len(found) > 1 else None
            subgraphs[number] = replace(inner, namespace=persistent.get(number), input=given)
        return subgraphs

    def _subgraph(self, stored: Any, likely: list[Any]) -> ImportedCheckpoint:
        """Storage does not say which graph wrote a namespace. It is the first that accounts for all that is there."""
        names, ran = set(map(channel_here, stored.checkpoint["channel_versions"])), nodes_that_ran(stored)
        graphs = [
            one for one in (*likely, *self.program.graphs) if names <= one.channels.keys() and ran <= {*one.nodes}
        ]
        outer = self.program.graph.migrations
        shapes = [
            before([*one.migrations, *outer], shape_of(one), stored) for one in dict.fromkeys(graphs or likely[:1])
        ]
        steps, problems = [], []
        for shape in (*shapes, inferred_shape(stored)):
            try:
                steps.append(_Step(self, stored, shape))
            except CannotImport as problem:
                if shape.graph is not None and shape.graph in likely[:1]:
                    raise
                problems.append(problem)
        for step in sorted(steps, key=lambda step: not step.recognised):
            try:
                return step.checkpoint()
            except UnknownTasks as problem:
                problems.append(problem)
        raise problems[0]


def _namespace(stored: Any) -> str:
    return str(stored.config["configurable"]["checkpoint_ns"])


class _Step:
    """The step that starts from the newest checkpoint of one namespace, taken as one of a graph of that shape."""

    def __init__(self, translation: Translation, stored: Any, shape: Shape) -> None:
        self._translation, self._stored, self._shape, self._ns = translation, stored, shape, _namespace(stored)
        self._state = State(translation.thread, stored, shape, translation.program.dropped)
        self._ids = StepIds(stored.checkpoint["id"], self._ns, stored.metadata.get("step", -1) + 1)
        self._outcomes = outcomes_in(stored)
        self._due = self._state.due(self._ids, self._is_stored)
        self._outcomes.pop(self._ids.next_input, None)
        self._calls: dict[str, dict[int, Spot]] = {}

    def _is_stored(self, task: Spot) -> bool:
        return task.id in self._outcomes or task.ns in self._translation.thread.namespaces

    @property
    def recognised(self) -> bool:
        """Whether something is stored under the id of one of its tasks."""
        return any(self._is_stored(task) for task, _ in self._due)

    def led_to(self, inner: Any) -> bool:
        """Whether a subgraph's checkpoint was made during this step."""
        return bool(inner.metadata.get("parents", {}).get(self._ns) == self._stored.checkpoint["id"])

    def graphs_in(self, node: str) -> list[Any]:
        """The graphs that a node's code names."""
        graph = self._shape.graph
        nodes = dict(zip(self._shape.triggers, graph.nodes.values(), strict=True)) if graph is not None else {}
        return list(nodes[node].subgraphs) if node in nodes else []

    def checkpoint(self) -> ImportedCheckpoint:
        """With its tasks, and all that is inside them."""
        self._find_calls()
        metadata = self._stored.metadata
        return ImportedCheckpoint(
            values=self._state.values,
            versions=self._state.versions,
            seen=self._state.seen,
            tasks=[replace(self._task(task), send_index=None if place < 0 else place) for task, place in self._due],
            step=metadata.get("step", -1),
            created_at=datetime.fromisoformat(self._stored.checkpoint["ts"]),
            metadata={key: value for key, value in metadata.items() if key not in _ENGINE_METADATA},
            graph=self._shape.graph,
        )

    def _find_calls(self) -> None:
        tasks = [task for task, _ in self._due]
        failed = [task for task in tasks if task.id in self._outcomes and self._outcomes[task.id].handled]
        handlers = [handler for task in failed for handler in self._ids.handlers(task)]
        unknown = self._outcomes.keys() - {task.id for task in (*tasks, *handlers)}
        for identity in unknown:
            if any(name != "__return__" for name, _ in self._outcomes[identity].writes or ()):
                raise UnknownTasks(f"its open step has the result of a task that this graph lacks. {_FINISH_THERE}")
        if all(self._outcome(task).writes is not None for task in tasks) and (self.recognised or not unknown):
            return
        # A call that is inside a subgraph may have stored nothing but that.
        inside = dict(self._calls_with_subgraphs(tasks))
        search = CallSearch(self._ids, {*unknown, *inside})
        search.run([*tasks, *handlers], self._translation.program, inside.values())
        if search.missing & unknown:
            raise UnknownTasks(
                "its open step has tasks that cannot be found in this graph. Its edges may have changed, or a @task "
                f"function may have another name, or one that is made up as it runs. {_FINISH_THERE}"
            )
        self._calls = search.calls

    def _calls_with_subgraphs(self, tasks: list[Spot]) -> Iterator[tuple[str, str]]:
        """Their ids and names. In a namespace, a call follows a part that is not itself a namespace."""
        namespaces, own = self._translation.thread.namespaces, {task.ns for task in tasks}
        depth = self._ns.count("|") + 2 if self._ns else 1
        for ns in namespaces:
            parts = ns.split("|")
            for end in range(depth, len(parts)) if "|".join(parts[:depth]) in own else ():
                name, _, identity = parts[end].partition(":")
                if not identity or "|".join(parts[:end]) in namespaces:
                    break
                yield identity, name

    def _outcome(self, task: Spot) -> Outcome:
        outcome = self._outcomes.get(task.id) or Outcome()
        if not outcome.handled:
            return outcome
        for spot in self._ids.handlers(task):
            if (handler := self._outcomes.get(spot.id)) and handler.writes is not None:
                return handler
        raise CannotImport(f"the error handler of {task.name!r} has begun and not finished. {_FINISH_THERE}")

    def _task(self, task: Spot) -> ImportedTask:
        outcome = self._outcome(task)
        if outcome.writes is not None:
            result = [write for write in outcome.writes if write[0] == "__return__"]
            named = ((channel_here(name), value) for name, value in outcome.writes)
            writes = result or [write for write in named if self._state.has(write[0])]
            return ImportedTask(name=task.name, writes=writes)
        calls = {number: self._task(call) for number, call in self._calls.get(task.id, {}).items()}
        subgraphs = self._translation.subgraphs_of(task, self)
        inner = [*calls.values(), *(one for graph in subgraphs.values() for one in graph.tasks)]
        questions = _questions(task, outcome, inner, has_inner=bool(calls or subgraphs))
        return ImportedTask(
            name=task.name,
            error=None if questions else outcome.error,
            answers=outcome.answers,
            questions=questions,
            calls=calls,
            subgraphs=subgraphs,
        )


def _questions(task: Spot, outcome: Outcome, inner: list[ImportedTask], *, has_inner: bool) -> list[Interrupt[Any]]:
    """Those that the task showed and that are still open, or else whichever are open inside it."""
    inside = {question.id: question for one in inner for question in one.questions}
    if own := outcome.open_question(task.ns):
        return [own]
    shown = [inside[question.id] for question in outcome.questions if question.id in inside]
    strays = [question for question in outcome.questions if question.id not in outcome.own_ids(task.ns)]
    if has_inner or not strays or outcome.error:
        return shown or list(inside.values())
    if strays[0].id in ("placeholder-id", question_id("", 0)):  # raised by hand, so any run asks it again
        return [Interrupt(strays[0].value, outcome.own_ids(task.ns)[-1])]
    raise CannotImport(
        f"the question of {task.name!r} comes from a subgraph with checkpointer=False, so no answer could find its "
        f"way back. {_FINISH_THERE}"
    )
