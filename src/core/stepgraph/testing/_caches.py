"""The suite for caches."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from uuid import uuid4

import pytest

from stepgraph.cache.base import BaseCache, FullKey
from stepgraph.graph import START, StateGraph
from stepgraph.testing._graphs import BothWays, Runner, State
from stepgraph.testing._laws import at_once, expect, law, require, show
from stepgraph.testing._processes import OtherProcess
from stepgraph.testing._shared import AWKWARD_BYTES, EVERYDAY_NAMES, RARE_NAMES, Shared, closing, noise
from stepgraph.types import CachePolicy


def _for_good(values: Mapping[FullKey, bytes]) -> dict[FullKey, tuple[bytes, None]]:
    return {key: (value, None) for key, value in values.items()}


def _expect_held(found: Any, wanted: Mapping[FullKey, bytes], when: str = "") -> None:
    """Require a result of ``get``, and name the first key that is wrong."""
    require(isinstance(found, Mapping), f"get() returned {show(found)}, but should return a dict.")
    for key in (*wanted, *found):
        what = f"The value of {show(key)} {when}".strip()
        expect(what, found.get(key, "absent"), wanted.get(key, "absent"))


class CacheConformance(Shared, BothWays):
    """Define ``make()`` to return the cache. The kit clears all of it, so give it one that holds nothing of value.

    Define ``reopen`` and ``reopen_elsewhere`` too if it outlives the process.
    """

    @pytest.fixture
    def cache(self) -> Iterator[Any]:
        with closing(self.make()) as made:
            yield made

    @pytest.fixture
    def ns(self) -> tuple[str, ...]:
        return (f"conformance-{uuid4().hex}",)

    @law
    def test_it_is_a_cache(self, cache: Any) -> None:
        """make() returns an instance of a subclass of stepgraph.cache.base.BaseCache."""
        require(isinstance(cache, BaseCache), f"It returned {show(cache)}.")

    @law
    def test_it_gives_back_what_was_set(self, cache: Any, run: Runner, ns: Any) -> None:
        """get gives the bytes last set for each key that it was asked for, and leaves out those that it lacks."""
        values = {(ns, str(number)): data for number, data in enumerate([*AWKWARD_BYTES, noise(3 << 20)])}
        _expect_held(run(cache, "get", list(values)), {}, "before it was set")
        run(cache, "set", _for_good(values))
        run(cache, "set", {})
        _expect_held(run(cache, "get", [(ns, "absent"), *values]), values)
        _expect_held(run(cache, "get", []), {}, "when no key was asked for")
        run(cache, "set", {(ns, "1"): (b"new", None)})
        _expect_held(run(cache, "get", [(ns, "1")]), {(ns, "1"): b"new"}, "after it was set again")
        _expect_held(run(cache, "get", list(values)), values | {(ns, "1"): b"new"}, "on a later reading")

    @law
    def test_different_keys_stay_apart(self, cache: Any, run: Runner, ns: Any) -> None:
        """Any text can be a label or a name, and different keys never share a value, however they might be joined."""
        names = [*EVERYDAY_NAMES, *RARE_NAMES]
        keys = [*((ns, name) for name in names), *(((*ns, name), "k") for name in names), ((*ns, "x", "y"), "z")]
        for mark in ("", *".,:/|\x00 "):
            keys += [((*ns, f"x{mark}y"), "z"), ((*ns, "x"), f"y{mark}z")]
        values = {key: b"%d" % number for number, key in enumerate(keys)}
        run(cache, "set", _for_good(values))
        _expect_held(run(cache, "get", keys), values)

    @law
    def test_clear_forgets_what_it_is_told(self, cache: Any, run: Runner, ns: Any) -> None:
        """clear(namespaces) forgets exactly those namespaces, clear([]) nothing, and clear() everything."""
        spaces = [ns, (*ns, "a", "below"), *((*ns, name) for name in EVERYDAY_NAMES)]
        values = {(space, name): b"x" for space in spaces for name in "kl"}
        keys = list(values)
        run(cache, "set", _for_good(values))
        for labels in ([], ["absent"], ["a%", "a*"], ["a_", "?", "[a]"], ["a"]):
            doomed = [(*ns, label) for label in labels]
            run(cache, "clear", doomed)
            values = {key: value for key, value in values.items() if key[0] not in doomed}
            _expect_held(run(cache, "get", keys), values, f"after clear({doomed})")
        run(cache, "clear")
        _expect_held(run(cache, "get", keys), {}, "after clear()")

    @law
    def test_no_count_is_too_many(self, cache: Any, ns: Any) -> None:
        """set, get and clear each deal with every key, however many there are."""
        values = {(ns, str(number)): b"%d" % number for number in range(2500)}
        cache.set(_for_good(values))
        _expect_held(cache.get(list(values)), values)
        cache.clear([ns])
        _expect_held(cache.get(list(values)), {}, "after its namespace was cleared")

    @law
    def test_values_expire(self, cache: Any, run: Runner, ns: Any) -> None:
        """A value lasts for the seconds that it was last set with, or with None for good. Reading does not renew it."""
        brief, shortened, lasting, extended, pinned = (
            (ns, name) for name in ("brief", "shortened", "lasting", "extended", "pinned")
        )
        run(cache, "set", {extended: (b"x", 1), pinned: (b"x", 1), shortened: (b"x", None)})
        lives = {brief: 1, shortened: 1, lasting: 50, extended: 50, pinned: None}
        run(cache, "set", {key: (b"x", seconds) for key, seconds in lives.items()})
        start = time.monotonic()
        while (age := time.monotonic() - start) < 3 and (run(cache, "get", [brief, shortened]) or age < 1.1):
            time.sleep(0.1)
        kept = dict.fromkeys([lasting, extended, pinned], b"x")
        _expect_held(run(cache, "get", list(lives)), kept, "once 1 second had passed, and 50 had not,")

    @law
    def test_threads_can_share_it(self, cache: Any, run: Runner, ns: Any) -> None:
        """Any thread may call it at any time, and no value is lost."""

        def work(name: str) -> None:
            for turn in range(15):
                values = {(ns, f"{name}{turn}"): name.encode()}
                run(cache, "set", _for_good(values))
                _expect_held(run(cache, "get", list(values)), values, "just after it was set")

        at_once(partial(work, name) for name in "abcdef")
        values = {(ns, f"{name}{turn}"): name.encode() for name in "abcdef" for turn in range(15)}
        _expect_held(cache.get(list(values)), values)

    @law
    def test_a_graph_reuses_results(self, cache: Any, run: Runner) -> None:
        """A cached node runs once for each input, and again after the graph's cache is cleared."""
        builder = StateGraph(State).add_node("work", lambda _: {"log": [uuid4().hex]}, cache_policy=CachePolicy())
        graph, item = builder.add_edge(START, "work").compile(cache=cache), uuid4().hex
        first = run(graph, "invoke", {"item": item})["log"]
        expect("The second run's result", run(graph, "invoke", {"item": item})["log"], first)
        require(run(graph, "invoke", {"item": [item]})["log"] != first, "Another input got the first one's result.")
        run(graph, "clear_cache")
        require(run(graph, "invoke", {"item": item})["log"] != first, "The result outlived clear_cache().")

    @law
    def test_reopening_loses_nothing(self, cache: Any, ns: Any) -> None:
        """Instances share what is set and cleared. Opening, setting up and closing one change none of it."""
        values, cleared = {(ns, "k"): b"kept"}, ((*ns, "cleared"), "k")

        def write(writer: Any) -> None:
            writer.set(_for_good(values))
            writer.clear([cleared[0]])

        cache.set(_for_good(dict.fromkeys([*values, cleared], b"old")))
        cache.get([*values, cleared])  # which a cache must not go on answering from memory
        self._check_reopening(
            cache, write, lambda reader, when: _expect_held(reader.get([*values, cleared]), values, when)
        )

    @law
    def test_another_process_shares_it(self, cache: Any, ns: Any) -> None:
        """Processes see each other's values at once, and a value outlives a process that is killed."""
        ours, theirs = {(ns, "ours"): b"1"}, {(ns, "theirs"): b"2"}
        cache.set({key: (value, 600) for key, value in ours.items()})
        with OtherProcess(self._opener(cache)) as other:
            _expect_held(other("get", [*ours, *theirs]), ours, "in the other process")
            _expect_held(cache.get(list(theirs)), {}, "before it was set")
            other("set", _for_good(theirs))
        _expect_held(cache.get([*ours, *theirs]), ours | theirs, "after the other process was killed")

    @law
    def test_expiry_outlives_the_process(self, cache: Any, ns: Any) -> None:
        """The time at which a value expires is stored with it, so it holds after the process that set it has died."""
        brief, lasting = (ns, "brief"), (ns, "lasting")
        with OtherProcess(self._opener(cache)) as other:
            other("set", {brief: (b"x", 1), lasting: (b"x", 600)})
        end = time.monotonic() + 3
        while time.monotonic() < end and cache.get([brief]):
            time.sleep(0.1)
        _expect_held(cache.get([brief, lasting]), {lasting: b"x"}, "once 1 second had passed, and 600 had not,")
