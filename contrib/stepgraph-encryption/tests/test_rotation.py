"""Changing keys, and re-encrypting beside running threads."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from programs import NEW, OLD, THREAD, FiveMethods, asking, both_ways, overwrite, stored, thread
from stepgraph_encryption import DecryptionError, EncryptedSaver

import stepgraph
from stepgraph.errors import ThreadConflictError
from stepgraph.types import Command

PLACE = ("t", "", "k")
CALLS = range(9)
"""More than it takes to re-encrypt one record."""


def rotating(saver):
    return EncryptedSaver(saver, keys=[NEW, OLD])


def interrupted(plain, at, action):
    """A saver that does ``action`` ahead of its call number ``at``."""
    calls = count()
    return rotating(FiveMethods(plain, lambda method: next(calls) == at and action()))


@both_ways
def test_after_reencrypting_the_old_key_is_not_needed_and_nothing_else_has_changed(plain, run):
    old = EncryptedSaver(plain, keys=[OLD])
    asking(old).invoke({}, THREAD)
    old.write("long", "", {f"k{number}": b"%d" % number for number in range(100)}, None, "token")
    before, token = stored(old), plain.head("t")
    assert run(rotating(plain), "reencrypt") == len(before)
    assert run(rotating(plain), "reencrypt") == 0
    new = EncryptedSaver(plain, keys=[NEW])
    assert (stored(new), plain.head("t")) == (before, token)
    assert asking(new).invoke(Command(resume="yes"), THREAD)["answer"] == "yes"


def test_threads_in_the_clear_can_be_encrypted(plain):
    asking(plain).invoke({}, THREAD)
    before = stored(plain)
    EncryptedSaver(plain, keys=[NEW], allow_plaintext=True).reencrypt()
    assert stored(EncryptedSaver(plain, keys=[NEW])) == before


def test_a_thread_that_cannot_be_read_is_named_and_does_not_stop_the_rest(plain):
    for name, key in {"a": bytes(32), "b": OLD, "c": OLD}.items():
        overwrite(EncryptedSaver(plain, keys=[key]), (name, "", "k"), b"data")
    assert rotating(plain).reencrypt(["c"]) == 1
    with pytest.raises(DecryptionError, match=r"Keep the old keys: 1 .* \('a'\)"):
        rotating(plain).reencrypt()
    assert EncryptedSaver(plain, keys=[NEW]).read("b", "", "", "~", None) == [("k", b"data")]


@pytest.mark.parametrize("at", CALLS)
@pytest.mark.parametrize("head", ["token", "moved"])
@pytest.mark.parametrize("data", [b"newer", None])
def test_a_write_at_any_moment_succeeds_and_is_not_undone(plain, at, head, data):
    EncryptedSaver(plain, keys=[OLD]).write("t", "", {"k": b"older", "l": b"other"}, None, "token")
    interrupted(plain, at, lambda: rotating(plain).write("t", "", {"k": data}, "token", head)).reencrypt()
    assert (stored(EncryptedSaver(plain, keys=[NEW])).get(PLACE), plain.head("t")) == (data, head)


@pytest.mark.parametrize("at", CALLS)
def test_a_thread_deleted_at_any_moment_stays_deleted(plain, at):
    overwrite(EncryptedSaver(plain, keys=[OLD]), PLACE, b"data")
    interrupted(plain, at, lambda: plain.delete("t")).reencrypt()
    assert (stored(plain), plain.head("t")) == ({}, None)


@pytest.mark.parametrize("at", CALLS)
def test_a_crash_at_any_moment_leaves_a_thread_that_still_guards_its_writes(plain, at):
    overwrite(EncryptedSaver(plain, keys=[OLD]), PLACE, b"data")
    with pytest.raises(ZeroDivisionError):
        interrupted(plain, at, lambda: 1 / 0).reencrypt()
    saver = rotating(plain)
    assert (stored(saver), saver.head("t")) == ({PLACE: b"data"}, "token")
    with pytest.raises(ThreadConflictError):
        saver.write("t", "", {}, "stale", "next")
    saver.write("t", "", {}, "token", "next")
    assert plain.head("t") == "next"


def test_a_thread_that_never_pauses_is_reported(plain):
    overwrite(EncryptedSaver(plain, keys=[OLD]), PLACE, b"data")
    busy = FiveMethods(plain, lambda method: overwrite(rotating(plain), ("t", "", "other"), b""))
    with pytest.raises(ThreadConflictError, match="again later"):
        rotating(busy).reencrypt()


def test_runs_go_on_while_two_others_reencrypt(url):
    def resume(name):
        with stepgraph.checkpointer(url) as own:
            return asking(rotating(own)).invoke(Command(resume=name), thread(name))["answer"]

    def flip(keys):
        with stepgraph.checkpointer(url) as own, suppress(ThreadConflictError):
            EncryptedSaver(own, keys=keys).reencrypt()

    names = [f"t{number}" for number in range(6)]
    with stepgraph.checkpointer(url) as plain, ThreadPoolExecutor(8) as pool:
        for name in names:
            asking(EncryptedSaver(plain, keys=[OLD])).invoke({}, thread(name))
        flips = [pool.submit(flip, keys) for keys in ([NEW, OLD], [OLD, NEW])]
        assert list(pool.map(resume, names)) == names
        for done in flips:
            done.result()
        rotating(plain).reencrypt()
        graph = asking(EncryptedSaver(plain, keys=[NEW]))
        assert [graph.get_state(thread(name)).values["answer"] for name in names] == names
