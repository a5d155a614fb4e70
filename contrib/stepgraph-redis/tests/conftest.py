from uuid import uuid4

import pytest
from server import throwaway


@pytest.fixture(scope="session")
def shared():
    """A server that keeps nothing on disk, which is quicker. Each test has its own ``prefix`` there."""
    with throwaway({}) as running:
        yield running


@pytest.fixture
def prefix():
    return f"{uuid4().hex}:"


@pytest.fixture
def server():
    """A durable server that the test may kill or set up as it likes."""
    with throwaway() as running:
        yield running
