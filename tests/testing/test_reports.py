"""What the author of a plugin is told."""

import operator
import subprocess
import sys
from typing import Any

import pytest
from hypothesis import strategies as st

from stepgraph import Codec, Reducer, Registry
from stepgraph.channels import LastValue
from stepgraph.testing import ChannelConformance, ReducerConformance
from testing.rejection import FAILURES


def suite(base, made=None, **members):
    return type("Suite", (base,), members | ({"make": lambda self: made()} if made else {}))()


def report(law):
    with pytest.raises(FAILURES) as failure:
        law()
    return str(failure.value)


def test_a_failure_states_the_law_with_the_smallest_counter_example():
    class Quiet(LastValue):
        def update(self, values):
            return super().update(values) and self.value < 40

    quiet = suite(ChannelConformance, lambda: Quiet(int), updates=st.integers())
    assert report(quiet.test_every_change_is_reported).splitlines() == [
        "Broken law: update(), consume() and finish() return a bool, "
        "which is True whenever the value or the snapshot changed.",
        "",
        "update([40]) returned False, but get() went from EmptyChannelError to 40.",
        "",
        "Counter-example:",
        "    channel = make()",
        "    channel.update([40])  # False",
    ]


@pytest.mark.parametrize(
    ("members", "remedy"),
    [
        ({"updates": st.integers()}, "must define make"),
        ({"made": lambda: Reducer(operator.add)}, "must set updates"),
        ({"made": lambda: Reducer(operator.add), "updates": [1, 2]}, "must set updates"),
        ({"made": lambda: Reducer(operator.add), "updates": st.integers(), "examples": 0}, "examples is 0"),
        ({"made": lambda: Reducer(operator.add), "updates": st.nothing()}, "no elements can be drawn"),
    ],
)
def test_a_suite_that_checks_nothing_fails(members, remedy):
    assert remedy in report(suite(ReducerConformance, **members).test_it_is_deterministic)


def test_pytest_s_report_names_the_laws_that_did_not_run(tmp_path, monkeypatch):
    (tmp_path / "test_it.py").write_text(
        "import stepgraph, stepgraph.testing\n"
        "class TestIt(stepgraph.testing.CheckpointerConformance):\n"
        "    def make(self): return stepgraph.checkpointer('memory')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-k", "loses_nothing"]
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "::TestIt did not run test_reopening_loses_nothing: the suite does not define reopen().\n" in printed
    assert "test_setup_loses_nothing" not in printed


class Point:
    """Has no __eq__, and needs a codec."""

    def __init__(self, x: Any):
        self.x = x


class TestValuesNeedNoEquality(ChannelConformance):
    updates, examples = st.builds(Point, st.floats()), 20
    registry = Registry(
        overrides={"codecs": {f"{__name__.partition('.')[0]}.Point": Codec(operator.attrgetter("x"), Point)}}
    )

    def make(self):
        return LastValue(Point)
