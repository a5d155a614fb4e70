"""Observers with one fault each, which the kit must find."""

import json
from functools import partial
from threading import Semaphore

from stepgraph.testing import ObserverConformance
from testing.rejection import laws, laws_proved, rejects

observer = partial(rejects, ObserverConformance)


class Counts:
    def __init__(self):
        self.ended = []

    def stepgraph_task_end(self, task):
        self.ended.append(task.name)


class TestTheSoundObserverPasses(ObserverConformance):
    def make(self):
        return Counts()


class Misspelt(Counts):
    def stepgraph_task_started(self):
        pass


class Async:
    async def stepgraph_run_end(self):
        pass


class ExpectsWrites:
    def stepgraph_task_end(self, writes):
        self.first = writes[0]


class ExpectsAMessage:
    def stepgraph_task_retry(self, error):
        self.message = error.args[0]


class WritesJson:
    def stepgraph_run_start(self, run):
        json.dumps(run.input)


class ExpectsAThread:
    def stepgraph_run_start(self, run):
        self.label = "thread " + run.thread_id


class RedactsInPlace:
    def stepgraph_channel_change(self, change):
        if isinstance(change.value, dict) and "password" in change.value:
            change.value["password"] = "***"


class KeysByName:
    def __init__(self):
        self.open = {}

    def stepgraph_task_start(self, task):
        self.open[task.name] = True

    def stepgraph_task_end(self, task):
        del self.open[task.name]


class TakesTurns:
    def __init__(self):
        self.turn = Semaphore()

    def stepgraph_run_start(self):
        self.turn.acquire()

    def stepgraph_run_end(self):
        self.turn.release()


class KeepsRuns(Counts):
    def stepgraph_run_end(self, run):
        self.ended.append(run)


TestNoSuchHook = observer("its_methods_are_hooks", Misspelt, "Did you mean")
TestNeverAwaited = observer("its_methods_are_hooks", Async, "plain method")
TestNoWrites = observer("no_event_makes_it_raise", ExpectsWrites, "stepgraph_task_end.*IndexError")
TestRetry = observer("no_event_makes_it_raise", ExpectsAMessage, "a graph that retries")
TestNotJson = observer("it_takes_any_value", WritesJson, "not JSON serializable")
TestNoThread = observer("it_takes_any_value", ExpectsAThread, "NoneType")
TestEditsTheState = observer("it_changes_nothing", RedactsInPlace, r"\*\*\*")
TestMixesTasks = observer("runs_and_tasks_may_overlap", KeysByName, "KeyError")
TestBlocks = observer("runs_and_tasks_may_overlap", TakesTurns, "wait for each other", patience=3)
TestLeaks = observer("it_lets_ended_runs_go", KeepsRuns, "still in memory")


def test_every_law_has_a_broken_plugin():
    assert laws_proved(globals(), ObserverConformance) == laws(ObserverConformance)
