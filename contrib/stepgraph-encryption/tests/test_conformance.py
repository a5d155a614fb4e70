from functools import partial

import pytest
from programs import NEW, OLD

import stepgraph
from stepgraph.testing import CheckpointerConformance


class TestAroundSqlite(CheckpointerConformance):
    patience = 600  # one law syncs thousands of writes, on a machine that may be busy

    @pytest.fixture(autouse=True)
    def _file(self, url):
        self.open = partial(stepgraph.checkpointer, f"encrypted:{url}", keys=[NEW, OLD])

    def make(self):
        return self.open()

    def reopen(self, saver):
        return self.open()

    def reopen_elsewhere(self, saver):
        return self.open
