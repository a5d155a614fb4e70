"""Pruning does no harm to a run that is in progress, even one without a lease."""

import itertools
from contextlib import suppress
from queue import Queue
from threading import Event, RLock, Semaphore, Thread, current_thread

import pytest

from durability.large import everything, labels, line, page
from durability.support import T
from durability.test_items import Programs, Scene
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import StepgraphWarning, ThreadConflictError
from stepgraph.graph import START
from stepgraph.types import Command, Send, interrupt

DRAFT = [page(n) for n in "abcd"]


class Meddling(InMemorySaver):
    """Calls ``meddle`` just before each of its reads or writes, other than those that ``meddle`` makes."""

    def __init__(self, before, meddle):
        super().__init__()
        self.before, self._meddle, self._turn, self._inside = before, meddle, RLock(), False

    def _call(self, method, args):
        with self._turn:
            if method == self.before and not self._inside:
                self._inside = True
                try:
                    self._meddle(self)
                finally:
                    self._inside = False
            return getattr(InMemorySaver, method)(self, *args)

    def read(self, *args):
        return self._call("read", args)

    def write(self, *args):
        return self._call("write", args)


def prunes(saver):
    saver.prune(["t"])


@pytest.mark.parametrize("way", ["each step", "at exit", "each third step"])
@pytest.mark.parametrize("name", Programs.NAMES)
def test_pruning_before_every_write_changes_no_result(name, way):
    scene, calm = Scene(name, way, saver=Meddling("write", prunes)), Scene(name, way, 0)
    for turn in range(2):
        assert scene.turn(turn) == calm.turn(turn)
        assert scene.state() == calm.state()
        assert len(everything(scene.saver, "t")) <= len(everything(calm.saver, "t"))


def test_a_run_comes_back_to_items_that_only_pruned_checkpoints_had():
    saver = InMemorySaver()

    def bring_back(state):
        saver.prune(["t"])
        return {"draft": DRAFT}

    graph = line(drop=lambda state: {"draft": []}, bring_back=bring_back).compile(saver)
    graph.invoke({"draft": DRAFT}, T)
    assert [labels(one.values["draft"]) for one in graph.get_state_history(T)] == [list("abcd"), []]


def test_items_go_once_the_run_is_over():
    saver = InMemorySaver()
    graph = line(drop=lambda state: {"draft": []}, prune=lambda state: prunes(saver)).compile(saver)
    graph.invoke({"draft": DRAFT}, T)
    assert saver.read("t", "", "i/", "i0", None)
    prunes(saver)
    assert not saver.read("t", "", "i/", "i0", None)


def test_pruning_while_a_run_reads_its_checkpoint():
    for moment in range(1, 6):
        reads = itertools.count(1)
        saver = Meddling(None, lambda saver: next(reads) == moment and prunes(saver))  # noqa: B023
        Scene("nested", saver=saver).turn(1)
        saver.copy_thread("t", "copy"), saver.delete_thread("t"), saver.copy_thread("copy", "t")  # no cached state
        saver.before, calm = "read", Scene("nested", size=0)
        calm.turn(1)
        assert Scene("nested", saver=saver).turn(2) == calm.turn(2)


def test_another_run_still_fences_it_out_though_pruning_came_after():
    saver, intruders = InMemorySaver(), [{"log": ["intruder"]}]

    def node(state):
        if intruders:
            graph.update_state(T, intruders.pop(), as_node="a")
            prunes(saver)

    graph = line(a=lambda state: None, node=node).compile(saver)
    with pytest.raises(ThreadConflictError):
        graph.invoke({"log": []}, T)
    assert graph.get_state(T).values["log"] == ["intruder"]


@pytest.mark.parametrize("needs", ["an old checkpoint", "the parent"])
def test_a_run_that_needs_what_was_just_pruned_stops_before_it_writes(needs):
    saver = Meddling(None, prunes)
    graph = line(a=lambda state: {"log": ["a"]}, ask=lambda state: {"log": [interrupt("?")]}).compile(saver)
    graph.invoke({"log": []}, T)
    old = list(graph.get_state_history(T))[1].config
    saver.before = "write"
    with pytest.raises(ThreadConflictError):
        graph.invoke(Command(update={"log": ["edit"]}), T) if needs == "the parent" else graph.invoke(None, old)
    assert [one.values["log"] for one in graph.get_state_history(T)] == [["a"]]
    assert graph.invoke(Command(resume="yes", update={"log": ["edit"]}), T)["log"] == ["a", "edit", "yes"]


def test_pruning_gives_way_to_a_run_that_keeps_writing():
    saver = Meddling(None, lambda saver: graph.invoke({"log": []}, T))
    graph = line(a=lambda state: {"log": [len(state["log"])]}).compile(saver)
    graph.invoke({"log": []}, T)
    saver.before = "write"
    with pytest.warns(StepgraphWarning, match="'t' was not pruned, as a run keeps writing"):
        prunes(saver)
    assert graph.get_state(T).values["log"] == [0, 1, 2, 3]


class Paced(InMemorySaver):
    """Lets a pruner take the thread, and holds its later writes back until the ``moment``-th read of another caller."""

    pruner = None

    def prune_until(self, moment):
        self._taken, self._go_on, self._reads_left = Event(), Event(), moment
        self.pruner = Thread(target=prunes, args=(self,))
        self.pruner.start()
        assert self._taken.wait(30)

    def let_it_end(self):
        self._go_on.set()
        self.pruner.join()

    def read(self, *args):
        if self.pruner not in (None, current_thread()):
            self._reads_left -= 1
            if not self._reads_left:
                self.let_it_end()
        return super().read(*args)

    def write(self, thread, ns, records, expect, head, others=None):
        is_pruner = current_thread() is self.pruner
        assert not (is_pruner and self._taken.is_set()) or self._go_on.wait(30)
        super().write(thread, ns, records, expect, head, others)
        if is_pruner:
            self._taken.set()


class PacedWithFiveMethods(Paced):
    def write(self, thread, ns, records, expect, head):
        super().write(thread, ns, records, expect, head)


@pytest.mark.parametrize("kind", [Paced, PacedWithFiveMethods])
@pytest.mark.parametrize("call", ["invoke", "get_state", "get_tuple", "history", "fork"])
def test_a_call_that_begins_in_the_middle_of_pruning_finds_no_damage(call, kind):
    inner = line(i=lambda state: {"log": [page(str(len(state["log"])))]}).compile()
    for moment in range(1, 8):
        saver = kind()
        graph = line(inner=inner).compile(saver)
        log = [graph.invoke({"log": []}, T)["log"] for _ in range(3)][-1]
        old = list(graph.get_state_history(T))[3].config
        saver.copy_thread("t", "copy"), saver.delete_thread("t"), saver.copy_thread("copy", "t")  # no cached state
        saver.prune_until(moment)
        try:
            if call == "invoke":
                assert graph.invoke({"log": []}, T)["log"] == [*log, page("3")]
            elif call == "get_state":
                assert graph.get_state(T).values["log"] == log
            elif call == "get_tuple":
                assert saver.get_tuple(T).checkpoint["channel_values"]["log"] == log
            else:
                with suppress(ThreadConflictError, ValueError):  # what they need may be gone, or go meanwhile
                    list(graph.get_state_history(T)) if call == "history" else graph.update_state(old, {"draft": [1]})
        finally:
            saver.let_it_end()
        newest, *_ = graph.get_state_history(T)  # all of it can be read
        assert newest.values["log"][0] == log[0]


class InLockstep(InMemorySaver):
    """Has five methods. A pruner takes the thread, and then writes once before each of one kind of call."""

    pruner = None

    def prune_in_lockstep(self, before):
        self._before, self._turns, self._done = before, Semaphore(1), Queue()
        self.pruner = Thread(target=self._prune)
        self.pruner.start()
        self._done.get(timeout=30)

    def _prune(self):
        try:
            prunes(self)
        finally:
            self._before = None
            self._done.put(None)

    def let_it_end(self):
        self._before = None
        self._turns.release(10_000)
        self.pruner.join()

    def let_it_write(self):
        self._turns.release()
        self._done.get(timeout=30)

    def _give_way(self, method):
        if self.pruner not in (None, current_thread()) and method == self._before:
            self.let_it_write()

    def read(self, thread, ns, start, stop, limit):
        self._give_way("read of a subgraph's results" if ns and start.startswith("t/") and limit is None else "read")
        return super().read(thread, ns, start, stop, limit)

    def write(self, thread, ns, records, expect, head):
        self._give_way("write")
        if current_thread() is not self.pruner:
            super().write(thread, ns, records, expect, head)
            self._before = None
            return
        assert self._turns.acquire(timeout=30)
        super().write(thread, ns, records, expect, head)
        self._done.put(None)


def paused_fan_out(saver, width):
    inner = line(a=lambda state: None, ask=lambda state: {"log": [interrupt("?")]}).compile()
    builder = line().add_node("inner", inner)
    graph = builder.add_conditional_edges(START, lambda state: [Send("inner", {})] * width).compile(saver)
    return graph, dict.fromkeys((one.id for one in graph.invoke({"log": []}, T)["__interrupt__"]), "yes")


def test_a_run_outlasts_a_pruner_that_overtakes_it_again_and_again():
    graph, answers = paused_fan_out(saver := InLockstep(), 40)
    saver.prune_in_lockstep("write")
    try:
        assert graph.invoke(Command(resume=answers), T) == {"log": ["yes"]}
    finally:
        saver.let_it_end()


def test_listing_subgraphs_as_they_are_dropped_finds_no_damage():
    graph, answers = paused_fan_out(saver := InLockstep(), 12)
    graph.invoke(Command(resume=answers), T)
    saver.prune_in_lockstep("read of a subgraph's results")
    saver.let_it_write()  # the root's checkpoints go, and the subgraphs' are next
    try:
        with pytest.raises(ThreadConflictError, match="changed or pruned"):
            list(saver.list(T))
    finally:
        saver.let_it_end()
    assert len(list(saver.list(T))) == 1


def test_a_question_of_a_subgraph_can_be_answered_anew_at_a_checkpoint_that_pruning_kept():
    inner = line(ask=lambda state: {"log": [interrupt("?")]}, a=lambda state: None, b=lambda state: None).compile()
    graph = line(inner=inner).compile(saver := InMemorySaver())
    graph.invoke({"log": []}, T)
    graph.invoke(Command(resume="first"), T)
    saver.prune(["t"], keep=2)
    _, asked = graph.get_state_history(T)
    assert graph.invoke(Command(resume="second"), asked.config)["log"] == ["second"]
