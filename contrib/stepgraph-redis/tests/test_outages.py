"""A server that is killed, full or out of reach."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Semaphore, Timer

import pytest
from programs import DONE, THREAD, both_ways, chain
from relay import Relay
from stepgraph_redis import RedisCache, RedisSaver

from stepgraph.errors import StepgraphWarning, StorageError
from stepgraph.types import CachePolicy


def everything(saver, thread="t"):
    return dict(saver.read(thread, "", "", "~", None))


@both_ways
def test_a_run_outlasts_a_killed_server(server, run):
    ran, comeback = [], Timer(0.2, server.start)

    def during(name):
        ran.append(name)
        if name == "b":
            server.kill()
            comeback.start()

    with RedisSaver(server.url) as saver:
        assert run(chain(saver, during), {}) == DONE
    comeback.join()
    with RedisSaver(server.url) as saver:
        assert chain(saver).get_state(THREAD).values == DONE
    assert ran == [*"abc"]


@both_ways
def test_a_run_that_cannot_reconnect_fails_clearly_and_resumes(server, run):
    ran = []

    def during(name):
        ran.append(name)
        if ran == [*"ab"]:
            server.kill()

    with RedisSaver(server.url, reconnect_timeout=0.2) as saver:
        graph = chain(saver, during)
        with pytest.raises(StorageError, match="Cannot use Redis for thread 't'"):
            run(graph, {})
        server.start()
        assert run(graph, None) == DONE
    assert ran == [*"abbc"]


def test_a_stalled_thread_is_listed_and_recovered_after_a_kill(server):
    def stop(name):
        if name == "b":
            raise KeyboardInterrupt

    with RedisSaver(server.url) as saver:
        with pytest.raises(KeyboardInterrupt):
            chain(saver, stop, leased=True).invoke({}, THREAD)
        server.kill()
        server.start()
        assert [info.next for info in saver.threads(status="stalled")] == [("b",)]
        assert [info.status for info in chain(saver, leased=True).recover()] == ["finished"]
        assert (saver.threads(status="stalled"), chain(saver).get_state(THREAD).values) == ([], DONE)


def test_kills_lose_no_acknowledged_write_and_tear_none(server):
    progress = Semaphore(0)

    def write_until_killed(saver, thread):
        token = saver.head(thread)
        for number in count(int(token or 0) + 1):
            records = {f"k{at}": b"%d " % number * 500 for at in range(20)}
            try:
                saver.write(thread, "", records, token, str(number))
            except StorageError:
                return number - 1
            token = str(number)
            progress.release()

    with RedisSaver(server.url, reconnect_timeout=0) as saver, ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            progress = Semaphore(0)
            writers = {thread: pool.submit(write_until_killed, saver, thread) for thread in "wxyz"}
            under_way = all(progress.acquire(timeout=60) for _ in range(40))
            server.kill()
            acknowledged = {thread: writer.result() for thread, writer in writers.items()}
            server.start()
            assert under_way
            for thread, last in acknowledged.items():
                stored = int(saver.head(thread) or 0)
                assert stored in (last, last + 1)
                assert list(everything(saver, thread).values()) == [b"%d " % stored * 500] * (20 if stored else 0)


def test_a_write_whose_reply_is_lost_takes_effect_once(server):
    with Relay(server) as relay, RedisSaver(relay.url) as saver:
        relay.lose_reply(b"payload")
        saver.write("t", "", {"k": b"payload"}, None, "ours")
        assert (relay.lost, saver.head("t"), everything(saver)) == (1, "ours", {"k": b"payload"})


def test_a_lost_reply_is_not_called_a_conflict_when_another_run_has_written_since(server):
    with Relay(server) as relay, RedisSaver(relay.url) as saver, RedisSaver(server.url) as other:
        relay.lose_reply(b"payload", lambda: other.write("t", "", {"k": b"later"}, "ours", "theirs"))
        with pytest.raises(StorageError, match="may or may not have been stored"):
            saver.write("t", "", {"k": b"payload"}, None, "ours")
        assert everything(saver) == {"k": b"later"}


def test_a_full_server_refuses_a_whole_write_and_still_lets_threads_be_pruned_away(server):
    with RedisSaver(server.url) as saver:
        saver.write("t", "", {"a": b"1", "b": b"2"}, None, "one")
        server.client.config_set("maxmemory", 1)
        for head in ("one", "two"):
            with pytest.raises(StorageError, match="maxmemory"):
                saver.write("t", "", {"a": None, "c": b"3"}, "one", head)
        assert (saver.head("t"), everything(saver)) == ("one", {"a": b"1", "b": b"2"})
        saver.delete_thread("t")
        assert server.client.keys() == []


@pytest.mark.parametrize("command", ["hset", "hdel", "zadd", "zrem", "sadd"])
def test_a_missing_right_stops_a_write_before_it_changes_anything(server, command):
    server.client.execute_command("ACL", "SETUSER", "default", f"-{command}")
    with RedisSaver(server.url) as saver, pytest.raises(StorageError, match="Cannot use Redis for thread 't'"):
        saver.write("t", "", {"a": b"1", "b": None}, None, "one")
    assert server.client.keys() == []


def test_an_evicted_key_is_an_error_and_not_an_empty_thread(server):
    with RedisSaver(server.url) as saver:
        chain(saver).invoke({}, THREAD)
        server.client.delete("stepgraph:saver:records:t")
        with pytest.raises(StorageError, match="lost records of thread 't'"):
            chain(saver).get_state(THREAD)


@both_ways
def test_nodes_run_without_a_cache_whose_server_is_away(server, run):
    ran = []
    with RedisCache(server.url) as cache:
        graph = chain(during=ran.append, cache=cache, cache_policy=CachePolicy())
        assert run(graph, {}) == DONE
        server.kill()
        with pytest.warns(StepgraphWarning, match="Nodes run without it"):
            assert run(graph, {}) == DONE
        with pytest.raises(StorageError):
            cache.clear()
        server.start()
        assert run(graph, {}) == DONE
    assert ran == [*"abcabc"]
