import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("user_program.py")


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Strict mypy on a program outside the checkout, so that it sees the installed package."""
    folder = tmp_path_factory.mktemp("user")

    def run(source):
        (folder / "program.py").write_text(source)
        command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    return run


def test_a_typed_program_passes_strict_mypy_and_runs(check):
    checked = check(PROGRAM.read_text())
    assert checked.returncode == 0, checked.stdout
    assert subprocess.check_output([sys.executable, PROGRAM], text=True) == "[3] ('approve',) 8\n"


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("channels", "LastValeu"),
        ("checkpoint.memory", "InMemorySavr"),
        ("checkpoint.sqlite", "SqliteSavr"),
        ("graph", "add_mesages"),
        ("prebuilt", "ToolNod"),
        ("store.memory", "InMemoryStor"),
        ("types", "Comand"),
    ],
)
def test_a_misspelt_import_fails_it(check, module, name):
    checked = check(f"from stepgraph.{module} import {name}\n")
    assert checked.returncode == 1
    assert f'has no attribute "{name}"' in checked.stdout
