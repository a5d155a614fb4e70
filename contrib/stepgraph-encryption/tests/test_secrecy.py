"""What reaches the store, and what is refused when it comes back."""

import pytest
from programs import NEW, OLD, THREAD, FiveMethods, asking, both_ways, overwrite, stored, thread
from stepgraph_encryption import DecryptionError, EncryptedSaver

import stepgraph
from stepgraph.errors import StorageError
from stepgraph.types import Command


@pytest.mark.parametrize("scheme", ["", "encrypted:"])
def test_no_state_question_answer_or_metadata_reaches_the_file(url, tmp_path, scheme):
    config = THREAD | {"metadata": {"team": "secret team"}}
    with stepgraph.checkpointer(scheme + url, **({"keys": [NEW]} if scheme else {})) as saver:
        asking(saver, name="secret graph").invoke({"log": ["secret input"]}, config)
        asking(saver, name="secret graph").invoke(Command(resume="secret answer"), config)
        everything = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert (b"secret" in everything) == (not scheme)


@both_ways
@pytest.mark.parametrize("wrap", [lambda saver: saver, FiveMethods])
def test_a_thread_is_paused_copied_pruned_and_resumed(plain, wrap, run):
    saver = EncryptedSaver(wrap(plain), keys=[NEW])
    run(asking(saver), "invoke", {}, THREAD)
    run(saver, "copy_thread", "t", "copy")
    run(saver, "prune", ["t", "copy"])
    graph = asking(EncryptedSaver(wrap(plain), keys=[NEW]))
    for name in ("t", "copy"):
        result = run(graph, "invoke", Command(resume=name), thread(name))
        assert (result["answer"], len(result["log"])) == (name, 400)


@both_ways
def test_a_wrong_key_is_an_error_and_changes_nothing(plain, run):
    asking(EncryptedSaver(plain, keys=[OLD])).invoke({}, THREAD)
    before, graph = stored(plain), asking(EncryptedSaver(plain, keys=[NEW]))
    for arguments in (("get_state", THREAD), ("invoke", {}, THREAD), ("invoke", Command(resume=1), THREAD)):
        with pytest.raises(DecryptionError, match="thread 't' needs a key that was not given"):
            run(graph, *arguments)
    assert stored(plain) == before


@pytest.mark.parametrize("place", [("u", "a", "bk"), ("t", "b", "bk"), ("t", "a", "k"), ("t", "ab", "k")])
def test_a_record_moved_from_elsewhere_is_an_error(plain, place):
    saver = EncryptedSaver(plain, keys=[NEW])
    overwrite(saver, ("t", "a", "bk"), b"approved")
    overwrite(plain, place, stored(plain)["t", "a", "bk"])
    with pytest.raises(DecryptionError, match="altered, or moved"):
        stored(saver)


def test_a_change_to_any_byte_or_to_the_length_is_an_error(plain):
    saver, place = EncryptedSaver(plain, keys=[NEW]), ("t", "", "k")
    overwrite(saver, place, b"approved")
    whole = stored(plain)[place]
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], whole + bytes(at + 1)):
            overwrite(plain, place, damaged)
            with pytest.raises(DecryptionError):
                stored(saver)


def test_equal_records_do_not_look_equal(plain):
    seen = set()
    for _ in range(3):
        overwrite(EncryptedSaver(plain, keys=[NEW]), ("t", "", "k"), b"the same")
        seen.add(stored(plain)["t", "", "k"][-24:])
    assert len(seen) == 3


def test_a_record_in_the_published_form_opens(plain):
    record = "e101748b3b52777cc0f84a78339e282e25aa1251393c583962f08a0c28cde60db482bf6c9244c8a4aec8"
    overwrite(plain, ("t", "ns", "k"), bytes.fromhex(record))
    assert stored(EncryptedSaver(plain, keys=[NEW, OLD])) == {("t", "ns", "k"): b"kept"}


def test_a_thread_in_the_clear_is_refused_unless_allowed(plain):
    asking(plain).invoke({}, THREAD)
    with pytest.raises(DecryptionError, match="is not encrypted"):
        asking(EncryptedSaver(plain, keys=[NEW])).get_state(THREAD)
    assert asking(EncryptedSaver(plain, keys=[NEW], allow_plaintext=True)).get_state(THREAD).next == ("review",)


def test_reading_without_the_wrapper_says_what_is_missing(plain):
    asking(EncryptedSaver(plain, keys=[NEW])).invoke({}, THREAD)
    with pytest.raises(StorageError, match="is encrypted"):
        asking(plain).get_state(THREAD)


def test_optional_methods_are_there_only_if_the_wrapped_saver_has_them(url):
    with stepgraph.checkpointer(url) as inner:
        for name in ("awrite", "vacuum", "avacuum"):
            assert hasattr(EncryptedSaver(inner, keys=[NEW]), name)
            assert not hasattr(EncryptedSaver(FiveMethods(inner), keys=[NEW]), name)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (NEW, r"write keys=\[key\]"),
        ([], "empty"),
        ([NEW, b"hunter2"], r"keys\[1\] has 7 bytes"),
        (["hunter2"], "bytes"),
    ],
)
def test_bad_keys_are_refused_and_not_repeated(plain, keys, cause):
    with pytest.raises((TypeError, ValueError), match=cause) as caught:
        EncryptedSaver(plain, keys=keys)
    assert "hunter2" not in str(caught.value)


def test_a_url_in_place_of_a_saver_is_refused(url):
    with pytest.raises(TypeError, match=r"stepgraph\.checkpointer\(url\)"):
        EncryptedSaver(url, keys=[NEW])
