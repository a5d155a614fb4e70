"""The conformance kit, on the store and the cache."""

import asyncio

import psycopg
import pytest
from stepgraph_postgres import AsyncPostgresStore, PostgresCache, PostgresStore

from stepgraph.testing import CacheConformance, StoreConformance


class Reopens:
    def reopen(self, plugin):
        return self.make()


class TestStore(Reopens, StoreConformance):
    @pytest.fixture(autouse=True)
    def _server(self, url, request):
        self.url, self.request = url, request

    def make(self):
        return PostgresStore(self.url)

    def make_indexed(self, index):
        return PostgresStore(self.request.getfixturevalue("vector_url"), index=index)


class TestAsyncStoreOnAConnection(TestStore):
    """With no autocommit, and with an approximate index."""

    def make(self, url=None, **options):
        conn = asyncio.run(psycopg.AsyncConnection.connect(url or self.url))
        self.request.addfinalizer(lambda: asyncio.run(conn.close()))
        store = AsyncPostgresStore(conn, **options)
        asyncio.run(store.setup())
        return store

    def make_indexed(self, index):
        index = {**index, "ann_index_config": {"kind": "hnsw"}}
        return self.make(self.request.getfixturevalue("vector_url"), index=index)


class TestCache(Reopens, CacheConformance):
    @pytest.fixture(autouse=True)
    def _server(self, url):
        self.url = url

    def make(self):
        return PostgresCache(self.url)
