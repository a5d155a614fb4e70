"""The suite for reducers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from hypothesis import strategies as st

from stepgraph import Reducer
from stepgraph._storage.values.codec import ValueCodec
from stepgraph.errors import InvalidUpdateError
from stepgraph.testing._laws import Writable, call, expect, inapplicable, law, require, show, transcript
from stepgraph.testing._seeds import OtherSeeds


class _Calls:
    """Calls a reducer on copies of its arguments, and writes each call into a transcript."""

    def __init__(self, reducer: Reducer, lines: list[str]) -> None:
        self.reducer, self.lines = reducer, lines

    def __call__(self, current: Any, update: Any) -> Any:
        return deepcopy(self.directly(deepcopy(current), deepcopy(update)))

    def directly(self, current: Any, update: Any) -> Any:
        self.lines.append(call("reducer", current, update))
        result = self.reducer(current, update)
        self.lines[-1] += f"  # {show(result)}"
        return result

    def started(self, writes: Sequence[Any]) -> Sequence[Any]:
        """The writes, after the starting value if there is one."""
        return [self.reducer.initial(), *writes] if self.reducer.initial else writes

    def fold(self, writes: Sequence[Any]) -> Any:
        """What a state key holds after these writes."""
        value, *rest = self.started(writes)
        for write in rest:
            value = self(value, write)
        return deepcopy(value)


class ReducerConformance(Writable):
    """Define ``make()`` to return the ``Reducer``, and set ``updates`` to a strategy for one write.

    Give it options with ``bind``. It may refuse any write with ``InvalidUpdateError``, as long as it takes some.
    """

    def _reducer(self) -> Reducer:
        made: Reducer = self.make()
        require(isinstance(made, Reducer), f"make() must return a stepgraph.Reducer, not {show(made)}.")
        return made

    def _each_case(self, check: Callable[[_Calls, list[Any], Any, Any], object], *, declared: str = "") -> None:
        """Give ``check`` the reducer, some earlier writes, and two more."""
        reducer, writes, checked = self._reducer(), self._writes(), []
        if declared and not getattr(reducer, declared):
            inapplicable(f"the reducer does not declare {declared}=True.")

        def attempt(case: tuple[list[Any], Any, Any]) -> None:
            with transcript() as lines, suppress(InvalidUpdateError):
                check(_Calls(reducer, lines), *case)
                checked.append(True)

        self._search(st.tuples(st.lists(writes, max_size=5), writes, writes), attempt)
        require(checked, "Nothing was checked: every case was refused with InvalidUpdateError.")

    @law
    def test_it_is_deterministic(self) -> None:
        """The same writes always give the same value."""

        def check(reducer: _Calls, earlier: list[Any], a: Any, b: Any) -> None:
            first = reducer.fold([*earlier, a, b])
            expect("The second result", reducer.fold([*earlier, a, b]), first)

        self._each_case(check)

    @law
    def test_the_hash_seed_does_not_matter(self) -> None:
        """Every process gets the same value from the same writes. Sort sets, and avoid hash()."""
        reducer, cases = self._reducer(), list[list[Any]]()
        elsewhere = OtherSeeds(self._pytest_item, ValueCodec(), lambda writes: _Calls(reducer, []).fold(writes))

        def note(f: _Calls, earlier: list[Any], a: Any, b: Any) -> None:
            f.fold([*earlier, a, b])  # a case that is refused ends here
            cases.append([*earlier, a, b])

        self._each_case(note)
        if found := elsewhere.disagreement(cases, self.patience / 2):
            writes, ours, theirs = found
            expect(f"In another process, the value after the writes {show(writes)}", theirs, ours)

    @law
    def test_it_leaves_its_arguments_unchanged(self) -> None:
        """A reducer edits neither the current value nor the update."""

        def check(reducer: _Calls, earlier: list[Any], a: Any, b: Any) -> None:
            value, *writes = map(deepcopy, reducer.started([*earlier, a, b]))
            for write in writes:
                before = deepcopy((value, write))
                result = reducer.directly(value, write)
                expect("The current value, after the call,", value, before[0])
                expect("The update, after the call,", write, before[1])
                value = result

        self._each_case(check)

    @law
    def test_associative(self) -> None:
        """associative=True: two updates can be combined first, so that f(f(x, a), b) equals f(x, f(a, b))."""

        def check(f: _Calls, earlier: list[Any], a: Any, b: Any) -> None:
            x = f.fold(earlier or [a])
            wanted = f(f(x, a), b)
            expect("f(x, f(a, b))", f(x, f(a, b)), wanted)

        self._each_case(check, declared="associative")

    @law
    def test_commutative(self) -> None:
        """commutative=True: order does not matter, so f(a, b) equals f(b, a), and any two updates can be swapped."""

        def check(f: _Calls, earlier: list[Any], a: Any, b: Any) -> None:
            wanted = f(a, b)
            expect("f(b, a)", f(b, a), wanted)
            wanted = f.fold([*earlier, a, b])
            expect("The result with the last two updates swapped", f.fold([*earlier, b, a]), wanted)

        self._each_case(check, declared="commutative")

    @law
    def test_idempotent(self) -> None:
        """idempotent=True: an update that is applied twice in a row has the effect of one."""

        def check(f: _Calls, earlier: list[Any], a: Any, _: Any) -> None:
            once = f.fold([*earlier, a])
            expect("The result of applying it again", f(once, a), once)

        self._each_case(check, declared="idempotent")
