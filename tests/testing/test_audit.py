"""The verdicts of the conformance command, on a package that is laid out as if installed."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

PLUGIN = """
import operator
from stepgraph import Reducer, hookimpl
from stepgraph.channels import LastValue

class Cell(LastValue):
    pass

class Derived(Cell):
    pass

TOTAL = Reducer(lambda a, b, scale=1: a + b, initial=int, commutative=True)

@hookimpl
def stepgraph_reducers():
    return {"total": TOTAL}
"""
POINTS = "[stepgraph.reducers]\ntotal = mine\n"
SUITE = """
import dataclasses, pytest, mine
from hypothesis import strategies as st
from stepgraph.testing import ChannelConformance, ReducerConformance

def test_something_else():
    raise AssertionError("only suites are run")

class TestTotal(ReducerConformance):
    updates, examples = st.integers(), 5

    def make(self):
        return mine.TOTAL.bind(scale=2)
"""


@pytest.fixture
def prove(tmp_path):
    def prove(plugin=PLUGIN, points=POINTS, suite=SUITE, name="mine"):
        files = {
            "mine.py": plugin,
            "mine-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: mine\nVersion: 1\n",
            "mine-1.dist-info/entry_points.txt": points,
            "tests/test_mine.py": suite,
        }
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_text(text)
        command = [sys.executable, "-m", "stepgraph.testing", "--installed", name, "--tests", "tests"]
        environ = {**os.environ, "PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return prove


def test_a_package_with_a_passing_suite_conforms(prove):
    code, printed = prove()
    assert code == 0, printed
    assert printed.splitlines()[-4:] == [
        "ok    The reducer 'total' passes tests/test_mine.py::TestTotal.",
        "skip  tests/test_mine.py::TestTotal did not run test_associative: "
        "the reducer does not declare associative=True.",
        "skip  tests/test_mine.py::TestTotal did not run test_idempotent: "
        "the reducer does not declare idempotent=True.",
        "mine conforms.",
    ]


@pytest.mark.parametrize("kind", ["observer", "store", "cache", "codec"])
def test_a_kind_that_had_no_suite_gets_a_warning_for_lacking_one(prove, kind):
    offered = "Codec(str, str)" if kind == "codec" else "object"
    plugin = f"from stepgraph import *\n@hookimpl\ndef stepgraph_{kind}s():\n    return {{'quiet': {offered}}}"
    code, printed = prove(plugin, f"[stepgraph.{kind}s]\nquiet = mine", "")
    assert code == 0, printed
    assert f"The {kind} 'quiet' loads." in printed
    assert f"warn  No suite ran for the {kind} 'quiet'. It needs a class Test...({kind.title()}" in printed


def test_such_a_kind_must_pass_the_suite_that_it_has(prove):
    plugin = "from stepgraph import hookimpl\n@hookimpl\ndef stepgraph_observers():\n    return {'quiet': object}"
    suite = "from stepgraph.testing import ObserverConformance\nclass TestIt(ObserverConformance):\n    make = object"
    code, printed = prove(plugin, "[stepgraph.observers]\nquiet = mine", suite)
    assert code == 1 and "TestIt fails" in printed


@pytest.mark.parametrize(
    ("suite", "verdict"),
    [
        ("", "No suite ran for the reducer 'total'"),
        (SUITE.replace("TestTotal", "Total"), "No suite ran"),
        (SUITE + "\npytestmark = pytest.mark.skip", "No suite ran"),
        (
            SUITE.replace("mine.TOTAL.bind(scale=2)", "dataclasses.replace(mine.TOTAL, commutative=False)"),
            "No suite ran",
        ),
        (SUITE + "    test_commutative = None", "skips or replaces test_commutative"),
        (SUITE + "    def test_commutative(self): pass", "skips or replaces test_commutative"),
        (SUITE.replace("st.integers()", "st.text()"), "TestTotal fails test_commutative"),
        (SUITE.replace("st.integers()", "st.text()") + "\npytestmark = pytest.mark.xfail", "TestTotal fails"),
        (SUITE + "\nimport absent", "pytest could not run the suites"),
    ],
    ids=["none", "uncollected", "skipped", "fewer laws", "removed", "replaced", "failing", "excused", "broken"],
)
def test_a_plugin_that_is_not_proved_does_not_conform(prove, suite, verdict):
    code, printed = prove(suite=suite)
    assert code == 1
    assert verdict in printed and printed.endswith("mine does not conform.\n")


def test_each_plugin_needs_a_suite_of_its_own(prove):
    hook = """
        @hookimpl
        def stepgraph_channels():
            return {"Cell": Cell, "Derived": Derived, "named": lambda typ: Derived(typ), "unnamed": lambda typ: None}
    """
    suite = """
        class TestDerived(ChannelConformance):
            updates, examples, covers = st.integers(), 20, "named"

            def make(self):
                return mine.Derived(int)
    """
    points = "[stepgraph.channels]\nCell = mine\nDerived = mine\nnamed = mine\nunnamed = mine\n"
    code, printed = prove(PLUGIN + dedent(hook), POINTS + points, SUITE + dedent(suite))
    assert code == 1
    assert "channel 'Derived' passes" in printed and "channel 'named' passes" in printed
    assert "No suite ran for the channel 'Cell'" in printed and "with covers = 'unnamed'" in printed


def test_entry_points_must_load_and_match_the_hooks(prove):
    hooks = """
        @hookimpl
        def stepgraph_channels():
            return {"Unlisted": Cell}

        @hookimpl
        def stepgraph_store():
            return {}
    """
    points = "unreturned = mine\nlost = absent\n[stepgraph.channel]\nCell = mine\n"
    code, printed = prove(PLUGIN + dedent(hooks), POINTS + points)
    assert code == 1
    assert "'unreturned' from mine is an entry point, but no @hookimpl" in printed
    assert "'lost' from mine failed to load: ModuleNotFoundError" in printed
    assert "'stepgraph.channel' is not an entry-point group. Did you mean 'stepgraph.channels'?" in printed
    assert "returns 'Unlisted', which nobody can ask for" in printed
    assert "no such hook. Did you mean 'stepgraph_stores'?" in printed


def test_a_package_that_is_no_plugin_does_not_conform(prove):
    code, printed = prove(points="", suite="")
    assert code == 1 and "It has no entry point" in printed


def test_an_absent_package_is_reported(prove):
    assert prove(name="absent") == (
        2,
        "stepgraph: No package 'absent' is installed. Leave out --installed to have it installed.\n",
    )
