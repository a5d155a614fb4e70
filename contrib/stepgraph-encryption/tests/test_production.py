"""Listing, leases and recovery, through the wrapper."""

import pytest
from programs import NEW, OLD, THREAD, FiveMethods, asking, both_ways, thread
from stepgraph_encryption import DecryptionError, EncryptedSaver

import stepgraph
from stepgraph.errors import ThreadBusyError
from stepgraph.types import Command

LEASED = {"name": "review", "if_busy": "reject", "lease": 600}


@pytest.fixture(params=[lambda saver: saver, FiveMethods], ids=["indexed", "five methods"])
def inner(url, request):
    with stepgraph.checkpointer(url) as saver:
        yield request.param(saver)


@both_ways
def test_threads_are_found_by_status_graph_and_metadata(inner, run):
    saver = EncryptedSaver(inner, keys=[NEW])
    graph = asking(saver, **LEASED)
    for name, team in {"a": "red", "b": "blue", "c": "red", "d": "red"}.items():
        graph.invoke({}, thread(name) | {"metadata": {"team": team}})
    graph.invoke(Command(resume="yes"), thread("c"))
    found = run(saver, "threads", graph="review", status="paused", metadata={"team": "red"}, limit=5)
    assert [(info.thread_id, info.next) for info in found] == [("d", ("review",)), ("a", ("review",))]


def test_the_index_of_the_wrapped_saver_serves_and_shows_no_flag(url):
    with stepgraph.checkpointer(url) as plain:
        plain.write("t", "", {"k": b""}, None, "token!P^0123abcd")
        assert EncryptedSaver(plain, keys=[NEW]).tokens_by_mark("P", "~", 5) == [("t", "token!P")]


def test_listing_with_a_wrong_key_is_an_error_and_not_an_empty_inbox(inner):
    asking(EncryptedSaver(inner, keys=[OLD])).invoke({}, THREAD)
    with pytest.raises(DecryptionError, match="thread 't' needs a key"):
        EncryptedSaver(inner, keys=[NEW]).threads(status="paused")


@both_ways
def test_a_run_keeps_its_lease_while_its_thread_is_reencrypted(inner, run):
    asking(EncryptedSaver(inner, keys=[OLD]), **LEASED).invoke({}, THREAD)
    other = EncryptedSaver(inner, keys=[NEW, OLD])

    def during():
        assert other.reencrypt() > 0
        assert [info.status for info in other.threads()] == ["running"]
        with pytest.raises(ThreadBusyError):
            asking(other, **LEASED).invoke({}, THREAD)

    graph = asking(EncryptedSaver(inner, keys=[NEW, OLD]), during, **LEASED)
    assert run(graph, "invoke", Command(resume="yes"), THREAD)["answer"] == "yes"
    assert [info.status for info in EncryptedSaver(inner, keys=[NEW]).threads()] == ["finished"]


def test_a_stalled_thread_is_recovered(inner):
    def die():
        raise KeyboardInterrupt

    graph = asking(EncryptedSaver(inner, keys=[NEW]), die, **LEASED)
    graph.invoke({}, THREAD)
    with pytest.raises(KeyboardInterrupt):
        graph.invoke(Command(resume="yes"), THREAD)
    graph = asking(EncryptedSaver(inner, keys=[NEW]), **LEASED)
    assert [info.status for info in graph.recover()] == ["finished"]
    assert graph.get_state(THREAD).values["answer"] == "yes"
