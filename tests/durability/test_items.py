"""Large values are stored as items that many records share. No upkeep, fork or failure loses one that is needed."""

import itertools
import random
from copy import deepcopy
from threading import Event

import pytest

from durability import large
from durability.large import SIZE, everything, finish, go_on, line, page, shown
from durability.support import T, thread
from durability.test_failing_store import Failing, Outage
from run.support import Elsewhere
from stepgraph._storage.formats.frames import unframe_pack
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import StorageError
from stepgraph.graph import END, START
from stepgraph.types import RetryPolicy, interrupt


class Programs(large.Programs):
    """With those that format 1's golden threads lack."""

    NAMES = (*large.Programs.NAMES, "reviewed")

    def reviewed(self):
        def review(state):
            answers = [interrupt({"log": state["log"], "draft": state["draft"][n:]}) for n in range(2)]
            return {"log": [self.page(f"{answers} {len(state['log'])}")]}

        return line(a=self._says("a"), inner=line(i=self._says("i"), review=review).compile(), b=self._says("b"))


WAYS = {
    "each step": ({}, {}),
    "at exit": ({}, {"durability": "exit"}),
    "each third step": ({"checkpoint_every": 3}, {}),
    "remote": ({"executor": Elsewhere()}, {}),
}
each_program = pytest.mark.parametrize("name", Programs.NAMES)
each_way = pytest.mark.parametrize("way", WAYS)


class Scene:
    def __init__(self, name, way="each step", size=SIZE, saver=None):
        self.programs, self.saver = Programs(size), saver or InMemorySaver()
        compiling, self.options = WAYS[way]
        self.graph = getattr(self.programs, name)().compile(self.saver, **compiling)

    def turn(self, name, config=T):
        return finish(self.graph, self.programs.turn(name), config, **self.options)

    def begin(self, name):
        self.graph.invoke(self.programs.turn(name), T, **self.options)

    def go_on(self, config=T):
        return go_on(self.graph, config, **self.options)

    def state(self, config=T):
        return shown(self.graph.get_state(config, subgraphs=True))

    def packs(self):
        logs = self.saver.logs("t")
        return [(ns, *row) for _, ns in logs for row in self.saver.read("t", ns, "i/", "i0", None)]

    def put(self, ns, key, data):
        self.saver.write("t", ns, {key: data}, self.saver.head("t"), self.saver.head("t"))


def test_these_programs_have_items():
    for name in Programs.NAMES:
        (scene := Scene(name)).turn(1)
        assert scene.packs()


@each_program
@pytest.mark.parametrize(("way", "keep"), [*((way, 1) for way in WAYS), ("each step", 3)])
def test_what_pruning_keeps_reads_the_same_and_goes_on_the_same(name, way, keep):
    scene, small = Scene(name, way), Scene(name, way, 0)
    for turn in range(3):
        scene.begin(turn), small.begin(turn)
        for _ in ("perhaps paused", "finished"):
            before = everything(scene.saver, "t")
            scene.saver.prune(["t"], keep=keep)
            after = everything(scene.saver, "t")
            assert {key: before[key][0] for key in after} == {key: after[key][0] for key in after}
            assert all(after[key] == before[key] for key in after if not key[0])
            assert scene.state() == small.state()
            assert scene.go_on() == small.go_on()


@each_way
@each_program
def test_a_copy_outlives_its_source(name, way):
    scene, small = Scene(name, way), Scene(name, way, 0)
    for one in (scene, small):
        one.turn(1), one.begin(2)
    before = everything(scene.saver, "t")
    scene.saver.copy_thread("t", "copy")
    scene.saver.delete_thread("t")
    assert not scene.saver.logs("t")
    assert everything(scene.saver, "copy") == before
    assert scene.go_on(thread("copy")) == small.go_on()
    assert scene.turn(3, thread("copy")) == small.turn(3)
    assert scene.turn("anew") == Scene(name, way, 0).turn("anew")


def branches(scene, edit):
    """Go on from each checkpoint of each namespace in turn. No value that was stored before may change."""
    scene.turn(1), scene.turn(2)
    before, results = everything(scene.saver, "t"), []
    points = sorted((one.config for one in scene.saver.list(T)), key=lambda at: at["configurable"]["checkpoint_id"])
    for number, point in list(enumerate(points))[1::3]:
        if edit and (step := scene.graph.get_state(point)).next != ("__start__",) and "work" not in step.next:
            edited = [scene.programs.page(f"edit {number} {n}") for n in range(4)]
            point = scene.graph.update_state(point, {"draft": edited}, as_node="__start__")
        results.append(finish(scene.graph, None, point, **scene.options))
    after = everything(scene.saver, "t")
    assert all(after[key][0] == before[key][0] for key in before)
    scene.saver.prune(["t"], keep=2)
    assert all(values == after[key][0] for key, (values, _) in everything(scene.saver, "t").items())
    return results, scene.turn(3)


@pytest.mark.parametrize(("way", "edit"), [("each step", True), ("at exit", True), ("remote", False)])
@pytest.mark.parametrize("name", [name for name in Programs.NAMES if name != "retried"])
def test_branches_never_take_each_others_items(name, way, edit):
    assert branches(Scene(name, way), edit) == branches(Scene(name, way, 0), edit)


@each_program
@pytest.mark.parametrize("ways", [("each step", "remote"), ("remote", "each step"), ("at exit", "remote")])
def test_a_thread_goes_on_in_another_way_than_it_began(name, ways):
    first, small = Scene(name, ways[0]), Scene(name, size=0)
    second = Scene(name, ways[1], saver=first.saver)
    for turn in range(2):
        first.begin(turn), small.begin(turn)
        assert second.go_on() == small.go_on()
        assert second.turn(f"{turn}b") == small.turn(f"{turn}b")
        first.saver.prune(["t"])


def test_pruning_drops_the_items_that_nothing_refers_to():
    noise = [random.Random(n).randbytes(5000) for n in range(20)]
    scene, inner = Scene("plain"), line(more=lambda state: {"draft": state["draft"] + noise[10:]}).compile()
    graph = line(inner=inner, trim=lambda state: {"draft": state["draft"][3::10]}).compile(scene.saver)
    graph.invoke({"draft": noise[:10]}, T)
    assert sum(len(data) for _, _, data in scene.packs()) > 20 * 5000
    scene.saver.prune(["t"])
    assert sum(len(data) for _, _, data in scene.packs()) < 3 * 5000
    assert graph.get_state(T).values["draft"] == noise[3::10]
    graph.update_state(T, {"draft": []})
    scene.saver.prune(["t"])
    assert not scene.packs()
    graph.update_state(T, {"draft": noise})
    assert graph.get_state(T).values["draft"] == noise


@each_program
def test_pruning_that_is_cut_short_leaves_a_sound_thread(name):
    scene, small = Scene(name), Scene(name, size=0)
    for one in (scene, small):
        one.turn(1), one.begin(2)
    before, expected = everything(scene.saver, "t"), (small.go_on(), small.turn(3))
    for writes in itertools.count():
        scene.saver.copy_thread("t", copy := f"copy {writes}")
        try:
            Dying(scene.saver, writes).prune([copy])
            break
        except Outage:
            assert all(values == before[key][0] for key, (values, _) in everything(scene.saver, copy).items())
            assert (scene.go_on(thread(copy)), scene.turn(3, thread(copy))) == expected
    assert writes > 1


class Dying(Failing):
    """Fails every write but the first few."""

    def __init__(self, inner, writes):
        super().__init__(inner, float("inf"))
        self._left = writes

    def write(self, *args):
        self._left -= 1
        if self._left < 0:
            raise Outage("write")
        return super().write(*args)


@pytest.mark.parametrize("way", ["each step", "at exit", "each third step"])
@pytest.mark.parametrize("name", ["remembering", "remembering_inside", "paused", "sends", "calls", "reviewed"])
def test_no_record_is_stored_before_its_items(name, way):
    scene = Scene(name, way)
    scene.turn(1)
    for writes in itertools.count():
        scene.saver.copy_thread("t", copy := f"copy {writes}")
        try:
            Scene(name, way, saver=Dying(scene.saver, writes)).turn(2, thread(copy))
            break
        except Outage:
            before = everything(scene.saver, copy)
            scene.turn(3, thread(copy))
            after = everything(scene.saver, copy)
            assert all(after[key][0] == before[key][0] for key in before)
    assert writes


@pytest.mark.parametrize("name", ["remembering_inside", "sends", "calls"])
@pytest.mark.parametrize("damage", [lambda data: None, lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_each_pack_missing_or_damaged_in_turn(name, damage):
    scene = Scene(name)
    scene.turn(1), scene.begin(2)
    whole = everything(scene.saver, "t")
    for ns, key, data in scene.packs():
        scene.put(ns, key, damage(data))
        if damage(data) is None and not unframe_pack(ns, key, data)[1]:  # it only marked the end of a lane
            assert everything(scene.saver, "t") == whole
        else:
            with pytest.raises(StorageError, match=r"Checkpoint '.*' of thread 't'"):
                everything(scene.saver, "t")
        scene.put(ns, key, data)


def test_an_attempt_that_outlives_its_timeout_adds_no_items():
    stuck, release, ended = [True], Event(), Event()

    def speak(state):
        if state["draft"] == ["slow"]:
            release.wait(10)
        return {"log": [page(f"{state['draft'][0]} {n}") for n in range(4)]}

    inner = line(speak=speak).compile(checkpointer=True)

    def node(state):
        if stuck and stuck.pop():
            try:
                return inner.invoke({"log": [page("dead")], "draft": ["slow"]})
            finally:
                ended.set()
        result = inner.invoke({"log": state["log"], "draft": ["quick"]})
        release.set()
        ended.wait(10)
        return result

    builder = line().add_node("node", node, timeout=0.5, retry_policy=RetryPolicy(0, jitter=False))
    graph = builder.set_entry_point("node").compile(saver := InMemorySaver())
    for _ in range(2):
        assert finish(graph, {"log": [page("user")]}, T)["log"] == ["user", *(f"quick {n}" for n in range(4))]
        assert "slow 0" not in repr(everything(saver, "t"))
        saver.prune(["t"])


def test_pruning_drops_a_record_whose_key_is_damaged():
    (scene := Scene("plain")).turn(1)
    before = scene.state()
    scene.put("", "stray", b"bytes")
    scene.saver.prune(["t"])
    assert scene.state() == before
    assert not scene.saver.read("t", "", "s", "t", None)


@pytest.mark.parametrize("seed", range(10))
def test_any_splice_of_a_list_is_stored_as_it_was_made(seed):
    chance, drafts = random.Random(seed), []

    def splice(state):
        draft = state["draft"]
        start, stop = sorted(chance.choices([0, len(draft), *chance.choices(range(len(draft) + 1), k=2)], k=2))
        fresh = [page(f"{len(drafts)}.{n}", chance.choice([80, 80, 20_000])) for n in range(chance.choice([0, 1, 40]))]
        moved = chance.sample(draft, min(len(draft), chance.choice([0, 0, 3])))
        drafts.append([*draft[:start], *fresh, *moved, *draft[stop:]])
        return {"draft": drafts[-1]}

    inner = line(splice=splice).compile()
    graph = line(here=splice, inside=inner, again=splice).compile(InMemorySaver())
    for given in [{"draft": [page(str(n), 80) for n in range(100)]}, *[{}] * 5]:
        graph.invoke(given, T)
    steps = [step for step in graph.get_state_history(T) if step.next and step.next != ("__start__",)][::-1]
    assert [step.tasks[0].result["draft"] for step in steps] == drafts
    assert [step.values["draft"] for step in steps[1:]] == drafts[:-1]


@pytest.mark.parametrize("beside", [{}, {"log": [page("other", 80)]}, {"log": []}])
def test_an_input_is_stored_as_it_was_given_though_a_router_edits_it(beside):
    def edit(state):
        state["draft"][0]["marks"].append("edited")
        return END

    given = {"draft": [{"text": page("note", 400), "marks": []}], **beside}
    builder = line(node=dict).add_conditional_edges(START, edit)
    (graph := builder.compile(InMemorySaver())).invoke(deepcopy(given), T)
    *_, after, first = graph.get_state_history(T)
    assert graph.checkpointer.get(first.config)["channel_values"]["__start__"] == given
    assert after.values["draft"][0]["marks"] == ["edited"]
