"""URLs, clients of the user's own, and sharing a server."""

import asyncio
import multiprocessing
import traceback

import pytest
import redis
import redis.asyncio
from programs import DONE, THREAD, ainvoke, both_ways, chain, thread
from stepgraph_redis import RedisCache, RedisSaver

import stepgraph
from stepgraph.errors import StepgraphWarning, StorageError


def test_a_url_finds_the_saver(server):
    with stepgraph.checkpointer(server.url, prefix="app:") as saver:
        assert chain(saver).invoke({}, THREAD) == DONE
    assert {key.split(b":")[0] for key in server.client.scan_iter()} == {b"app"}


def test_the_cache_is_at_langgraphs_import_path():
    from stepgraph.cache.redis import RedisCache as ported

    assert ported is RedisCache


@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 3}, {"decode_responses": True}])
@both_ways
def test_a_sync_client_of_the_users_serves_and_stays_open(server, options, run):
    with redis.Redis.from_url(server.url, **options) as client:
        before = client.client_id()
        with RedisSaver(client) as saver:
            assert run(chain(saver), {}) == chain(saver).get_state(THREAD).values == DONE
            assert saver.logs() == [("t", "")]
        assert client.client_id() == before


def test_an_async_client_of_the_users_serves_sync_calls_on_its_own_loop_too(server):
    async def main():
        async with redis.asyncio.Redis.from_url(server.url, decode_responses=True) as client:
            with RedisSaver(client) as saver:
                assert await chain(saver).ainvoke({}, THREAD) == chain(saver).get_state(THREAD).values == DONE

    asyncio.run(main())


def test_event_loops_that_end_leave_no_connection_behind(server):
    with RedisSaver(server.url) as saver:
        for number in range(10):
            assert ainvoke(chain(saver), {}, thread(number)) == DONE
        assert len(server.client.client_list()) <= 3  # ours, and one or two whose end the server has yet to notice


def test_more_runs_than_connections_take_turns(shared, prefix):
    async def main():
        with RedisSaver(f"{shared.url}?max_connections=2", prefix=prefix, check_settings=False) as saver:
            graph = chain(saver)
            return await asyncio.gather(*(graph.ainvoke({}, thread(number)) for number in range(30)))

    assert asyncio.run(main()) == [DONE] * 30


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_saver_made_before_a_fork_serves_both_processes(server):
    with RedisSaver(server.url) as saver:
        saver.setup()
        child = multiprocessing.get_context("fork").Process(target=chain(saver).invoke, args=({}, thread("child")))
        child.start()
        assert chain(saver).invoke({}, THREAD) == DONE
        child.join()
        assert chain(saver).get_state(thread("child")).values == DONE


def test_clearing_a_cache_leaves_everything_else_on_the_server(server):
    key = (("node",), "k")
    with RedisCache(server.url, prefix="a*") as ours, RedisCache(server.url, prefix="a*b") as theirs:
        server.client.set("a*plain", 1)
        for cache in (ours, theirs):
            cache.set({key: (b"1", None)})
        ours.clear()
        assert (ours.get([key]), theirs.get([key]), server.client.get("a*plain")) == ({}, {key: b"1"}, b"1")


@pytest.mark.parametrize("kind", [RedisSaver, RedisCache])
def test_a_wrong_password_is_an_error_that_does_not_repeat_it(shared, kind):
    wrong = shared.password[::-1]
    with kind(shared.url.replace(shared.password, wrong)) as plugin, pytest.raises(StorageError) as caught:
        plugin.head("t") if kind is RedisSaver else plugin.get([((), "k")])
    assert "password" in str(caught.value)
    assert wrong not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_never_answered_is_not_waited_for(server):
    server.kill()
    with RedisSaver(server.url, reconnect_timeout=10**6) as saver, pytest.raises(StorageError, match=str(server.port)):
        saver.head("t")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://127.0.0.1/threads", "a number for the port and the database"),
        ("redis://:sec/ret@127.0.0.1", "Percent-encode"),
        ("127.0.0.1:6379", "looks like redis://"),
        ("redis://127.0.0.1?prefix=app", "takes no 'prefix'"),
    ],
)
def test_a_malformed_url_is_refused_before_connecting(url, cause):
    with pytest.raises(ValueError, match=cause):
        RedisSaver(url)


def test_arguments_that_cannot_be_honoured_say_so(shared):
    with pytest.raises(TypeError, match="Give a redis:// URL"):
        RedisSaver(None)
    with pytest.raises(ValueError, match="reconnect_timeout"):
        RedisSaver(shared.url, reconnect_timeout=-1)
    with pytest.warns(StepgraphWarning, match="serde has no effect"):
        RedisCache(shared.url, serde=object()).close()


@both_ways
def test_a_closed_saver_says_so(shared, run):
    with RedisSaver(shared.url) as saver:
        graph = chain(saver)
    with pytest.raises(StorageError, match="closed"):
        run(graph, {})
