"""The conformance kit, against a real server."""

from functools import partial

import pytest
from stepgraph_redis import RedisCache, RedisSaver, RedisStore

from stepgraph.testing import CacheConformance, CheckpointerConformance, StoreConformance


class OnRedis:
    @pytest.fixture(autouse=True)
    def _server(self, shared, prefix):
        self.url, self.prefix = shared.url, prefix

    def make(self):
        return self.kind(self.url, prefix=self.prefix)

    def reopen(self, plugin):
        return self.make()

    def reopen_elsewhere(self, plugin):
        return partial(self.kind, self.url, prefix=self.prefix)


class TestSaver(OnRedis, CheckpointerConformance):
    kind = partial(RedisSaver, check_settings=False)


class TestCache(OnRedis, CacheConformance):
    kind = RedisCache


class TestStore(OnRedis, StoreConformance):
    kind = RedisStore

    def make_indexed(self, index):
        return RedisStore(self.url, prefix=self.prefix, index=index)
