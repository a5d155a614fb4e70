"""Puts into one sentence how a node stood at one step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepgraph._inspect.attempts import standing_ending
from stepgraph._inspect.explanation import Kind, Reason, Trigger
from stepgraph._inspect.facts import COMMAND, INPUT, Act, StepFacts, Write
from stepgraph._inspect.timeline import Turn
from stepgraph._inspect.wiring import Link
from stepgraph._inspect.words import clipped, counted, named, series, unescaped
from stepgraph._names import BRANCH
from stepgraph._storage.formats.records import TaskRecord
from stepgraph.constants import END, START, TASKS

_VALUE = 300
_RANK: Sequence[Kind] = ("waiting", "held", "not_chosen", "upstream", "not_stored", "unreachable", "idle")


class _Clause(NamedTuple):
    kind: Kind
    text: str
    causes: Sequence[str] = ()


def reason_for(facts: StepFacts, node: str) -> Reason:
    """Why the node was planned and what came of it, or else the nearest cause of its not being planned."""
    step, triggers = facts.step, facts.triggers(node)
    if turns := step.turns.get(node):
        woken = list(_wakers(facts, node, turns, triggers))
        kind, opening, ending = _outcome(facts, node, turns)
        why = "; ".join(clause.text for clause in woken) or "the step that woke it is not stored"
        causes = tuple(dict.fromkeys(cause for clause in woken for cause in clause.causes))
        return Reason(node, kind, f"{named(node)} {opening}: {why}.{ending}", step.number, triggers, causes)
    if step.stands_in_for(node):
        text = f"{named(node)} did not run at step {step.number}: update_state gave a result in its name."
        return Reason(node, "replaced", text, step.number, triggers)
    if step.before is None:
        return Reason(node, "not_stored", f"{named(node)} did not run: the step before is not stored, so nor is why.")
    clauses = list(_obstacles(facts, node, triggers))
    clauses = [clause for clause in clauses if clause.kind != "idle"] or clauses
    last = facts.acts.get(node)
    opening = f"did not run again after step {last.step}" if last else "did not run"
    if not last and node in facts.ran_unstored:
        opening = "did not run again"
    return Reason(
        node,
        min((clause.kind for clause in clauses), key=_RANK.index),
        f"{named(node)} {opening}: {'; '.join(dict.fromkeys(clause.text for clause in clauses))}.",
        None,
        triggers,
        tuple(dict.fromkeys(cause for clause in clauses for cause in clause.causes)),
    )


def steps_named(gaps: Sequence[range]) -> str:
    """As in "step 2" or "steps 2 to 4 and 7 to 9"."""
    spans = [f"{gap[0]} to {gap[-1]}" if len(gap) > 1 else str(gap[0]) for gap in gaps]
    return f"{'step' if sum(map(len, gaps)) == 1 else 'steps'} {series(spans)}"


def _outcome(facts: StepFacts, node: str, turns: Sequence[Turn]) -> tuple[Kind, str, str]:
    """The kind, the verb phrase, and any sentences that follow."""
    step = facts.step
    at = f"at step {step.number}"
    results = [turn.result for turn in turns if turn.result]
    if step.source in ("input", "update"):
        return _replaced(facts, node, results)
    share = "" if len(turns) == 1 else f" in {{}} of {len(turns)} tasks"
    unfinished = [result for result in results if result.writes is None]
    if failed := [result for result in unfinished if result.error]:
        tries = f" after {_tries(failed[0])} attempts" if _tries(failed[0]) > 1 else ""
        ending = f" It raised {_quoted(failed[0].error)}{tries}."
        return "failed", f"failed {at}{share.format(len(failed))}", ending
    if paused := [result for result in unfinished if result.interrupts]:
        asked = _asked(facts, paused[0])
        ending = f" It waits for an answer to {asked}." if asked else " Its subgraph is at a breakpoint."
        return "paused", f"paused {at}{share.format(len(paused))}", ending
    if step.source == "open" and len(results) - len(unfinished) < len(turns):
        if results and not unfinished:
            return "ran", f"finished {at}{share.format(len(results))}", f" {_stopped(facts, node)}."
        if results:
            return "ran", f"started {at}", " It left no result: it was stopped, or went to the parent graph."
        return "due", f"is due {at}, but has not run", f" {_stopped(facts, node)}."
    times = f"ran {len(turns)} times" if len(turns) > 1 else "ran"
    return "ran", f"{times} {at}", "".join(dict.fromkeys(_remarks(facts, results)))


def _replaced(facts: StepFacts, node: str, results: Sequence[TaskRecord]) -> tuple[Kind, str, str]:
    """The outcome of a turn whose step was taken by new input or an update."""
    step = facts.step
    at = f"at step {step.number}"
    then = " Then new input started afresh." if step.source == "input" else " Then update_state took that step."
    resume = step.before.stored.results.resume if step.before else None

    def waits(result: TaskRecord) -> bool:
        """One that has finished after an answer did so on another branch."""
        return _asks(result) and (result.writes is None or not (resume and resume.answers))

    for result in results:
        if result.error:
            return "failed", f"failed {at}", f" It raised {_quoted(result.error)}.{then}"
        if waits(result):
            return "paused", f"paused {at}", f" It asked {_asked(facts, result) or 'nothing'}.{then}"
    # Unless a sibling held the step up, a stored result belongs to another branch, or to the update itself.
    stored = [turn.result for turns in step.turns.values() for turn in turns if turn.result]
    if results and any(waits(result) or result.writes is None for result in stored) and not step.stands_in_for(node):
        return "ran", f"ran {at}", then
    return "replaced", f"was due {at}", then


def _remarks(facts: StepFacts, results: Sequence[TaskRecord]) -> Iterator[str]:
    for result in [result for result in results if result.error][:1]:
        yield f" It raised {_quoted(result.error)}, and its error handler took over."
    for result in [result for result in results if _tries(result) > 1 and not result.error][:1]:
        yield f" It took {_tries(result)} attempts."
        if errors := [error for _, _, error, _ in result.log if error]:
            yield f" The last to fail raised {_quoted(errors[-1])}."
    for result in [result for result in results if _asks(result)][:1]:
        if asked := _asked(facts, result):
            yield f" It paused to ask {asked}, and ran again from its top when resumed."
    if facts.step.source == "open":
        yield " Its writes are not applied yet."


def _tries(result: TaskRecord) -> int:
    """Over all runs. An attempt that paused does not count, as the next only goes on with it."""
    return max(result.attempts, sum(asked is None for *_, asked in result.log))


def _quoted(written: str | None) -> str:
    return clipped(unescaped(written or ""), _VALUE)


def _asks(result: TaskRecord) -> bool:
    return result.interrupts is not None


def _asked(facts: StepFacts, result: TaskRecord) -> str:
    questions = facts.program.codec.decode(result.interrupts or b"", f"the interrupt of {result.name!r}")
    return series(_quoted(repr(question.value)) for question in questions)


def _stopped(facts: StepFacts, node: str) -> str:
    """What holds up a task that has not started."""
    step, program = facts.step, facts.program
    ending = step.before and standing_ending(step.before.stored.results)
    if ending and ending.kind != "breakpoint":
        return ending.text
    if failed := [name for name, turns in step.turns.items() if any(t.result and t.result.error for t in turns)]:
        return f"The step stopped when {series(failed)} failed"
    just_ran = [name for name, act in facts.acts.items() if act.step == step.number - 1]
    for side, chosen, names in (
        ("before", program.interrupt_before, [node, *step.turns]),
        ("after", program.interrupt_after, just_ran),
    ):
        for name in names:
            if name != START and (chosen == "*" or name in chosen):
                return f"The thread is at the breakpoint {side} {name}"
    if ending:
        return ending.text
    if step.before and step.before.record.format > 1:
        return "The run is still going, or was stopped from outside"
    return "The run is still going, or was stopped by a breakpoint, its recursion limit or from outside"


def _chooser(facts: StepFacts, source: str, router: str | None) -> str:
    if router is None:
        return named(source)
    several = source in facts.program.nodes and len(facts.program.nodes[source].routers) > 1
    return f"the router {router} on {named(source)}" if several else f"the router on {named(source)}"


def _when(act: Act) -> str:
    return f"at step {act.step}{' (through update_state)' if act.by_update else ''}"


def _by(writes: Sequence[Write]) -> str:
    return series(f"{named(write.name)} {_when(write.act)}" for write in writes)


def _wakers(facts: StepFacts, node: str, turns: Sequence[Turn], triggers: Sequence[Trigger]) -> Iterator[_Clause]:
    if node == START:
        yield _Clause("ran", "the run was given input")
        return
    for trigger in triggers:
        if trigger.fired:
            yield from _fired(facts, node, trigger)
    if count := sum(turn.sent for turn in turns):
        writes = facts.writes_to(TASKS)
        aimed = [write for write in writes if any(node in sent for _, _, sent in write.act.routes)]
        senders = aimed or [write for write in writes if not write.act.routes]
        origin = f" from {_by(senders)}" if senders else ""
        yield _Clause("ran", f"it got {counted(count, 'Send')}{origin}", [write.name for write in senders])
    if facts.step.before and not count and not any(trigger.fired for trigger in triggers):
        yield _Clause("ran", "it was woken in a way that this version of the graph does not have")


def _fired(facts: StepFacts, node: str, trigger: Trigger) -> Iterator[_Clause]:
    writes = facts.writes_to(trigger.channel)
    if not writes:
        yield _Clause("ran", f"{trigger.channel} has a version that it had not seen")
    elif trigger.channel != BRANCH + node:
        yield _Clause("ran", f"{trigger.channel} was written by {_by(writes)}", trigger.writers)
    else:
        for name, act in writes:
            routers = [router for router, nodes, _ in act.routes if node in nodes]
            if name in (INPUT, COMMAND):
                text = "the goto of a Command given as input named it"
            elif not routers:
                text = f"it follows {named(name)}, which ran {_when(act)}"
                if any(END in nodes for _, nodes, _ in act.routes):
                    text += " and chose END, but an edge is always taken"
            elif routers[0] is None:
                text = f"the goto of {named(name)} named it {_when(act)}"
            else:
                text = f"{_chooser(facts, name, routers[0])} chose it {_when(act)}"
            yield _Clause("ran", text, [name])
    if writes and facts.fillings[trigger.channel].released:
        yield _Clause("ran", "it was held back until nothing else was left to run")


def _obstacles(facts: StepFacts, node: str, triggers: Sequence[Trigger]) -> Iterator[_Clause]:
    if node == START:
        yield _Clause("idle", "it runs once, on new input")
        return
    links: dict[str, list[Link]] = {}
    for link in facts.wiring.into[node]:
        links.setdefault(link.channel, []).append(link)
    found = [
        clause for trigger in triggers for clause in _obstacle(facts, node, trigger, links.pop(trigger.channel, []))
    ]
    found += [clause for rest in links.values() for clause in _unwritten(facts, node, rest)]
    if node in facts.wiring.orphans and not any(clause.kind in ("waiting", "held") for clause in found):
        # Only a goto or a Send that no annotation declares can lead here.
        found += [
            _chosen(facts, source, None, act)
            for source, act in facts.gotos.items()
            if source != node and _is_news(facts, node, act)
        ]
    if found:
        yield from found
    elif node in facts.acts:
        yield _Clause("idle", "nothing has woken it since")
    elif facts.wiring.by_hand:
        yield _Clause("unreachable", f"nothing wrote to {series(t.channel for t in triggers) or 'a trigger'}")
    else:
        yield _Clause("unreachable", "no edge or router leads to it, and no goto or Send named it")


def _obstacle(facts: StepFacts, node: str, trigger: Trigger, links: Sequence[Link]) -> Iterator[_Clause]:
    channel, filling = trigger.channel, facts.fillings.get(trigger.channel)
    lacking = trigger.waiting_for
    if not lacking and not (filling and filling.open) and node not in facts.acts:
        lacking = tuple(link.source for link in links if link.kind == "join")
    if trigger.fired and facts.step.source == "fork":
        yield _Clause("held", "this step only forked the thread, and it stays due")
    elif trigger.fired:
        yield _Clause("unreachable", f"{channel} would wake it now, but the graph that ran this step did not plan it")
    elif lacking and not trigger.available:
        yield _Clause("waiting", f"{channel} is waiting for {series(lacking)}", lacking)
    elif filling and filling.open:
        reads_on = trigger.description.startswith(("is ", "has ", "holds "))
        state = trigger.description if reads_on else f"is not available ({trigger.description})"
        others = list(facts.step.turns) if channel in facts.program.topology.finishing else []
        yield _Clause("held", f"{channel} was written by {_by(filling.writes)}, but {state}", others)
    else:
        yield from _unwritten(facts, node, links)


def _is_news(facts: StepFacts, node: str, act: Act) -> bool:
    """Whether a source's turn came too late to have been the cause of the node's own last one."""
    return node not in facts.acts or act.step >= facts.acts[node].step


def _unwritten(facts: StepFacts, node: str, links: Sequence[Link]) -> Iterator[_Clause]:
    """Why none of these links woke the node."""
    waited: dict[Kind, dict[str, None]] = {"upstream": {}, "idle": {}}
    for link in links:
        source, act = link.source, facts.acts.get(link.source)
        if source in facts.ran_unstored and (act is None or act.step < facts.ran_unstored[source].start):
            text = f"{named(source)} ran in {steps_named([facts.ran_unstored[source]])}, and what it did is not stored"
            yield _Clause("not_stored", text)
        elif source == START and facts.wiring.by_hand:
            wrote = any(write.name == INPUT for write in facts.writes_to(link.channel))
            yield _Clause("idle" if wrote else "not_chosen", f"no new input was written to {link.channel}")
        elif act is None or not _is_news(facts, node, act):
            waited["upstream" if node not in facts.acts else "idle"][source] = None
        elif act.handled and link.kind != "goto":
            yield _Clause("not_chosen", f"the error handler of {source} took its place {_when(act)}")
        elif link.kind in ("router", "goto"):
            yield _chosen(facts, source, link.router, act)
        elif link.kind == "write":
            yield _Clause("not_chosen", f"{source} did not write to {link.channel} {_when(act)}")
        else:
            yield _Clause("not_chosen", f"what {named(source)} wrote {_when(act)} did not reach it")
    if sources := [source for source in waited["upstream"] if source != node]:
        yield _Clause("upstream", f"it comes after {series(sources, 'or')}", sources)
    if sources := list(waited["idle"]):
        yield _Clause("idle", f"{series(sources)} did not run since", sources)


def _chosen(facts: StepFacts, source: str, router: str | None, act: Act) -> _Clause:
    routes = [route for route in act.routes if route[0] == router]
    picks = [*dict.fromkeys(name for _, nodes, _ in routes for name in nodes)]
    picks += dict.fromkeys(f"a Send to {name}" for _, _, sent in routes for name in sent)
    who = _chooser(facts, source, router)
    if router is None and not picks:
        return _Clause("not_chosen", f"{who} gave no goto {_when(act)}")
    if not routes:
        return _Clause("not_chosen", f"{who} was not asked {_when(act)}")
    chose = f"the goto of {who} named" if router is None else f"{who} chose"
    return _Clause("not_chosen", f"{chose} {series(picks) or 'nothing'} {_when(act)}")
