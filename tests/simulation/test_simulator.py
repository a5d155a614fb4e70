"""The simulator finds no fault in the engine, and does find each of these when it is put back."""

import pytest

from simulation.programs import Violation
from simulation.simulate import simulate
from stepgraph._run.scope import Scope
from stepgraph._run.tasks.strands import Strands
from stepgraph._threads import updating


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_no_fault_is_found(first):
    for seed in range(first, first + 10):
        simulate(seed)


def test_a_seed_replays_the_same_events():
    def events():
        said = []
        simulate(116, lambda *words: said.append(words[-1]))  # the other words hold ids, which are random
        return said

    assert events() == events()


def a_retry_keeps_the_identity_of_the_failed_attempt(monkeypatch):
    monkeypatch.setattr("stepgraph._run.persist.history.new_identity", lambda: "")


def coroutines_are_named_by_their_first_request(monkeypatch):
    monkeypatch.setattr(Strands, "_marks_of", lambda self, task: None)
    monkeypatch.setattr(Strands, "_by_arguments", lambda self, name, arguments: [])


def a_timed_out_attempt_goes_on(monkeypatch):
    monkeypatch.setattr(Scope, "stopped", False)
    monkeypatch.setattr(Scope, "may_write", True)


def an_update_keeps_a_persistent_subgraphs_unfinished_call(monkeypatch):
    apply = updating._apply

    def faulty(run, recorder, where, updates):
        for record in where.stored.results.tasks.values():
            recorder.remember(record.memory)
        return apply(run, recorder, where, updates)

    monkeypatch.setattr(updating, "_apply", faulty)


def a_lease_is_not_checked_before_a_task(monkeypatch):
    monkeypatch.setattr("stepgraph._run.execution.policies._confirm_lease", lambda attempt: ())


def a_default_can_be_replaced(monkeypatch):
    monkeypatch.setattr("stepgraph._run.persist.answers.Answers.make_final", lambda self, ids: None)


def a_finished_run_keeps_its_lease(monkeypatch):
    monkeypatch.setattr("stepgraph._storage.standing.OpenStep.mark", "L")
    monkeypatch.setattr("stepgraph._run.persist.lease.Lease.release", lambda self, began: ())


FAULTS = {
    a_retry_keeps_the_identity_of_the_failed_attempt: 5,
    coroutines_are_named_by_their_first_request: 24,
    a_timed_out_attempt_goes_on: 0,
    an_update_keeps_a_persistent_subgraphs_unfinished_call: 10,
    a_lease_is_not_checked_before_a_task: 3,
    a_default_can_be_replaced: 163,
    a_finished_run_keeps_its_lease: 3,
}
"""With a seed that finds each. After a change to the simulator, the search from there takes longer."""


@pytest.mark.parametrize("put_back", FAULTS)
def test_a_fault_that_is_put_back_is_found(put_back, monkeypatch):
    put_back(monkeypatch)
    with pytest.raises(Violation):
        for seed in range(FAULTS[put_back], FAULTS[put_back] + 1500):
            simulate(seed)
    monkeypatch.undo()
    simulate(seed)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(3050, id="a crash in a replay inside a subgraph leaves no old question open"),
        pytest.param(935, id="a run that is taken over says so, whatever its cancelled tasks raise"),
        pytest.param(191, id="a worker sees an answer that a run stores after its lease has lapsed"),
        pytest.param(6787, id="a worker gives no default to a question that a lapsed run has just answered"),
        pytest.param(4472, id="subgraph calls keep their places whenever a node's first asyncio task is made"),
        pytest.param(582, id="a step to which a Command has added a task can be cut short"),
    ],
)
def test_a_seed_that_found_a_fault(seed):
    """``simulate`` raises if one of its checks fails."""
    simulate(seed)
