"""What ``stepgraph new`` writes conforms, with no warning. tests/installs shows the same through pip and tox."""

import itertools
import os
import runpy
import subprocess
import sys
import tomllib
from contextlib import suppress

import pytest

from stepgraph.errors import InvalidUpdateError

KINDS = ["channel", "join", "reducer", "checkpointer", "executor", "store", "cache", "codec", "observer"]


def python(*args, cwd):
    environ = {**os.environ, "PYTHONPATH": str(cwd / "src"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, *args], cwd=cwd, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def scaffold(kind, folder):
    """Write a package, and put beside its sources what an installer would record."""
    python("-m", "stepgraph", "new", kind, "mine", "--directory", ".", "--stepgraph", ".", cwd=folder)
    ((group, points),) = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"].items()
    ((name, module),) = points.items()
    install(folder, group, name, module)
    return name


def install(folder, group, name, module):
    (record := folder / "src/stepgraph_mine-1.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: stepgraph-mine\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n{name} = {module}\n")


@pytest.mark.parametrize("kind", KINDS)
def test_a_scaffold_conforms(kind, tmp_path):
    name = scaffold(kind, tmp_path)
    printed = python("-m", "stepgraph.testing", "--installed", "stepgraph-mine", "--tests", "tests", cwd=tmp_path)
    assert f"{name!r} passes tests/test_mine.py::TestConformance" in printed
    assert "\nwarn" not in printed and "another process" not in printed
    if " deselected" in printed:
        python("-m", "pytest", "-k", "not TestConformance", cwd=tmp_path)


def test_the_reducer_keeps_its_laws_for_every_write_that_it_takes(tmp_path):
    scaffold("reducer", tmp_path)
    f = runpy.run_path(tmp_path / "src/stepgraph_mine/__init__.py")["stepgraph_reducers"]()["mine"]
    assert f.associative and f.commutative
    for first, a, b in itertools.product([-70, -1, 0, 1, 70, 100, 200], repeat=3):
        with suppress(InvalidUpdateError):
            x = f(f.initial(), first)
            assert f(f(x, a), b) == f(x, f(a, b)) == f(f(x, b), a)
