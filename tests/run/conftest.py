import asyncio

import pytest

from run.support import Elsewhere


@pytest.fixture(params=["sync", "async"])
def call(request):
    """Calls ``invoke`` or ``ainvoke``."""
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


@pytest.fixture(params=["local", "remote"])
def executor(request):
    return Elsewhere() if request.param == "remote" else None
