"""The tasks of one step as the trace page shows them, each with its argument, attempts, questions and writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stepgraph._inspect.attempts import attempts_of, questions_of
from stepgraph._inspect.timeline import Step, Turn
from stepgraph._inspect.values import Values
from stepgraph._names import BRANCH, JOIN, PRIVATE
from stepgraph._storage.formats.records import TaskRecord
from stepgraph.constants import TASKS

Json = dict[str, Any]


def filled(fields: Json) -> Json:
    """The fields that have something to say. The page takes the others to be empty."""
    return {name: value for name, value in fields.items() if value is not None and value != [] and value is not False}


def _attempt(started: float, seconds: float, status: str, error: str | None) -> Json:
    # Digits are what a page cannot compress.
    return filled({"started": round(started, 5), "seconds": round(seconds, 5), "status": status, "error": error})


class StepTasks:
    """``answers`` are those that the step's tasks could hear, by interrupt id.

    ``first`` says that no other step left the same checkpoint earlier. If one did, what is stored there is that one's.
    """

    def __init__(self, values: Values, step: Step, answers: Mapping[str, bytes], *, first: bool) -> None:
        self._values, self._step, self._answers = values, step, answers
        self._turns = [turn for turns in step.turns.values() for turn in turns]
        self._own = first or step.source in ("loop", "open")
        self._sends = self._queue() if any(turn.sent for turn in self._turns) else []
        self._calls: dict[str, list[TaskRecord]] = {}
        for key, record in step.before.stored.results.tasks.items() if step.before and self._own else ():
            if "/" in key:
                self._calls.setdefault(key.partition("/")[0], []).append(record)

    def __iter__(self) -> Iterator[tuple[str, Json]]:
        """Each task with its id, if that is known. A task is followed by its calls of ``@task`` functions."""
        before, count = self._step.before, 0
        for turn in self._turns:
            identity = before.record.task_id(turn.name, turn.place) if before else ""
            yield identity, filled(self._planned(turn))
            calls = sorted(self._calls.get(identity, ()), key=lambda call: call.started)
            for call in calls:
                yield call.id, filled({"node": call.name, "within": count, **self._stored(call)})
            count += 1 + len(calls)

    def _queue(self) -> list[int]:
        """The Sends that were due: those of the step before, and then those of ``Command`` inputs."""
        assert self._step.before is not None
        _, state, results = self._step.before.stored
        queue = self._values.items(self._values.add(state.values[TASKS])) if TASKS in state.values else []
        batches = results.resume.writes if results.resume else ()
        return queue + [self._values.add(data) for batch in batches for name, data in batch if name == TASKS]

    def _planned(self, turn: Turn) -> Json:
        task: Json = {"node": turn.name}
        if turn.sent:
            send = self._sends[turn.place] if turn.place < len(self._sends) else None
            task |= {"index": turn.place, "argument": self._values.fields(send).get("arg")}
        if turn.result and self._own:
            replaced = turn.result.writes is not None and self._step.stands_in_for(turn.name)
            return task | self._stored(turn.result, "updated" if replaced else None)
        return task | {"status": "ran" if turn.applied else "due" if self._step.source == "open" else "dropped"}

    def _stored(self, record: TaskRecord, status: str | None = None) -> Json:
        asked = questions_of(self._values, record)
        writes = [
            [name, self._values.add(data)]
            for name, data in record.writes or ()
            if name != PRIVATE and not name.startswith((BRANCH, JOIN))
        ]
        attempts = attempts_of(record)
        if status:
            attempts[-1] = attempts[-1]._replace(status=status)
        elif record.writes is None and not record.error and attempts[-1].error:
            status = "stopped"  # its retry has begun, and has left nothing yet
        return {
            "status": status or attempts[-1].status,
            "attempts": [_attempt(*attempt) for attempt in attempts],
            "unrecorded": None if record.log else record.attempts - 1 or None,
            "questions": [self._question(record, identity, value) for identity, value in asked.items()],
            "writes": writes,
        }

    def _question(self, record: TaskRecord, identity: str, value: int) -> Json:
        answer = self._values.add(self._answers[identity]) if identity in self._answers else None
        expires = record.deadlines[identity][0] if identity in record.deadlines else None
        return filled({"id": identity, "value": value, "answer": answer, "expires": expires})
