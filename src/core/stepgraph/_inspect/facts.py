"""What is known about a run up to some step: who ran, what each chose, and who wrote each trigger."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

from stepgraph._inspect.explanation import Trigger
from stepgraph._inspect.timeline import Moment, Step
from stepgraph._inspect.wiring import Wiring
from stepgraph._kernel.channel import describe, waiting_for
from stepgraph._storage.formats.records import Route
from stepgraph.constants import START, TASKS

INPUT, COMMAND = "the input", "a Command"
"""The writers that are not nodes."""
_GOTOS = 3


class Act(NamedTuple):
    """A node's latest applied turn."""

    step: int
    routes: list[Route]
    by_update: bool = False
    """Whether ``update_state`` stood in for it."""
    handled: bool = False
    """Whether its error handler did."""


class Write(NamedTuple):
    """A write to a trigger."""

    name: str
    act: Act


class Filling(NamedTuple):
    """The writes that a trigger has gathered. The next adds to them only if it is still ``open``."""

    writes: tuple[Write, ...] = ()
    open: bool = False
    released: bool = False
    """Whether it became available only because nothing else was left to run."""


class StepFacts:
    """Call ``begin(step)``, ask about that step, then call ``end()``."""

    step: Step

    def __init__(self, wiring: Wiring) -> None:
        self.wiring, self.program = wiring, wiring.program
        self.acts: dict[str, Act] = {}
        self.gotos: dict[str, Act] = {}
        """The last few nodes that gave a goto or returned a Send. Replaced, never edited."""
        self.fillings: dict[str, Filling] = {}
        self.gaps: tuple[range, ...] = ()
        """The steps of this run that are not stored."""
        self.ran_unstored: dict[str, range] = {}
        """The nodes whose seen versions show that they ran in one of those."""
        self.sent_unstored = False
        """Whether Sends, which leave no seen version, may have run in one of those."""
        self.updated: frozenset[str] = frozenset()

    def fork(self) -> StepFacts:
        """A twin to follow another branch with."""
        twin = copy(self)
        twin.acts, twin.fillings, twin.ran_unstored = dict(self.acts), dict(self.fillings), dict(self.ran_unstored)
        return twin

    def begin(self, step: Step) -> None:
        """Move to the moment at which a step was planned."""
        self.step = step
        if step.before:
            for name in step.before.commanded:
                self._fill(step.before, name, [Write(COMMAND, Act(step.number, []))])
            self.updated = self.updated.union(step.before.commanded)
        elif step.after:
            self._skip(step, step.after)

    def _skip(self, step: Step, after: Moment) -> None:
        """Take in what the versions still show of the steps that are not stored."""
        assert step.since is not None
        if step.starts_run:
            self._start_run()
        now, then = after.stored.state, step.since
        for name in [name for name in self.fillings if now.versions.get(name) != then.versions.get(name)]:
            del self.fillings[name]
        if not step.missing or step.source == "input":
            return
        self.gaps += (step.missing,)
        self.sent_unstored = self.sent_unstored or now.versions.get(TASKS) != then.versions.get(TASKS)
        entered = now.seen.get(START, {}).get(START, 0)
        for node, seen in now.seen.items():
            known = node in step.turns or (node in self.acts and self.acts[node].step == step.missing.start - 1)
            if seen != then.seen.get(node) and max(seen.values(), default=0) >= entered and not known:
                self.ran_unstored[node] = step.missing

    def _start_run(self) -> None:
        self.acts, self.gotos, self.gaps, self.ran_unstored, self.sent_unstored = {}, {}, (), {}, False

    def end(self) -> None:
        """Apply the step."""
        step = self.step
        if step.source == "input":
            self._start_run()
        acts: dict[str, Act] = {}
        writes: dict[str, list[Write]] = {}
        for name, wrote, routes in step.writers():
            if name not in acts:
                handled = any(turn.applied and turn.result and turn.result.error for turn in step.turns.get(name, ()))
                acts[name] = Act(step.number, [], step.source == "update", handled)
            act = acts[name]
            act.routes.extend(routes)
            for channel in dict.fromkeys(wrote):
                writes.setdefault(channel, []).append(Write(name, act))
        self.acts.update(acts)
        if gotos := {name: act for name, act in acts.items() if any(router is None for router, _, _ in act.routes)}:
            latest = sorted((self.gotos | gotos).items(), key=lambda item: item[1].step)
            self.gotos = dict(latest[-_GOTOS:])
        if step.after is None or step.source == "fork":
            return
        self.updated = frozenset(step.after.record.updated)
        for name, cause in step.after.record.changed.items():
            if name in writes or cause == "write":
                self._fill(step.after, name, writes.get(name) or [Write(INPUT, Act(step.number, []))])
            if name in self.fillings and cause != "write":
                self.fillings[name] = self.fillings[name]._replace(open=False, released=cause == "finish")

    def _fill(self, moment: Moment, name: str, writes: list[Write]) -> None:
        if name in self.program.topology.waking:
            earlier = self.fillings.get(name, Filling())
            latest = {write.name: write for write in (*(earlier.writes if earlier.open else ()), *writes)}
            self.fillings[name] = Filling(tuple(latest.values()), not moment.triggers.channels[name].is_available())

    def writes_to(self, channel: str) -> tuple[Write, ...]:
        """Who last filled a trigger."""
        return self.fillings.get(channel, Filling()).writes

    def triggers(self, node: str) -> tuple[Trigger, ...]:
        """How a node's triggers stood when the step was planned, if that is stored."""
        if self.step.before is None or node not in self.program.nodes:
            return ()
        state = self.step.before.triggers
        return tuple(
            Trigger(
                fact.channel,
                fact.channel in self.updated,
                fact.version,
                fact.seen,
                fact.available,
                fact.fires,
                tuple((write.name, write.act.step) for write in self.writes_to(fact.channel)),
                tuple(waiting_for(state.channels[fact.channel])),
                describe(state.channels[fact.channel]),
            )
            for fact in state.triggers(node)
        )
