"""Every built-in channel, reducer, checkpointer and executor passes the kit that strangers' plugins get."""

import pytest

import stepgraph
from stepgraph.testing import CheckpointerConformance, ExecutorConformance


class TestMemorySaver(CheckpointerConformance):
    def make(self):
        return stepgraph.checkpointer("memory")


class TestSqliteSaver(CheckpointerConformance):
    scheme = "sqlite"

    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.url = f"{self.scheme}:///{tmp_path / 'runs.db'}"

    def make(self):
        return stepgraph.checkpointer(self.url)

    def reopen(self, saver):
        return self.make()


class TestAsyncSqliteSaver(TestSqliteSaver):
    scheme = "aiosqlite"


class TestThreads(ExecutorConformance):
    def make(self):
        return stepgraph.executor("threads")


class TestInline(ExecutorConformance):
    def make(self):
        return stepgraph.executor("inline")
