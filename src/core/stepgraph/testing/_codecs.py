"""The suite for codecs."""

from __future__ import annotations

import marshal
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from types import FrameType
from typing import Any

from hypothesis import strategies as st

from stepgraph import Codec, Registry
from stepgraph._storage.values.codec import ValueCodec
from stepgraph.testing._laws import Suite, Violation, inapplicable, law, require, same, show, transcript
from stepgraph.testing._seeds import OtherSeeds

_CANARY = "stepgraph_conformance_canary"


def names_served(codec: Codec, kind: type) -> list[str]:
    """The names under which the codec would be given a value of that type, the nearest first."""
    bases = kind.__mro__ if codec.subclasses else [kind]
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in bases]


def _alike(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if callable(getattr(one, "equals", None)):  # a table, whose == gives another table
        return bool(one.equals(other))
    if hasattr(one, "dtype") and hasattr(one, "tolist"):
        return one.dtype == other.dtype and one.shape == other.shape and same(one.tolist(), other.tolist())
    return same(one, other)


def _shown(value: Any) -> str:
    has_repr = any("__repr__" in vars(base) for base in type(value).__mro__[:-1])
    return show(value) if has_repr else f"{type(value).__name__} with {show(value.__getstate__())}"


def _renamed(payload: Any, package: str) -> Any:
    """The payload, with a module that does not exist wherever it named the package."""
    if type(payload) is dict:
        return {key: _renamed(part, package) for key, part in payload.items()}
    if type(payload) in (list, tuple):
        return type(payload)(_renamed(part, package) for part in payload)
    return re.sub(rf"^{re.escape(package)}\b", _CANARY, payload) if type(payload) is str else payload


@contextmanager
def _watching() -> Iterator[list[str]]:
    """Collects the calls on this thread that could run code which stored data names."""
    seen: list[str] = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            owner = getattr(function, "__module__", None) or type(function.__self__).__module__
            if function in (eval, exec, marshal.loads) or (owner == "_pickle" and function.__name__.startswith("load")):
                seen.append(f"called {owner.lstrip('_')}.{function.__name__}")
        elif event == "call" and frame.f_code.co_name == "_find_and_load" and _CANARY in frame.f_locals["name"]:
            seen.append("imported a module that the data named")

    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield seen
    finally:
        sys.setprofile(before)


class CodecConformance(Suite):
    """Define ``make()`` to return the ``Codec``, and set ``values`` to a strategy for what it stores.

    Set ``covers`` to the name that it is offered under. Define ``equal`` if ``==`` overlooks part of a value.
    """

    values: st.SearchStrategy[Any]
    """A Hypothesis strategy for one value."""
    registry: Registry | None = None
    """Where to find codecs for the parts of a value, if not among the installed plugins."""

    def equal(self, one: Any, other: Any, /) -> bool:
        """Whether two values of one type are the same. By default by ``==``, or by attributes if they have none."""
        return _alike(one, other)

    def _codec(self) -> Codec:
        made: Codec = self.make()
        require(isinstance(made, Codec), f"make() must return a stepgraph.Codec, not {show(made)}.")
        return made

    def _name(self, kind: type) -> str:
        return self.covers or names_served(self._codec(), kind)[0]

    def _storage(self, name: str) -> ValueCodec:
        """What a graph stores values with, if this codec is offered under that name."""
        others = self.registry
        lent = {other: others.get("codecs", other) for other in others.names("codecs")} if others else {}
        return ValueCodec(Registry(overrides={"codecs": lent | {name: self._codec()}}))

    def _each_value(self, check: Callable[[Any, ValueCodec], object], *, share: float = 1.0) -> None:
        """Give ``check`` the values that the codec takes."""
        codec, storages, taken = self._codec(), dict[type, ValueCodec](), []

        def attempt(value: Any) -> None:
            with transcript(f"value = {_shown(value)}"):
                kind = type(value)
                if kind not in storages:
                    storages[kind] = self._storage(self._name(kind))
                if codec.encode(deepcopy(value)) is not NotImplemented:
                    taken.append(True)
                    check(deepcopy(value), storages[kind])

        self._search(self._strategy("values", "one value, such as st.builds(Money)"), attempt, share=share)
        require(taken, "Nothing was checked: encode() returned NotImplemented for every value.")

    def _expect(self, what: str, actual: Any, wanted: Any) -> None:
        require(type(actual) is type(wanted), f"{what} is a {type(actual).__name__}, not a {type(wanted).__name__}.")
        if not self.equal(actual, wanted):
            raise Violation(f"{what} is {_shown(actual)}, but should be {_shown(wanted)}.")

    @law
    def test_it_is_named_after_its_type(self) -> None:
        """A codec is offered as top_level_package.ClassName. It serves subclasses only with subclasses=True."""
        if self.covers is None:
            inapplicable("the suite does not set covers to the codec's name.")

        def check(value: Any, _: ValueCodec) -> None:
            served = names_served(self._codec(), type(value))
            require(self.covers in served, f"It is offered as {self.covers!r}, but is sought as {served[0]!r}.")

        self._each_value(check)

    @law
    def test_values_come_back(self) -> None:
        """encode gives what can be stored, and from that decode makes an equal value of the same type."""

        def check(value: Any, storage: ValueCodec) -> None:
            stored = storage.encode(deepcopy(value), "the value")
            self._expect("What comes back", storage.decode(stored, "the value"), value)

        self._each_value(check)

    @law
    def test_encoding_changes_nothing(self) -> None:
        """encode leaves the value as it is, and gives the same each time: that is how an edit is noticed."""

        def check(value: Any, storage: ValueCodec) -> None:
            before, first = deepcopy(value), storage.encode(value, "the value")
            self._expect("The value, after it was encoded,", value, before)
            require(storage.encode(value, "the value") == first, "A second encoding differs from the first.")

        self._each_value(check)

    @law
    def test_each_reading_is_its_own(self) -> None:
        """decode makes a new object each time, unless the value cannot be edited. Runs must not share one."""

        def check(value: Any, storage: ValueCodec) -> None:
            stored = storage.encode(value, "the value")
            one, other = (storage.decode(stored, "the value") for _ in range(2))
            require(one is not other or type(one).__hash__ is not None, "Two readings gave the same object.")

        self._each_value(check)

    @law
    def test_subclasses_keep_their_type(self) -> None:
        """With subclasses=True, a subclass comes back as itself. Or encode returns NotImplemented for it, or raises."""
        codec = self._codec()
        if not codec.subclasses:
            inapplicable("the codec does not declare subclasses=True.")
        derived: dict[type, type] = {}
        tried = []

        def check(value: Any, _: ValueCodec) -> None:
            kind, twin = type(value), copy(value)
            try:
                if kind not in derived:
                    derived[kind] = type(f"Derived{kind.__name__}", (kind,), {"__slots__": (), "__module__": __name__})
                object.__setattr__(twin, "__class__", derived[kind])
            except TypeError:  # a class that is written in C, or is final
                return
            tried.append(True)
            try:
                payload = codec.encode(twin)
            except Exception:
                return
            if payload is not NotImplemented:
                back = type(codec.decode(payload))
                require(back is derived[kind], f"A subclass of {kind.__name__} came back as a {back.__name__}.")

        self._each_value(check, share=0.25)
        if not tried:
            inapplicable("the kit cannot make a subclass of these values.")

    @law
    def test_decoding_runs_no_stored_code(self) -> None:
        """decode never unpickles, evaluates or imports what the data names: whoever wrote the store could run code."""
        codec = self._codec()

        def check(value: Any, storage: ValueCodec) -> None:
            stored = storage.encode(value, "the value")
            storage.decode(stored, "the value")  # so that the imports which the codec puts off are over
            with _watching() as seen:
                storage.decode(stored, "the value")
            tampered = _renamed(codec.encode(value), type(value).__module__.partition(".")[0])
            with _watching() as seen_later, suppress(Exception):
                codec.decode(tampered)
            seen += [what for what in seen_later if what.startswith("imported")]
            require(not seen, f"It {', and '.join(dict.fromkeys(seen))}.")

        self._each_value(check, share=0.25)

    @law
    def test_another_process_can_read_it(self) -> None:
        """What encode gives holds the whole value, and nothing that means something only in this process."""

        def pass_on(case: tuple[str, bytes]) -> Any:
            name, stored = case
            storage = self._storage(name)
            return storage.encode(storage.decode(stored, "the value"), "the value")

        elsewhere = OtherSeeds(self._pytest_item, ValueCodec(), pass_on)
        sent: dict[tuple[str, bytes], tuple[Any, ValueCodec]] = {}

        def note(value: Any, storage: ValueCodec) -> None:
            sent[self._name(type(value)), storage.encode(value, "the value")] = value, storage

        self._each_value(note, share=0.25)
        for case, results in elsewhere.results(sent, self.patience / 2):
            value, storage = sent[case]
            for result in results:
                require(isinstance(result, bytes), f"Reading {show(value)} in another process raised {result}")
                self._expect("What another process read and stored again", storage.decode(result, "the value"), value)
