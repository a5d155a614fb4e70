"""The warning about a server that could lose a step."""

import pytest
from programs import DONE, THREAD, both_ways, chain, thread
from server import DURABLE, throwaway
from stepgraph_redis import RedisSaver

from stepgraph.errors import StepgraphWarning


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"appendonly": "no"}, "set appendonly yes"),
        ({"appendfsync": "everysec"}, "set appendfsync always"),
        ({"appendfsync": "no"}, "set appendfsync always"),
        ({"no-appendfsync-on-rewrite": "yes"}, "no-appendfsync-on-rewrite is yes"),
        ({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}, "set it to noeviction"),
        ({"rename-command": 'CONFIG ""'}, "cannot be checked"),
    ],
)
@both_ways
def test_the_first_write_warns_once_and_names_the_cure(settings, cure, run):
    with throwaway(DURABLE | settings) as server, RedisSaver(server.url) as saver:
        with pytest.warns(StepgraphWarning, match=cure) as caught:
            assert run(chain(saver), {}) == run(chain(saver), {}, thread("next")) == DONE
        assert len([warning for warning in caught if warning.category is StepgraphWarning]) == 1


@pytest.mark.parametrize(
    "settings", [{}, {"maxmemory-policy": "allkeys-lru"}, {"maxmemory": "1gb", "maxmemory-policy": "volatile-lru"}]
)
def test_settings_that_keep_every_step_give_no_warning(settings, recwarn):
    with throwaway(DURABLE | settings) as server, RedisSaver(server.url) as saver:
        assert chain(saver).invoke({}, THREAD) == DONE
    assert not [warning for warning in recwarn if warning.category is StepgraphWarning]


def test_the_warning_is_true_of_a_server_as_it_comes():
    with throwaway({}) as server, RedisSaver(server.url) as saver:
        with pytest.warns(StepgraphWarning, match="may lose steps"):
            saver.setup()
        chain(saver).invoke({}, THREAD)
        server.kill()
        server.start()
        assert chain(saver).get_state(THREAD).values == {}
