"""Reads a checkpoint as if today's graph had stored it. Nothing stored is changed.

A checkpoint says how many migrations it has had. So does each record that a newer graph has put under it
since, as a step may stay open across an upgrade. Each is given those that it lacks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import attrs

from stepgraph._complaints import warn
from stepgraph._kernel.channel import MISSING
from stepgraph._names import BRANCH, JOIN, PRIVATE, WRITTEN
from stepgraph._program.program import Program
from stepgraph._run.persist.renaming import Renaming
from stepgraph._storage.formats.records import UNKNOWN_KIND, StoredWrite, TaskRecord
from stepgraph._storage.reader import Results, Stored
from stepgraph._storage.views import label
from stepgraph._types.ids import repeatable_ids
from stepgraph._types.migrations import Migration
from stepgraph.constants import START, TASKS
from stepgraph.errors import GraphChangedError

Reused = Callable[[TaskRecord], bool]
Values = dict[str, bytes]


def is_state_key(name: str) -> bool:
    """Whether a channel is not one of the engine's own."""
    return name not in (START, TASKS, PRIVATE, WRITTEN) and not name.startswith((BRANCH, JOIN))


def _most_migrations(stored: Stored) -> int:
    """How many of its own graph's migrations the newest of a step's records has had."""
    record, tasks, resume = stored.record, stored.results.tasks.values(), stored.results.resume
    counts = [record.migrations, *(task.migrations for task in tasks), *(resume.migrations if resume else ())]
    return max((count[0] for count in counts if count), default=0)


def migrated(
    program: Program, thread: str, stored: Stored, reused: Reused | None = None, *, past: bool = False
) -> Stored:
    """``reused`` picks the finished tasks whose results will be applied.

    A checkpoint of the ``past`` is only looked at, so it is shown as it is where a ``values`` function fails on it.
    """
    if (had := _most_migrations(stored)) > len(program.migrations):
        raise GraphChangedError(
            f"Thread {thread!r} has had {had} migrations, and this graph lists {len(program.migrations)}. "
            "Use the newer graph. A migration must stay in the list for good."
        )
    if stored.record.migrations == program.migration_counts:
        return stored
    return _Migrating(program, thread, stored, reused, past).run()


class _Due(NamedTuple):
    """A migration, with its place in the graph's own list (0) or in the inherited one (1)."""

    migration: Migration
    which_list: int
    place: int

    def is_new_to(self, counts: list[int]) -> bool:
        """Whether a record with these stored counts has not had it."""
        return not counts or counts[self.which_list] <= self.place


class _Migrating:
    def __init__(self, program: Program, thread: str, stored: Stored, reused: Reused | None, past: bool) -> None:
        self._program, self._thread, self._stored, self._reused, self._past = program, thread, stored, reused, past
        self._record, self._state, results = stored
        self._tasks = dict(results.tasks)
        self._batches = list(results.resume.writes) if results.resume else []
        """The writes of each ``Command`` that was given as input."""
        newer = results.resume.migrations if results.resume else []
        self._batch_counts = [self._record.migrations] * (len(self._batches) - len(newer)) + newer
        lists = enumerate((program.migrations, program.inherited))
        every = (_Due(one, which, place) for which, listed in lists for place, one in enumerate(listed))
        self._todo = [due for due in every if due.is_new_to(self._record.migrations)]

    def run(self) -> Stored:
        if not self._todo:
            return self._stored
        while self._todo:
            due = self._todo.pop(0)
            tasks = [key for key, task in self._tasks.items() if "/" not in key and due.is_new_to(task.migrations)]
            batches = [index for index in range(len(self._batches)) if due.is_new_to(self._batch_counts[index])]
            self._rename(Renaming(due.migration, self._program.codec, self._state), tasks, batches)
            if due.migration.values:
                self._change_values(due.migration, tasks, batches)
        results = self._stored.results
        resume = results.resume and attrs.evolve(results.resume, writes=self._batches)
        return Stored(self._record, self._state, Results(self._tasks, resume, results.notes))

    def _waiting_input(self) -> list[StoredWrite]:
        """What a ``StateGraph``'s input will write, if the run is to go on from before that."""
        if not (self._reused and START in self._program.nodes and START in self._state.values):
            return []
        given = self._decoded(START, self._state.values[START])
        pairs = given.items() if type(given) is dict else ()
        return [[key, self._program.codec.encode(value, repr(key))] for key, value in pairs if isinstance(key, str)]

    def _rename(self, names: Renaming, tasks: list[str], batches: list[int]) -> None:
        self._record, self._state = names.checkpoint(self._record), names.state(self._state)
        self._tasks.update({key: names.task(self._tasks[key]) for key in tasks})
        for index in batches:
            self._batches[index] = names.writes(self._batches[index])

    def _change_values(self, migration: Migration, tasks: list[str], batches: list[int]) -> None:
        """Writes that wait to be applied have the old shape too. If that matters, they are applied first."""
        finished = [key for key in self._in_write_order(tasks) if self._reused and self._reused(self._tasks[key])]
        results = [write for key in finished for write in self._tasks[key].writes or ()]
        given = self._waiting_input()
        self._warn_of_unapplied([*results, *(write for index in batches for write in self._batches[index])])
        steps = (*((index, self._batches[index]) for index in batches), (None, results), (-1, given))
        pending = {batch: plain for batch, writes in steps if (plain := [*filter(self._is_plain, writes)])}
        if not (pending or (self._record.step >= 0 and any(map(is_state_key, self._state.values)))):
            return  # there is no state yet
        try:
            values, replaced = self._converted(migration, before := self._applied(self._state.values, pending))
        except Exception as error:
            problem = f"{migration!r} cannot be applied to thread {self._thread!r}: {error!r}."
            if not self._past:
                hint = " It must allow for keys that have no value yet." if isinstance(error, KeyError) else ""
                raise GraphChangedError(problem + hint) from error
            warn(f"{migration!r} fails on some past checkpoints, which are shown as they were stored: {error!r}.")
            return
        if WRITTEN in self._program.channels and self._record.next and self._reused:
            self._check_log(before, values, [write for write in results if write[0] == WRITTEN])
        if pending:
            with suppress(Exception):
                without = self._converted(migration, self._state.values)
                if self._applied(without[0], pending) == values:
                    self._take(*without)
                    return
            for index in batches:
                self._batches[index] = self._rest(self._batches[index])
            for key in finished:
                self._tasks[key] = attrs.evolve(self._tasks[key], writes=self._rest(self._tasks[key].writes or []))
            if given:
                rest = {key: self._decoded(key, data) for key, data in self._rest(given)}
                values[START] = self._program.codec.encode(rest, "the input")
        self._take(values, replaced)

    def _warn_of_unapplied(self, writes: list[StoredWrite]) -> None:
        """Only a key's channel knows how to apply a write to it."""
        for name in {self._present_name(name) for name, _ in writes} - {"", *self._program.channels}:
            if is_state_key(name) and not self._past:
                warn(
                    f"Thread {self._thread!r} has a waiting write to {name!r}, which this graph lacks, so its "
                    "migration does not see that write. Keep the key in the schema until such threads have gone on."
                )

    def _check_log(self, before: Values, after: Values, waiting: list[StoredWrite]) -> None:
        """A ``writes_only`` subgraph has yet to pass up its writes, which no function of a whole state can convert."""
        data = self._applied(before, {None: waiting}).get(WRITTEN)
        log = self._decoded(WRITTEN, data) if data else []
        collected = {name for name, write in log if write is not None}

        def anew(values: Values, name: str) -> bytes:  # stored bytes can differ for equal values, as a set's do
            return self._program.codec.encode(self._decoded(name, values[name]), repr(name), canonical=True)

        for name in dict(log):
            if name in before and (
                name not in after or (name in collected and anew(after, name) != anew(before, name))
            ):
                raise GraphChangedError(
                    f"Thread {self._thread!r} stands in a writes_only subgraph that has written to {name!r}, which a "
                    "migration's values= changes. That call cannot go on, so give the thread new input."
                )

    def _take(self, values: Values, replaced: list[str]) -> None:
        kinds = self._state.kinds | dict.fromkeys(replaced, UNKNOWN_KIND)  # these are meant for today's channels
        self._state = attrs.evolve(self._state, values=values, kinds=kinds)

    def _in_write_order(self, tasks: list[str]) -> Iterator[str]:
        record, rank = self._record, self._program.topology.rank
        finished = {key for key in tasks if self._tasks[key].writes is not None}
        names = sorted({self._tasks[key].name for key in finished}, key=lambda name: (rank.get(name, 0), name))
        most = len(record.next) + sum(map(len, self._batches))
        ids = (record.task_id(name, place) for place in range(-1, most) for name in names)
        return (identity for identity in ids if identity in finished)

    def _is_plain(self, write: StoredWrite) -> bool:
        """Whether it is to a key that today's graph has, and wakes no node."""
        name, topology = self._present_name(write[0]), self._program.topology
        return is_state_key(name) and name in topology.channels and name not in topology.waking

    def _rest(self, writes: list[StoredWrite]) -> list[StoredWrite]:
        return [write for write in writes if not self._is_plain(write)]

    def _present_name(self, key: str) -> str:
        for due in self._todo:
            key = due.migration.keys.get(key, key) or ""
        return key

    def _decoded(self, key: str, data: bytes) -> Any:
        codec = self._program.codec.for_key(self._present_name(key))
        return codec.decode(data, label(key, self._thread, self._record.id))

    def _applied(self, values: Values, steps: Mapping[int | None, list[StoredWrite]]) -> Values:
        """``steps`` are in order, each under its batch for ``repeatable_ids``. A waiting input has -1."""
        values = dict(values)
        for batch, writes in steps.items():
            for key in dict.fromkeys(name for name, _ in writes):
                snapshot = self._decoded(key, values.pop(key)) if key in values else MISSING
                channel = self._program.topology.channels[self._present_name(key)].from_checkpoint(snapshot)
                with repeatable_ids(self._record.id, batch):
                    channel.update([self._decoded(key, data) for name, data in writes if name == key])
                if (snapshot := channel.checkpoint()) is not MISSING:
                    values[key] = self._program.codec.encode(snapshot, repr(key))
        return values

    def _converted(self, migration: Migration, values: Values) -> tuple[Values, list[str]]:
        """The values that the migration's function makes of these, and the keys to which it has given new ones."""
        assert migration.values is not None
        old = {key: self._decoded(key, data) for key, data in values.items() if is_state_key(key)}
        new = migration.values(dict(old))
        if not (isinstance(new, Mapping) and all(isinstance(key, str) and is_state_key(key) for key in new)):
            raise TypeError(f"values must return the whole new state as a dict, not {new!r:.80}")
        encoded = {key: self._program.codec.encode(value, repr(key)) for key, value in new.items()}
        replaced = [key for key in new if new[key] is not old.get(key, MISSING) or encoded[key] != values[key]]
        return {key: data for key, data in values.items() if key not in old} | encoded, replaced


def warn_of_lost_keys(program: Program, stored: Stored) -> None:
    """Say so if the thread holds a key that the graph cannot see. Its value stays stored."""
    for name in stored.state.values:
        if name not in program.channels and is_state_key(name):
            warn(
                f"Stored threads hold the key {name!r}, which the graph {program.name!r} does not have. Rename it with "
                f"migrations=[Migration(keys={{{name!r}: 'new_name'}})], or drop it by mapping it to None."
            )
