import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "stepgraph", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("stepgraph")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "testing" or item.path.name.endswith("conformance.py"):
            item.add_marker("kit")
