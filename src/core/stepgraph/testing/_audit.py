"""The pytest plugin behind the conformance command. It runs only suites, and gives the verdict on a package."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from stepgraph import Codec, Reducer, testing
from stepgraph.testing._laws import Suite
from stepgraph.testing._offers import Offer, inspect_distribution
from stepgraph.testing._summary import not_run, reason_of

_SUITES: dict[str, type[Suite]] = {
    "channels": testing.ChannelConformance,
    "reducers": testing.ReducerConformance,
    "checkpointers": testing.CheckpointerConformance,
    "executors": testing.ExecutorConformance,
    "stores": testing.StoreConformance,
    "caches": testing.CacheConformance,
    "codecs": testing.CodecConformance,
    "observers": testing.ObserverConformance,
}
_SUITE_IS_OPTIONAL = ("stores", "caches", "codecs", "observers")
"""Version 0.1 had no suites for these, and a package that conformed then still does."""
_MADE = pytest.StashKey[list[object]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--conformance-of", metavar="DISTRIBUTION", help="the package that the suites must prove")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Audit(config.getoption("conformance_of")))


def _laws_of(suite: type[Suite]) -> dict[str, Any]:
    """The laws as the kit states them, whatever a subclass has put in their place."""
    kit = next(base for base in suite.__mro__ if base.__module__.startswith(f"{testing.__name__}._"))
    return {name: getattr(kit, name) for name in dir(kit) if name.startswith("test_")}


def _is_bound_from(made: Reducer, offered: Reducer) -> bool:
    """Whether ``made`` is the offered reducer, with the same laws and perhaps more options."""
    ours, theirs = partial(made.fn), partial(offered.fn)  # a partial of a partial is flattened
    return (
        replace(made, fn=offered.fn) == offered
        and (ours.func, ours.args) == (theirs.func, theirs.args)
        and theirs.keywords.items() <= ours.keywords.items()
    )


class _Audit:
    def __init__(self, name: str) -> None:
        self._name = name
        self._offers, self._problems = inspect_distribution(name)
        self._tried: dict[tuple[str, str], set[str]] = {}
        """The suites that made each plugin."""
        self._unproved: dict[str, set[str]] = {}
        """The laws that each suite has yet to pass."""
        self._broken: dict[str, set[str]] = {}
        self._verdicts: list[str] = []
        self._warnings: list[str] = []
        self._skipped: list[Any] = []

    def _subjects(self, suite: Suite, made: object) -> Iterator[Offer]:
        offers = [offer for offer in self._offers if isinstance(suite, _SUITES.get(offer.kind, ()))]
        # A suite for one registered class proves nothing of a registered class that it derives from.
        nearest = next((cls for cls in type(made).__mro__ if any(offer.plugin is cls for offer in offers)), None)
        for offer in offers:
            if isinstance(offer.plugin, Reducer):
                matches = isinstance(made, Reducer) and _is_bound_from(made, offer.plugin)
            elif isinstance(offer.plugin, Codec):  # a hook may build a new one on each call, so it goes by name
                matches = offer.name == suite.covers or offer.plugin == made
            else:
                matches = offer.plugin is nearest if isinstance(offer.plugin, type) else offer.name == suite.covers
            if matches:
                yield offer

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        ours = {item: issubclass(getattr(item, "cls", None) or object, Suite) for item in items}
        config.hook.pytest_deselected(items=[item for item in items if not ours[item]])
        items[:] = filter(ours.get, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        """Note what the suite makes, whether a law or one of its own fixtures asks."""
        made, make = item.stash.setdefault(_MADE, []), item.instance.make

        def noting() -> Any:
            made[:] = [plugin := make()]
            return plugin

        item.instance.make = noting

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any, Any]:
        """What a test showed travels on its report, as pytest-xdist may have run it in another process."""
        suite, laws = item.instance, _laws_of(item.cls)
        subjects = [offer[:2] for made in item.stash.get(_MADE, ()) for offer in self._subjects(suite, made)]
        report = yield
        law = item.originalname if laws.get(item.originalname) is item.function else None
        report.conformance = [item.parent.nodeid, list(laws), law, subjects]
        return report

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not hasattr(report, "conformance"):  # the report of a worker that crashed
            return
        suite, laws, law, subjects = report.conformance
        unproved = self._unproved.setdefault(suite, set(laws))
        if report.skipped:
            self._skipped.append(report)
        for kind, name in subjects:
            self._tried.setdefault((kind, name), set()).add(suite)
        if report.failed or hasattr(report, "wasxfail"):
            self._broken.setdefault(suite, set()).add(law or report.nodeid)
        elif report.when == "call" and (report.passed or reason_of(report)):
            unproved.discard(law)

    def _judge(self, offer: Offer) -> None:
        what, suites = f"{offer.kind[:-1]} {offer.name!r}", sorted(self._tried.get((offer.kind, offer.name), ()))
        if not suites and offer.kind not in _SUITES.keys() - _SUITE_IS_OPTIONAL:
            self._verdicts.append(f"The {what} loads.")
        if offer.kind not in _SUITES:
            return
        if not suites:
            function = not isinstance(offer.plugin, type | Reducer)
            (self._warnings if offer.kind in _SUITE_IS_OPTIONAL else self._problems).append(
                f"No suite ran for the {what}. It needs a class Test...({_SUITES[offer.kind].__name__}) that is not "
                f"skipped, whose make() returns it{f', with covers = {offer.name!r}' if function else ''}. "
                "Put that in a file test_*.py in the package's sources, or name the file with --tests."
            )
        elif not any(self._unproved[suite] or suite in self._broken for suite in suites):
            self._verdicts.append(f"The {what} passes {', '.join(suites)}.")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for offer in self._offers:
            self._judge(offer)
        for suite, unproved in self._unproved.items():
            if suite in self._broken:
                self._problems.append(f"{suite} fails {', '.join(sorted(self._broken[suite]))}.")
            elif unproved:
                self._problems.append(f"{suite} skips or replaces {', '.join(sorted(unproved))}.")
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and not self._broken:
            self._problems.append("pytest could not run the suites. Its reason is above.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED if self._problems else pytest.ExitCode.OK

    def pytest_unconfigure(self) -> None:
        """Not in pytest's summary, so that the verdict is the last line."""
        marked = {"ok": self._verdicts, "skip": not_run(self._skipped), "warn": self._warnings, "FAIL": self._problems}
        lines = [f"{mark:6}{line}" for mark, some in marked.items() for line in some]
        if lines:
            verdict = "does not conform" if self._problems else "conforms"
            print("", *lines, f"{self._name} {verdict}.", sep="\n")
