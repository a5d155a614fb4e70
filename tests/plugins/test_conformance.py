"""Every built-in plugin passes the kit that strangers' plugins get. The codecs have files of their own."""

import operator
from functools import partial

import pytest
from hypothesis import strategies as st

import stepgraph
from stepgraph import Reducer, Registry, channels
from stepgraph.testing import (
    CacheConformance,
    ChannelConformance,
    CheckpointerConformance,
    ExecutorConformance,
    JoinConformance,
    ObserverConformance,
    ReducerConformance,
    StoreConformance,
)
from stepgraph.types import Overwrite

BUILT_IN = Registry(installed=False)

numbers = st.integers(-3, 3)
lists = st.lists(numbers, max_size=3)
values = st.none() | numbers | lists | st.tuples(numbers, st.booleans()) | st.just({"a": [1]})
records = st.fixed_dictionaries({"id": numbers, "score": numbers})
trees = st.recursive(values, lambda inner: st.dictionaries(st.sampled_from("abc"), inner), max_leaves=5)
patches = st.none() | st.dictionaries(st.sampled_from("abc"), trees)


def some(item):
    return st.none() | item | st.lists(item, max_size=3)


def extend(current, batch):
    return [*current, *batch]


CHANNELS = [
    ("AnyValue", (object,), {}, values),
    ("BinaryOperatorAggregate", (list, operator.add), {}, lists | st.builds(Overwrite, lists)),
    ("BinaryOperatorAggregate", (list | None, operator.iadd), {}, lists | st.builds(Overwrite, lists)),
    ("BinaryOperatorAggregate", (int, Reducer(operator.mul, initial=lambda: 1)), {}, numbers),
    ("DeltaChannel", (extend, list), {}, values),
    ("EphemeralValue", (object,), {}, values),
    ("EphemeralValue", (object,), {"guard": False}, values),
    ("LastValue", (object,), {}, values),
    ("LastValue", (object,), {"guard": False}, values),
    ("LastValueAfterFinish", (object,), {}, values),
    ("Topic", (object,), {}, values),
    ("Topic", (dict,), {"accumulate": True, "unique": True}, some(records)),
    ("UntrackedValue", (object,), {}, values),
]
JOINS = ["NamedBarrierValue", "NamedBarrierValueAfterFinish"]
REDUCERS = [
    ("append", {}, values),
    ("append", {"cap": 2}, values),
    ("last", {}, values),
    ("last_non_empty", {}, values | st.just("")),
    ("max", {}, st.none() | numbers | st.floats()),
    ("max", {"key": "score"}, records),
    ("merge", {}, patches),
    ("merge", {"deep": True}, patches),
    ("merge", {"deep": True, "delete": 0}, patches),
    ("min", {}, st.none() | numbers | st.floats()),
    ("min", {"key": abs}, numbers),
    ("top_k", {"k": 3}, some(numbers)),
    ("top_k", {"k": 2, "key": "score", "smallest": True}, some(records)),
    ("union", {}, some(numbers) | st.sets(numbers)),
    ("unique", {}, values),
    ("unique", {"key": "id"}, some(records)),
    ("upsert", {}, some(records)),
]


class TestChannels(ChannelConformance):
    examples = 40

    @pytest.fixture(autouse=True, params=CHANNELS, ids=operator.itemgetter(0))
    def _case(self, request):
        self.name, self.args, self.options, self.updates = request.param

    def make(self):
        return getattr(channels, self.name)(*self.args, **self.options)


@pytest.mark.parametrize("name", JOINS)
class TestJoins(JoinConformance):
    examples = 60

    @pytest.fixture(autouse=True)
    def _case(self, name):
        self.name = name

    def make(self):
        return getattr(channels, self.name)(str, self.sources)


class TestReducers(ReducerConformance):
    examples = 60

    @pytest.fixture(autouse=True, params=REDUCERS, ids=operator.itemgetter(0))
    def _case(self, request):
        self.name, self.options, self.updates = request.param

    def make(self):
        return BUILT_IN.get("reducers", self.name).bind(**self.options)


class TestMemorySaver(CheckpointerConformance):
    def make(self):
        return stepgraph.checkpointer("memory")


class TestSqliteSaver(CheckpointerConformance):
    patience = 600  # one law syncs thousands of writes, on a machine that may be busy
    scheme = "sqlite"

    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.url = f"{self.scheme}:///{tmp_path / 'runs.db'}"

    def make(self):
        return stepgraph.checkpointer(self.url)

    def reopen(self, saver):
        return self.make()

    def reopen_elsewhere(self, saver):
        return partial(stepgraph.checkpointer, self.url)


class TestAsyncSqliteSaver(TestSqliteSaver):
    scheme = "aiosqlite"


class TestThreads(ExecutorConformance):
    name = "threads"

    def make(self):
        return stepgraph.executor(self.name)


class TestInline(TestThreads):
    name = "inline"


class TestMemoryStore(StoreConformance):
    def make(self):
        return BUILT_IN.get("stores", "memory")()

    def make_indexed(self, index):
        return BUILT_IN.get("stores", "memory")(index=index)


class InSqlite:
    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.url = f"{self.scheme}:///{tmp_path / 'app.db'}"

    def reopen(self, plugin):
        return self.make()


class TestSqliteStore(InSqlite, StoreConformance):
    scheme = "sqlite"

    def make(self):
        return stepgraph.open_store(self.url)

    def make_indexed(self, index):
        return stepgraph.open_store(self.url, index=index)


class TestAsyncSqliteStore(TestSqliteStore):
    scheme = "aiosqlite"


class TestSqliteCache(InSqlite, CacheConformance):
    scheme = "sqlite"

    def make(self):
        return stepgraph.open_cache(self.url)


class TestMemoryCache(CacheConformance):
    def make(self):
        return BUILT_IN.get("caches", "memory")()


class TestLogObserver(ObserverConformance):
    def make(self):
        return stepgraph.observer("log", write=[].append)


def test_no_built_in_is_left_out():
    assert {case[0] for case in CHANNELS}.union(JOINS) == set(BUILT_IN.names("channels"))
    assert {case[0] for case in REDUCERS} == set(BUILT_IN.names("reducers"))
    assert [TestAsyncSqliteSaver.scheme, "memory", TestSqliteSaver.scheme] == BUILT_IN.names("checkpointers")
    assert [TestInline.name, TestThreads.name] == BUILT_IN.names("executors")
    assert BUILT_IN.names("observers") == ["log"]
    assert BUILT_IN.names("stores") == BUILT_IN.names("caches") == ["aiosqlite", "memory", "sqlite"]
    assert BUILT_IN.get("caches", "aiosqlite") is BUILT_IN.get("caches", "sqlite")
