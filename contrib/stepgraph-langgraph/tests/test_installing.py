"""When `import langgraph` gives stepgraph's objects, and when it does not."""

import subprocess
import sys


def test_importing_the_package_changes_nothing():
    program = "import stepgraph_langgraph; from langgraph.types import Command; print(Command.__module__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "langgraph.types"
