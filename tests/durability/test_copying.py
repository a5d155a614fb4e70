"""A copy is whole, though a run writes to its source meanwhile or an earlier copy was cut short."""

import itertools

import pytest

from durability.large import Programs, everything, go_on
from durability.support import thread
from durability.test_items import Scene
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import ThreadConflictError

COPY = thread("copy")


class Recording(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.writes = []

    def write(self, *args):
        super().write(*args)
        self.writes.append(args)


class Replaying(InMemorySaver):
    """Has made a run's first ``done`` writes, and makes ``at_once`` more before each of the given reads."""

    def __init__(self, writes, done, at_once, moments):
        super().__init__()
        self._left, self._at_once, self._moments, self.reads = iter(writes), at_once, moments, 0
        self._make(done)

    def _make(self, count):
        for args in itertools.islice(self._left, count):
            self.write(*args)

    def read(self, thread, *args):
        if thread == "t":
            if self.reads in self._moments:
                self._make(self._at_once)
            self.reads += 1
        return super().read(thread, *args)


def first_turn(name):
    (scene := Scene(name, saver=Recording())).turn(1)
    return scene, scene.saver.writes[:]


@pytest.mark.parametrize("name", Programs.NAMES)
def test_a_copy_goes_on_as_its_source_does(name):
    source, writes = first_turn(name)
    expected, checked = (source.state()[0], source.turn(2)), set()
    for done, at_once in itertools.product(range(1, len(writes)), (2, 3)):
        for moment in range(4):
            saver = Replaying(writes, done, at_once, [moment])
            saver.copy_thread("t", "copy")
            keys = tuple((ns, key) for _, ns in saver.logs("copy") for key, _ in saver.read("copy", ns, "", "~", None))
            if keys not in checked:
                checked.add(keys)
                scene = Scene(name, saver=saver)
                assert (go_on(scene.graph, COPY), scene.turn(2, COPY)) == expected


def test_copying_gives_way_to_a_run_that_keeps_writing():
    _, writes = first_turn("nested")
    saver = Replaying(writes, 1, 1, range(1000))
    with pytest.raises(ThreadConflictError, match="'t' changed while it was being copied"):
        saver.copy_thread("t", "copy")
    assert not saver.logs("copy")


class Interrupted(InMemorySaver):
    """Fails the first write that would complete the copy."""

    failed = False

    def write(self, thread, ns, records, expect, head, others=None):
        if (thread, ns, self.failed) == ("copy", "", False):
            self.failed = True
            raise OSError("the disk is full")
        super().write(thread, ns, records, expect, head, others)


class InterruptedWithFiveMethods(Interrupted):
    def write(self, thread, ns, records, expect, head):
        super().write(thread, ns, records, expect, head)


def cut_short(saver):
    (scene := Scene("remembering_inside", saver=saver)).turn(1)
    scene.turn(2)
    with pytest.raises(OSError, match="full"):
        saver.copy_thread("t", "copy")
    return scene


def test_a_copy_that_is_cut_short_leaves_nothing():
    saver = cut_short(Interrupted()).saver
    assert (saver.head("copy"), saver.logs("copy")) == (None, [])


@pytest.mark.parametrize("source", ["t", "other"])
def test_what_an_earlier_copy_has_left_is_no_part_of_the_next(source):
    scene = cut_short(saver := InterruptedWithFiveMethods())
    assert saver.logs("copy")
    scene.turn("other", thread("other"))
    saver.prune(["t"])
    saver.copy_thread(source, "copy")
    assert everything(saver, "copy") == everything(saver, source)
    assert scene.turn(3, COPY) == scene.turn(3, thread(source))


def test_an_id_in_use_is_refused_before_the_source_is_read():
    _, writes = first_turn("plain")
    saver = Replaying(writes, len(writes), 0, [])
    with pytest.raises(ValueError, match="'t' already exists"):
        saver.copy_thread("t", "t")
    assert saver.reads == 0
