"""``graph.explain``: follows a thread's stored steps, and asks about one node on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from stepgraph._complaints import suggest
from stepgraph._effects import Steps
from stepgraph._inspect.explanation import STARTED, Explanation, Reason
from stepgraph._inspect.facts import StepFacts
from stepgraph._inspect.reasons import reason_for, steps_named
from stepgraph._inspect.timeline import Timeline, open_step, steps_between
from stepgraph._inspect.wiring import Wiring
from stepgraph._inspect.words import named, series
from stepgraph._program.compiled import program_of
from stepgraph._program.program import Program
from stepgraph._run.config import merge
from stepgraph._run.persist.locating import load
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.views import configurable_of
from stepgraph._threads.owners import open_reader, owner_of
from stepgraph.constants import START

_WHY_NOT_STORED = "checkpoint_every, durability='exit' and pruning leave steps out"


@attrs.define
class _Account:
    """What one pass over a namespace found out about a node."""

    reasons: list[Reason] = attrs.Factory(list)
    ran: bool | None = False
    summary: str = ""
    complete: bool = True
    """Whether every turn that the node had is among the reasons, with its result."""
    calls: dict[int, list[tuple[str, str]]] = attrs.Factory(dict)
    """For the reason at each index, the namespace and last checkpoint of each subgraph that the node called."""

    def add(self, facts: StepFacts, reason: Reason) -> None:
        results = [turn.result for turn in facts.step.turns.get(reason.node, ()) if turn.result]
        self.complete = self.complete and (reason.kind not in STARTED or bool(results))
        stuck = [result for result in results if result.writes is None]
        self.calls[len(self.reasons)] = [
            call
            for result in (*(r for r in results if r.writes is not None), *stuck)
            for call in result.children.items()
        ]
        self.reasons.append(reason)


def explain(program: Program, config: Mapping[str, Any], node: str, step: int | None) -> Steps[Explanation]:
    """Explain a node of the graph or, as ``"outer|inner"``, of a subgraph."""
    if not isinstance(node, str):
        raise TypeError(f"explain takes the name of a node, not {node!r:.60}.")
    if step is not None and type(step) is not int:
        raise TypeError(f"step must be a whole number or None, not {step!r:.60}.")
    reader = yield from open_reader(program, config)
    owner = yield from owner_of(program, reader)
    path = [node] if node in owner.nodes else [START] if node == "START" else node.replace(":", "|").split("|")
    known = list(_paths(owner, len(path) + 1))
    if path[0] not in owner.nodes:
        raise _unknown(node, known)
    last = yield from last_record(reader, configurable_of(merge(program.config, config)).get("checkpoint_id"))
    asker = _Asker(program, reader)
    account = yield from asker.follow(owner, reader, last, path, step)
    if not (asker.has_arrived or "|".join(path) in known):
        raise _unknown(node, known)
    return Explanation("|".join(path), step, account.ran, tuple(account.reasons), account.summary)


def _unknown(node: str, known: list[str]) -> ValueError:
    inner = [name for name in known if name.endswith(f"|{node}")]
    hint = f"Did you mean {inner[0]!r}, in a subgraph?" if inner else suggest(node, set(known) - {START})
    return ValueError(f"There is no node {node!r}. {hint}")


def last_record(reader: CheckpointReader, checkpoint: str | None) -> Steps[CheckpointRecord]:
    """The checkpoint with that id, or the newest. It must exist."""
    if not reader.thread.latest:
        raise ValueError(f"There is no thread {reader.thread.id!r}. Check the id, and which checkpointer is used.")
    stored = yield from load(reader, checkpoint)
    if stored is None:
        raise ValueError(f"Thread {reader.thread.id!r} has nothing in the namespace {reader.ns!r}.")
    return stored.record


def _paths(program: Program, depth: int) -> Iterator[str]:
    for name, node in program.nodes.items():
        yield name
        for graph in node.subgraphs if depth > 1 else ():
            yield from (f"{name}|{inner}" for inner in _paths(program_of(graph), depth - 1))


class _Asker:
    """Goes down through the namespaces of one thread."""

    def __init__(self, root: Program, reader: CheckpointReader) -> None:
        self._root, self._thread = root, reader.thread
        self.has_arrived = False
        """Whether it has found the path's last node. A stored call can lead to a graph that no node's code names."""

    def _open(self, ns: str, checkpoint: str) -> Steps[tuple[Program, CheckpointReader, CheckpointRecord] | None]:
        reader = CheckpointReader(self._thread, ns)
        try:
            owner = yield from owner_of(self._root, reader)
        except ValueError:  # the node made that graph while it ran
            return None
        record = yield from reader.find(checkpoint)
        return (owner, reader, record) if record else None

    def follow(
        self, program: Program, reader: CheckpointReader, last: CheckpointRecord, path: list[str], step: int | None
    ) -> Steps[_Account]:
        """The account of the node at the end of a path."""
        name, *rest = path
        outer = yield from _account(Timeline(program, reader), last, name, None if rest else step)
        if not rest:
            self.has_arrived = True
            return (yield from self._with_inner_causes(outer))
        whole, calls = _Account(), [(index, call) for index, calls in outer.calls.items() for call in calls]
        for index, (ns, checkpoint) in calls if step is None else calls[-1:]:
            found = (yield from self._open(ns, checkpoint)) if outer.reasons[index].node == name else None
            if found and rest[0] in found[0].nodes:
                inner = yield from self.follow(*found, rest, step)
                whole.reasons += [_inside(outer.reasons[index], ns, reason) for reason in inner.reasons]
                whole.ran = whole.ran or inner.ran or (None if None in (whole.ran, inner.ran) else False)
                whole.summary = inner.summary if len(calls) == 1 else ""
        if not whole.reasons:
            full = "|".join(path)
            if outer.ran is False:
                first = Reason(full, "upstream", f"{full} did not run: it is inside {name}.", causes=(name,))
            else:
                first = Reason(full, "not_stored", f"Whether {full} ran is not known: the steps inside are not stored.")
            whole = _Account([first, *outer.reasons], False if outer.ran is False else None)
        elif whole.ran is False and step is None and not outer.complete:
            whole.ran, whole.summary = None, f"Some calls of {name} are not stored. In those that are:"
        return whole

    def _with_inner_causes(self, account: _Account) -> Steps[_Account]:
        """After a node that is stuck in a subgraph, say where in there."""
        reasons = []
        for index, reason in enumerate(account.reasons):
            reasons.append(reason)
            for ns, checkpoint in account.calls.get(index, [])[-1:] if reason.kind in ("failed", "paused") else ():
                if found := (yield from self._open(ns, checkpoint)):
                    facts = yield from _replay(Timeline(*found[:2]), found[2], None, lambda facts: False)
                    inner = _Account()
                    for name in facts.step.turns:
                        if (stuck := reason_for(facts, name)).kind != "ran":
                            inner.add(facts, stuck)
                    inner = yield from self._with_inner_causes(inner)
                    reasons += [_inside(reason, ns, stuck) for stuck in inner.reasons]
        return attrs.evolve(account, reasons=reasons)


def _inside(caller: Reason, ns: str, reason: Reason) -> Reason:
    text = f"in{reason.text[2:]}" if reason.namespace else reason.text
    return attrs.evolve(
        reason,
        node=f"{caller.node}|{reason.node}",
        text=f"In {caller.node} (step {caller.step}), {text}",
        namespace=reason.namespace or ns,
    )


def _replay(
    timeline: Timeline, last: CheckpointRecord, step: int | None, visit: Callable[[StepFacts], bool]
) -> Steps[StepFacts]:
    """Take the facts through the steps that lead to a record, and into the next, until ``visit`` says to stop."""
    facts, moment = StepFacts(Wiring(timeline.program)), None
    lineage = yield from timeline.lineage(last, step)
    for place, record in enumerate(lineage, 1):
        parent, moment = moment, (yield from timeline.moment(record, moment, lineage[place : place + 1] or None))
        for passed in steps_between(parent, moment):
            facts.begin(passed)
            if visit(facts):
                return facts
            facts.end()
    assert moment is not None
    facts.begin(open_step(moment))
    visit(facts)
    return facts


def _account(timeline: Timeline, last: CheckpointRecord, node: str, step: int | None) -> Steps[_Account]:
    if step is not None:
        return (yield from _at_step(timeline, last, node, step))
    account = _Account()

    def visit(facts: StepFacts) -> bool:
        nonlocal account
        now = facts.step
        if now.starts_run:
            account = _Account()
        if (node in now.turns and now.source != "input") or now.stands_in_for(node):
            account.add(facts, reason_for(facts, node))
        return False

    facts = yield from _replay(timeline, last, None, visit)
    turns = [reason for reason in account.reasons if reason.kind in STARTED]
    account.ran = bool(turns) or node in facts.ran_unstored or (None if facts.sent_unstored else False)
    gaps = f"{steps_named(facts.gaps)} of this run ({_WHY_NOT_STORED})" if facts.gaps else ""
    account.complete = account.complete and node not in facts.ran_unstored and not facts.sent_unstored
    if account.reasons:
        account.summary = f"Nothing is stored of {gaps}." if gaps else _how_often(facts.wiring, node, turns)
    elif account.ran:
        text = f"{named(node)} ran, as its seen versions show, but nothing is stored of {gaps}."
        account.add(facts, Reason(node, "not_stored", text, triggers=facts.triggers(node)))
    else:
        _trace_back(facts, node, account)
        if account.ran is None:
            account.summary = f"A Send may have run {node} unseen: nothing is stored of {gaps}. In the stored steps:"
    return account


def _at_step(timeline: Timeline, last: CheckpointRecord, node: str, step: int) -> Steps[_Account]:
    facts = yield from _replay(timeline, last, step, lambda facts: facts.step.number >= step)
    now, account = facts.step, _Account()
    if step in now.missing:
        text = f"Whether {named(node)} ran at step {step} is not known: that step is not stored ({_WHY_NOT_STORED})."
        return _Account([Reason(node, "not_stored", text)], None)
    if now.number != step or not (now.after or now.turns):
        end = last.step + bool(last.next)
        raise ValueError(f"Thread {timeline.reader.thread.id!r} has no step {step}. Its last is step {end}.")
    _trace_back(facts, node, account)
    account.ran = account.reasons[0].kind in STARTED
    return account


def _trace_back(facts: StepFacts, node: str, account: _Account) -> None:
    """Add the node's reason, then those of the nodes that it depends on, each once."""
    reasons, todo, seen = [], [node], {node}
    while todo:
        reason = reason_for(facts, todo.pop())
        reasons.append(reason)
        if reason.step is None:
            causes = [name for name in reason.causes if name not in seen and name in facts.program.nodes]
            seen.update(causes)
            todo += reversed(causes)
    while len(reasons) > 1 and reasons[-1].kind == "idle":  # it ran, and there is no more to say
        reasons.pop()
    for reason in reasons:
        account.add(facts, reason)


def _how_often(wiring: Wiring, node: str, turns: list[Reason]) -> str:
    if len(turns) < 2 or node not in wiring.into:
        return ""
    text = f"{node} ran at steps {series(reason.step for reason in turns)}."
    if len(turns) > 6:
        text = f"{node} ran in {len(turns)} steps, from step {turns[0].step} to step {turns[-1].step}."
    sources = [cause for reason in turns for cause in reason.causes]
    edges = {link.source for link in wiring.into[node] if link.kind == "edge"}
    if not wiring.after(node).keys().isdisjoint(sources):
        return f"{text} It is part of a cycle."
    if edges.issuperset(sources) and len(set(sources)) == len(sources) and not wiring.by_hand:
        return (
            f"{text} Each edge into it wakes it separately. "
            f"To run it once, use add_edge({sorted(sources)}, {node!r}) or defer=True."
        )
    return text
