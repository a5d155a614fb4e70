"""Turns a broken plugin into a test that passes only if the named law rejects it."""

from functools import wraps

import pytest

from stepgraph.testing import JoinConformance

FAILURES = (pytest.fail.Exception, AssertionError)


def laws(suite):
    """The suite's laws. For the join variant, those that it adds."""
    names = vars(suite) if suite is JoinConformance else dir(suite)
    return {name for name in names if name.startswith("test_")}


def rejects(suite, law, make, saying, **attributes):
    """A test class that runs one law on ``make()``, and requires a failure that says ``saying``."""
    check = getattr(suite, f"test_{law}")

    @wraps(check)
    def test(self, **fixtures):
        with pytest.raises(FAILURES, match=f"(?s)^Broken law: .*{saying}"):
            try:
                check(self, **fixtures)
            except pytest.skip.Exception as skip:
                if "does not apply" in str(skip):
                    raise RuntimeError("The law did not run, so it rejected nothing.") from skip
                raise

    members = {name: None for name in dir(suite) if name.startswith("test_")}
    members |= {f"test_{law}": test, "make": lambda self: make(), "suite": suite, "law": f"test_{law}", **attributes}
    return type("Rejection", (suite,), members)


def laws_proved(namespace, suite):
    """The laws for which a module has a broken plugin."""
    return {found.law for found in namespace.values() if getattr(found, "suite", None) is suite}
