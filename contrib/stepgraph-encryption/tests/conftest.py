import pytest

import stepgraph


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


@pytest.fixture
def plain():
    """The wrapped saver."""
    return stepgraph.checkpointer("memory")
