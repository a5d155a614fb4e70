"""What all suites share: how a law is stated, searched for a counter-example, and reported."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial, wraps
from inspect import cleandoc
from threading import Barrier, Thread
from time import monotonic
from typing import Any, NoReturn, TypeVar, cast

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from stepgraph.testing import _summary

T = TypeVar("T")
Check = TypeVar("Check", bound=Callable[..., None])


class Violation(AssertionError):
    """What the kit saw a plugin do wrong."""


class _ShrunkEnough(BaseException):
    """Ends the search for a smaller counter-example in time to report the one in hand."""


class Suite:
    """The base of every suite. It is not abstract, because pytest passes over abstract classes in silence."""

    examples: int = 100
    """How many random cases each law tries."""
    patience: float = 120.0
    """Seconds after which a law that has not ended counts as broken."""
    covers: str | None = None
    """The entry point's name. Needed only where that names a function, so ``make`` cannot show it."""

    _pytest_item: pytest.Item | None = None

    @pytest.fixture(autouse=True)
    def _under_pytest(self, request: pytest.FixtureRequest) -> None:
        self._pytest_item = request.node
        if not request.config.pluginmanager.is_registered(_summary):
            request.config.pluginmanager.register(_summary)

    @property
    def _moment(self) -> float:
        """Seconds to wait for something that a sound plugin does at once."""
        return min(5.0, self.patience / 4)

    def _strategy(self, name: str, of: str) -> st.SearchStrategy[Any]:
        strategy = getattr(self, name, None)
        if not isinstance(strategy, st.SearchStrategy):
            raise Violation(
                f"Nothing was checked: {type(self).__name__} must set {name} to a Hypothesis strategy for {of}."
            )
        return strategy

    def make(self) -> Any:
        """Return a new instance of the plugin."""
        raise Violation(f"Nothing was checked: {type(self).__name__} must define make(self), returning the plugin.")

    def _search(self, cases: st.SearchStrategy[T], check: Callable[[T], object], *, share: float = 1.0) -> None:
        """Raise what ``check`` raises for the smallest case that fails. Slow laws try a ``share`` of the cases."""
        require(self.examples > 0, f"Nothing was checked: examples is {self.examples}.")

        @settings(
            max_examples=max(1, int(self.examples * share)),
            derandomize=True,
            database=None,
            deadline=None,
            print_blob=False,
            report_multiple_bugs=False,
            phases=(Phase.generate, Phase.shrink),
            suppress_health_check=list(HealthCheck),
        )
        @given(cases)
        def attempt(case: T) -> None:
            if failures and monotonic() > enough:
                raise _ShrunkEnough
            try:
                check(case)
            except Exception as error:
                failures[:] = [error]
                raise

        failures: list[Exception] = []
        enough = monotonic() + self.patience / 2
        try:
            attempt()
        except (Exception, _ShrunkEnough):
            if not failures:
                raise
        if failures:  # the plugin's own failure, even where Hypothesis would report that it comes and goes
            raise failures[0]


class Writable(Suite):
    """A suite for a plugin that takes writes."""

    updates: st.SearchStrategy[Any]
    """A Hypothesis strategy for one write."""

    def _writes(self) -> st.SearchStrategy[Any]:
        return self._strategy("updates", "one write, such as st.integers()")


def inapplicable(reason: str) -> NoReturn:
    """Skip a law that the plugin or its suite gives no way to check. The conformance command accepts no other skip."""
    pytest.skip(_summary.INAPPLICABLE + reason)


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Start ``work`` on a daemon thread, so that a plugin that hangs cannot keep pytest alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def at_once(works: Iterable[Callable[[], T]]) -> list[T]:
    """Start each piece of work on a thread of its own, all together, and give their results once all have ended."""
    pieces = list(works)
    start = Barrier(len(pieces))

    def together(work: Callable[[], T]) -> T:
        start.wait()
        return work()

    futures = [in_thread(partial(together, work)) for work in pieces]
    wait(futures)
    return [future.result() for future in futures]


def law(check: Check) -> Check:
    """Make a test of a method whose docstring states a law. A failure quotes it."""
    statement = " ".join(cleandoc(check.__doc__ or check.__name__).split())

    @wraps(check)
    def test(self: Suite, **fixtures: Any) -> None:
        __tracebackhide__ = True
        outcome = in_thread(partial(check, self, **fixtures))
        ended = wait([outcome], self.patience).done
        error = outcome.exception() if ended else Violation(f"It had not ended after {self.patience:g} seconds.")
        if not isinstance(error, Exception):
            return outcome.result()
        notes = [note for note in getattr(error, "__notes__", ()) if not note.startswith(("Falsifying", "Failing"))]
        seen = str(error) if isinstance(error, Violation) else f"It raised {type(error).__name__}: {error}"
        report = "\n\n".join([f"Broken law: {statement}", seen, *notes])
        if isinstance(error, Violation):
            pytest.fail(report, pytrace=False)
        raise AssertionError(report) from error

    return cast(Check, test)


@contextmanager
def transcript(*opening: str) -> Iterator[list[str]]:
    """A list for what has been done so far, which a failure inside the block shows as its counter-example."""
    lines = list(opening)
    try:
        yield lines
    except Exception as error:
        error.add_note("\n    ".join(["Counter-example:", *lines]))
        raise


def show(value: object) -> str:
    """A repr that is short enough to read."""
    text = repr(value)
    return text if len(text) <= 300 else f"{text[:200]} ... {text[-80:]}"


def call(name: str, *args: object) -> str:
    """A call as source code."""
    return f"{name}({', '.join(map(show, args))})"


def require(holds: object, otherwise: str) -> None:
    """An assertion that ``python -O`` leaves in."""
    if not holds:
        raise Violation(otherwise)


def same(one: Any, other: Any) -> bool:
    """Equality with exact types, which also serves for NaN, arrays and objects that have no ``__eq__``."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple | deque):
        return len(one) == len(other) and all(map(same, one, other))
    if not any("__eq__" in vars(base) for base in type(one).__mro__[:-1]):
        return same(one.__getstate__(), other.__getstate__())
    if getattr(one, "shape", None) != getattr(other, "shape", None):
        return False
    equal = one == other
    if not isinstance(equal, bool):
        return bool(equal.all())
    return equal or (one != one and other != other)


def expect(what: str, actual: object, wanted: object) -> None:
    """Require equality, and show both sides if it fails."""
    if not same(actual, wanted):
        raise Violation(f"{what} is {show(actual)}, but should be {show(wanted)}.{_difference(actual, wanted)}")


def _difference(actual: object, wanted: object) -> str:
    """Where two lists part, if they are too long to be shown whole."""
    if not (isinstance(actual, list) and isinstance(wanted, list)) or show(wanted) == repr(wanted):
        return ""
    if len(actual) != len(wanted):
        return f" It has {len(actual)} items, not {len(wanted)}."
    return f" They first differ at index {list(map(same, actual, wanted)).index(False)}."


@contextmanager
def raises(kind: type[BaseException], what: str) -> Iterator[None]:
    """Require the block to raise ``kind``."""
    try:
        yield
    except kind:
        return
    raise Violation(f"{what} should raise {kind.__name__}, but did not.")
