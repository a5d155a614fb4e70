import pytest

import stepgraph
from stepgraph.testing import ExecutorConformance


class TestDaskExecutor(ExecutorConformance):
    @pytest.fixture(autouse=True)
    def _cluster(self, client):
        self.client = client

    def make(self):
        return stepgraph.executor("dask", client=self.client)
