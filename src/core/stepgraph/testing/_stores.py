"""The suite for stores."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import pytest

from stepgraph.config import get_store
from stepgraph.store.base import BaseStore, GetOp, IndexConfig, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from stepgraph.testing._graphs import BothWays, Runner, State, fan_out
from stepgraph.testing._laws import at_once, expect, inapplicable, law, require, show
from stepgraph.testing._processes import OtherProcess
from stepgraph.testing._shared import EVERYDAY_NAMES, RARE_NAMES, Shared, call_if_defined, closing, noise, opener_of
from stepgraph.testing._shelf import FILTERED, FILTERS, INDEX, LISTED, LISTINGS, VALUES, Shelf, shelf_in

_NO_EXPIRY = "the store does not declare supports_ttl = True."


class StoreConformance(Shared, BothWays):
    """Define ``make()`` to return the store, which need not be empty. The kit deletes what it puts.

    Define ``make_indexed`` too if it can search by meaning, and ``reopen`` and ``reopen_elsewhere`` if it outlives
    the process. The laws of expiry apply if it declares ``supports_ttl``.
    """

    def make_indexed(self, index: IndexConfig, /) -> BaseStore | None:
        """A store that embeds with this index, whose vectors have 3 numbers. By default there is none."""
        return None

    def _indexed(self) -> Any:
        store = self.make_indexed(INDEX.copy())
        return inapplicable("the suite does not define make_indexed().") if store is None else store

    @pytest.fixture
    def store(self) -> Iterator[Any]:
        with closing(self.make()) as made:
            yield made

    @law
    def test_it_is_a_store(self, store: Any) -> None:
        """make() returns an instance of a subclass of stepgraph.store.base.BaseStore."""
        require(isinstance(store, BaseStore), f"It returned {show(store)}.")

    @law
    def test_it_gives_back_what_was_put(self, store: Any, run: Runner) -> None:
        """get gives the dict that was last put, whole and with its JSON types, or None once it is deleted."""
        with shelf_in(store, run) as shelf:
            shelf.put("other", "k", {"n": 0})
            for value in (*VALUES, {"long": noise(1 << 19).hex()}):
                shelf.put("a", "k", value)
                expect("The value", shelf.value("a", "k"), value)
            shelf.put("a", "neighbour", {"n": 1})
            shelf.put("a", "k", None)
            shelf.put("a", "absent", None)
            expect("The value after it was deleted", shelf.value("a", "k"), None)
            expect("The list of keys left", shelf.keys(), ["k", "neighbour"])

    @law
    def test_items_have_their_address_and_times(self, store: Any, run: Runner) -> None:
        """An item has its namespace, its key and two times with a zone. Another put moves only updated_at."""
        with shelf_in(store, run) as shelf:
            shelf.put("a b", "k", {"n": 0})
            first = shelf.item("a b", "k")
            require(isinstance(first, Item), f"get() returned {show(first)}, but should return an Item.")
            expect("The item's address", (first.namespace, first.key), (shelf.at("a b"), "k"))
            require(first.created_at.tzinfo and first.updated_at.tzinfo, f"A time has no zone: {first}.")
            expect("The item that a search finds", [found == first for found in shelf.search()], [True])
            end, second = time.monotonic() + 2, first
            while second.updated_at <= first.updated_at:  # its clock may count whole seconds
                require(time.monotonic() < end, "updated_at stayed as it was after another put.")
                time.sleep(0.02)
                shelf.put("a b", "k", {"n": 1})
                second = shelf.item("a b", "k")
            require(second.created_at == first.created_at, "created_at changed after another put.")

    @law
    def test_it_holds_copies(self, store: Any, run: Runner) -> None:
        """Editing a value that was put, got or found does not change what the store holds."""
        with shelf_in(store, run) as shelf:
            given = {"list": [1]}
            shelf.put("a", "k", given)
            for how, value in {"put": given, "got": shelf.value("a", "k"), "found": shelf.search()[0].value}.items():
                value["list"].append(2)
                expect(f"The value, after the one that was {how} was edited,", shelf.value("a", "k"), {"list": [1]})

    @law
    def test_different_addresses_stay_apart(self, store: Any, run: Runner) -> None:
        """Different labels and keys never share an item. Text that the store cannot hold is refused, never altered."""
        with shelf_in(store, run) as shelf:
            held: dict[tuple[tuple[str, ...], str], dict[str, Any]] = {}
            for name in (*EVERYDAY_NAMES, *RARE_NAMES):
                for labels, key in (((name,), "k"), (("keys",), name), (("values",), str(len(held)))):
                    with suppress(*([Exception] if name in RARE_NAMES else [])):
                        shelf.put(labels, key, {"name": name})
                        held[labels, key] = {"name": name}
            for mark in ("", *",:/|"):
                for address in (((f"x{mark}y",), "z"), (("x",), f"y{mark}z"), (("x", "y"), "z")):
                    shelf.put(address[0], address[1], held.setdefault(address, {"n": len(held)}))
            for place, value in held.items():
                expect(f"The value at {show(place)}", shelf.value(*place), value)
            for name in EVERYDAY_NAMES:
                found = [item.namespace[1:] for item in shelf.search((name,))]
                expect(f"The list of namespaces that a search of {name!r} finds", found, [(name,)])

    @law
    def test_names_are_not_patterns(self, store: Any, run: Runner) -> None:
        """A listing or a delete takes a label or key literally, and a delete spares the namespaces below."""
        with shelf_in(store, run) as shelf:
            places: set[tuple[tuple[str, ...], str]] = {(("a", "below"), "a")}
            places.update(place for name in EVERYDAY_NAMES for place in (((name,), "a"), (("a",), name)))
            shelf.batch([PutOp(shelf.at(labels), key, {}) for labels, key in places])
            for name in ("a%", "a_", "?", "[a]"):
                expect(f"The list of namespaces with the prefix {name!r}", shelf.namespaces((name,)), [name])
                expect(f"The list of namespaces with the suffix {name!r}", shelf.namespaces(suffix=(name,)), [name])
            for name in ("a%", "a_", "a*", "a"):
                shelf.batch([PutOp(shelf.at((name,)), "a", None), PutOp(shelf.at("a"), name, None)])
                places -= {((name,), "a"), (("a",), name)}
                left = sorted((item.namespace[1:], item.key) for item in shelf.search())
                expect(f"The list of items left after deleting at {name!r}", left, sorted(places))

    @law
    def test_the_empty_prefix_covers_everything(self, store: Any, run: Runner) -> None:
        """A search of () covers every namespace."""
        with shelf_in(store, run) as shelf:
            shelf.put("a b", "k", {"shelf": shelf.root})
            found = run(store, "search", (), filter={"shelf": shelf.root})
            expect("The list of namespaces found", [item.namespace for item in found], [shelf.at("a b")])

    @law
    def test_a_batch_answers_in_order(self, store: Any, run: Runner) -> None:
        """batch takes any iterable, and gives one result for each operation, in order. The last put of a key wins."""
        with shelf_in(store, run) as shelf:
            at, other = shelf.at("a"), shelf.at("b")
            puts = [PutOp(at, key, value) for key, value in zip("kkllmm", [{"n": 0}, {"n": 1}] * 3, strict=True)]
            puts[3], puts[4] = PutOp(at, "l", None), PutOp(at, "m", None)
            expect("The list of results of six puts", shelf.batch(puts), [None] * 6)
            expect("The result of an empty batch", shelf.batch([]), [])
            listing = ListNamespacesOp((MatchCondition("prefix", at),))
            twice = [GetOp(at, "k")] * 2
            results = shelf.batch(
                [GetOp(at, "m"), SearchOp(at), PutOp(other, "k", {}), GetOp(at, "l"), listing, *twice]
            )
            shown = [(found.key, found.value) if isinstance(found, Item) else found for found in results]
            shown[1:2] = [len(found) if isinstance(found, list) else found for found in shown[1:2]]
            wanted = [("m", {"n": 1}), 2, None, None, [at], ("k", {"n": 1}), ("k", {"n": 1})]
            expect("The list of results of get, search, put, get, list, get and get", shown, wanted)

    @law
    def test_search_filters(self, store: Any, run: Runner) -> None:
        """search gives the items at or below the namespace that pass the filter, which applies before the limit."""
        with shelf_in(store, run) as shelf:
            shelf.put("ab", "outside", FILTERED["p"])
            for number, (key, value) in enumerate(FILTERED.items()):
                shelf.put("a below" if number % 2 else "a", key, value)
            for wanted, keys in FILTERS:
                expect(f"The list of keys for filter={wanted}", shelf.keys("a", filter=deepcopy(wanted)), list(keys))
                pages = [shelf.keys("a", filter=wanted, limit=1, offset=offset) for offset in range(len(keys))]
                expect(f"The list of pages of 1 for filter={wanted}", sorted(pages), [[key] for key in keys])

    @law
    def test_namespaces_are_listed(self, store: Any, run: Runner) -> None:
        """list_namespaces gives those that hold items and match, cut to max_depth, once each, sorted and then paged."""
        with shelf_in(store, run) as shelf:
            shelf.batch([PutOp(shelf.at(labels), key, {"n": 0}) for labels in (*LISTED, "emptied") for key in "kl"])
            shelf.batch([PutOp(shelf.at("emptied"), key, None) for key in "kl"])
            for options, wanted in LISTINGS:
                expect(f"The list for {options}, below the kit's own label,", shelf.namespaces(**options), wanted)

    @law
    def test_no_count_is_too_many(self, store: Any) -> None:
        """Pages cover every item and namespace once, and a large limit gives them all, however many there are."""
        with shelf_in(store) as shelf:
            names = [f"{number:04}" for number in range(1100)]
            shelf.batch([PutOp(shelf.at(name), name, {"name": name}) for name in names])
            expect("The list of keys with limit=5000", shelf.keys(limit=5000), names)
            pages = [shelf.keys(limit=400, offset=offset) for offset in range(0, 1600, 400)]
            expect("The list of lengths of pages of 400", [len(page) for page in pages], [400, 400, 300, 0])
            expect("The list of keys on those pages", sorted(key for page in pages for key in page), names)
            for name in (names[0], names[-1]):
                expect(f"The list of keys with the name {name}", shelf.keys(filter={"name": name}), [name])
            expect("The list of keys with limit=0", shelf.keys(limit=0), [])
            expect("The list of namespaces with limit=5000", shelf.namespaces(limit=5000), names)
            expect("The list of namespaces with offset=1050", shelf.namespaces(offset=1050), names[1050:])

    @law
    def test_parallel_nodes_share_it(self, store: Any, run: Runner) -> None:
        """The nodes of a graph, and any other threads, may use it at once, and no item is lost."""
        with shelf_in(store, run) as shelf:

            def put_some(name: object) -> None:
                for turn in range(5):
                    shelf.put("a", f"{name}-{turn}", {"n": turn})

            def work(state: State) -> State:
                require(get_store() is store, "The node was given another store.")
                put_some(state["item"])
                return {}

            run(fan_out(work, 4).compile(store=store), "invoke", {})
            at_once(partial(put_some, name) for name in range(4, 10))
            expect("The list of keys", shelf.keys(), [f"{name}-{turn}" for name in range(10) for turn in range(5)])

    @law
    def test_items_expire(self, store: Any) -> None:
        """An item lasts for the ttl of its last put, in minutes. A read with refresh_ttl starts that time again."""
        if not store.supports_ttl:
            inapplicable(_NO_EXPIRY)
        with shelf_in(store) as shelf:
            seconds, value, reads = 2, {"n": 0}, [time.monotonic()]
            for key in ("pinned", "got", "found"):
                shelf.put("kept", key, {"key": key}, ttl=seconds / 60)
            shelf.put("kept", "pinned", value, ttl=None)
            shelf.put("kept", "lasting", value, ttl=0.9)
            shelf.put("gone", "brief", value, ttl=seconds / 60)
            while shelf.item("gone", "brief", refresh_ttl=False):
                require(time.monotonic() < reads[0] + seconds + 4, f"An item with {seconds} seconds to live stayed.")
                shelf.item("kept", "got", refresh_ttl=True)
                shelf.search("kept", filter={"key": "found"}, refresh_ttl=True)
                time.sleep(0.1)
                call_if_defined(store, "sweep_ttl")
                reads.append(time.monotonic())
            require(time.monotonic() > reads[0] + seconds - 1, f"An item with {seconds} seconds to live went at once.")
            left = shelf.keys(refresh_ttl=False)
            stalled = max(b - a for a, b in zip(reads, [*reads[1:], time.monotonic()], strict=True)) > seconds / 4
            renewed = [key for key in ("found", "got") if key in left or not stalled]  # a busy machine is no fault
            expect("The list of keys left", left, [*renewed, "lasting", "pinned"])
            expect("The list of namespaces left", shelf.namespaces(), ["kept"])

    @law
    def test_search_ranks_by_meaning(self, run: Runner) -> None:
        """With a query, items come in order of the cosine of their closest indexed text, as it now is, with scores."""
        with closing(self._indexed()) as store, shelf_in(store, run) as shelf:
            texts = {"far": "y z", "same": "x", "long": "x x x x y y y y", "near": "x x x y"}
            for key, text in texts.items():
                shelf.put("a", key, {"text": text, "other": "x", "key": key})
            shelf.put("b", "outside", {"text": "x"})
            shelf.put("a", "unindexed", {"text": "x"}, index=False)
            ranked = partial(shelf.ranked, "a", query="x")
            expect("The ranking", ranked(), [("same", 1.0), ("near", 0.95), ("long", 0.71), ("far", 0.0)])
            expect("The ranking with limit=2, offset=1", ranked(limit=2, offset=1), [("near", 0.95), ("long", 0.71)])
            expect("The ranking with a filter and limit=1", ranked(filter={"key": "long"}, limit=1), [("long", 0.71)])
            shelf.put("a", "same", {"text": "x y y y"})
            shelf.put("a", "near", None)
            shelf.put("a", "long", {"text": "x"}, index=False)
            shelf.put("a", "far", {"text": "z", "one": "x y", "two": "x"}, index=["one", "two"])
            expect("The ranking after items were replaced and deleted", ranked(), [("far", 1.0), ("same", 0.32)])

    @law
    def test_ranking_covers_every_item(self) -> None:
        """A query is compared with every item in the namespace, not with the first or the last page of them."""
        with closing(self._indexed()) as store, shelf_in(store) as shelf:
            texts = ["x", *(f"x{' y' * (1 + n % 9)}{' z' * (n % 7)}" for n in range(1100)), "x x x y"]
            shelf.batch([PutOp(shelf.at("a"), f"{n:04}", {"text": text}) for n, text in enumerate(texts)])
            expect("The ranking of 1102 items", shelf.ranked("a", query="x", limit=2), [("0000", 1.0), ("1101", 0.95)])

    @law
    def test_vectors_outlive_the_instance(self) -> None:
        """Vectors are stored with their items, and the store that opener() makes has the same index."""
        with closing(self._indexed()) as store, shelf_in(store) as shelf:
            opener = opener_of(store) or inapplicable("the store has no opener().")
            shelf.put("a", "k", {"text": "x"})
            with closing(opener()) as other:
                ranking = Shelf(other, root=shelf.root).ranked("a", query="x")
            expect("The ranking in another instance", ranking, [("k", 1.0)])

    @law
    def test_reopening_loses_nothing(self, store: Any) -> None:
        """Instances share what is put and deleted. Opening, setting up and closing one change none of it."""
        with shelf_in(store) as shelf:

            def check(reader: Any, when: str) -> None:
                theirs = Shelf(reader, root=shelf.root)
                expect(f"The value {when}", theirs.value("a", "k"), {"n": 1})
                expect(f"The deleted value {when}", theirs.value("b", "k"), None)
                expect(f"The list of namespaces {when}", theirs.namespaces(), ["a"])

            for label in "ab":
                shelf.put(label, "k", {"n": 0})
                shelf.value(label, "k")  # which a store must not go on answering from memory
            changes = [PutOp(shelf.at("a"), "k", {"n": 1}), PutOp(shelf.at("b"), "k", None)]
            self._check_reopening(store, lambda writer: writer.batch(changes), check)

    @law
    def test_expiry_outlives_the_process(self, store: Any) -> None:
        """The time at which an item expires is stored with it, so it holds after the process that put it has died."""
        if not store.supports_ttl:
            inapplicable(_NO_EXPIRY)
        with shelf_in(store) as shelf:
            lives = {"brief": 0.2 / 60, "lasting": 10}
            shelf.batch([PutOp(shelf.at("a"), key, None) for key in lives])  # so that the shelf clears them
            with OtherProcess(self._opener(store)) as other:
                other("batch", [PutOp(shelf.at("a"), key, {}, ttl=minutes) for key, minutes in lives.items()])
            end = time.monotonic() + 3
            while time.monotonic() < end and shelf.item("a", "brief", refresh_ttl=False):
                time.sleep(0.1)
                call_if_defined(store, "sweep_ttl")
            expect("The list of keys left", shelf.keys(refresh_ttl=False), ["lasting"])

    @law
    def test_another_process_shares_it(self, store: Any) -> None:
        """Processes see each other's items at once, and an item outlives a process that is killed."""
        with shelf_in(store) as shelf:
            shelf.put("a", "k", {"by": "us"})
            with OtherProcess(self._opener(store)) as other:
                found = other("get", shelf.at("a"), "k")
                expect("The value in the other process", found and found.value, shelf.value("a", "k"))
                other("put", shelf.at("a"), "k", {"by": "them"})
            expect("The value after the other process was killed", shelf.value("a", "k"), {"by": "them"})
