"""Names the laws that did not run, at the end of pytest's report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

INAPPLICABLE = "This law does not apply: "


def reason_of(report: Any) -> str | None:
    """Why the test's law did not run, if it was the kit that skipped it."""
    message = report.longrepr[-1] if report.skipped and isinstance(report.longrepr, tuple) else ""
    return message.partition(INAPPLICABLE)[2] or None


def not_run(reports: Iterable[Any]) -> Iterator[str]:
    """A line for each suite and reason, which names the laws."""
    laws: dict[tuple[str, str], dict[str, None]] = {}
    for report in reports:
        if reason := reason_of(report):
            suite, _, law = report.nodeid.partition("[")[0].rpartition("::")
            laws.setdefault((suite, reason), {})[law] = None
    for (suite, reason), names in laws.items():
        yield f"{suite} did not run {', '.join(names)}: {reason}"


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """A hook. The first suite that runs registers this module, so that its author need not."""
    lines = list(not_run(terminalreporter.stats.get("skipped", ())))
    if lines and not terminalreporter.config.getoption("conformance_of", None):  # the verdict has them
        terminalreporter.section("laws that did not run")
        for line in lines:
            terminalreporter.line(line)
