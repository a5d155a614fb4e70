"""These tests import LangGraph and get stepgraph, so they need a process of their own.

With STEPGRAPH_TEST_ORACLE=1 they get the real LangGraph, which shows that they expect the right things.
"""

import os

import pytest

import stepgraph.compat

os.environ["LANGSMITH_TRACING"] = "false"
if not os.environ.get("STEPGRAPH_TEST_ORACLE"):
    stepgraph.compat.install()


def pytest_runtest_setup(item):
    if os.environ.get("STEPGRAPH_TEST_ORACLE") and item.get_closest_marker("ours"):
        pytest.skip("LangGraph differs here")


@pytest.fixture(params=["sync", "async"])
def thread(request, tmp_path):
    from bridged_support import Thread

    return Thread(str(tmp_path / "threads.db"), asynchronous=request.param == "async")
