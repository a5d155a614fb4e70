import asyncio
import os
import sys
from pathlib import Path

import pytest

# Through its folder, the support module would be langchain.langchain_support, which the real langchain hides.
sys.path.append(str(Path(__file__).parent))


@pytest.fixture(autouse=True)
def no_outside_services(monkeypatch):
    """A developer's own endpoint, key or tracing must never be used by these tests."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    """Calls ``invoke`` or ``ainvoke``."""
    if request.param == "sync":
        return lambda target, *args, **options: target.invoke(*args, **options)
    return lambda target, *args, **options: asyncio.run(target.ainvoke(*args, **options))
