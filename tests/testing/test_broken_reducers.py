"""Reducers with one fault each, which the kit must find."""

import itertools
import operator

from hypothesis import strategies as st

from stepgraph import Reducer
from stepgraph.errors import InvalidUpdateError
from stepgraph.testing import ReducerConformance
from testing.rejection import laws, laws_proved, rejects

LISTS, CLOCK = st.lists(st.integers(0, 9), max_size=3), itertools.count()


def reducer(law, made, saying, updates=LISTS):
    return rejects(ReducerConformance, law, lambda: made, saying, updates=updates)


def refuse(current, update):
    raise InvalidUpdateError("never")


def drain(current, update):
    return current + [update.pop() for _ in list(update)]


def merge_into_nested(current, update):
    merged = dict(current)
    for key, items in update.items():
        merged.setdefault(key, []).extend(items)
    return merged


TestNotAReducer = reducer("it_is_deterministic", operator.add, "must return a stepgraph.Reducer")
TestRefusesEverything = reducer("it_is_deterministic", Reducer(refuse), "Nothing was checked")
TestReadsAClock = reducer("it_is_deterministic", Reducer(lambda _, new: [*new, next(CLOCK)]), "second result")
TestStartsFromAClock = reducer("it_is_deterministic", Reducer(operator.add, initial=lambda: [next(CLOCK)]), "second")
TestEditsCurrent = reducer("it_leaves_its_arguments_unchanged", Reducer(operator.iadd), "The current value")
TestEditsUpdate = reducer("it_leaves_its_arguments_unchanged", Reducer(drain), "The update")
TestEditsDeepDown = reducer(
    "it_leaves_its_arguments_unchanged",
    Reducer(merge_into_nested, initial=dict),
    "The current value",
    st.dictionaries(st.just("key"), LISTS),
)
TestSubtraction = reducer("associative", Reducer(operator.sub, associative=True), r"f\(a, b\)\) is", st.integers())
TestRounding = reducer("associative", Reducer(operator.add, associative=True), "should be", st.floats(0, 1))
TestConcatenation = reducer("commutative", Reducer(operator.add, commutative=True), r"f\(b, a\) is")
TestAveraging = reducer(
    "commutative", Reducer(lambda a, b: (a + b) / 2, commutative=True), "swapped", st.integers(0, 9)
)
TestAddition = reducer("idempotent", Reducer(operator.add, initial=int, idempotent=True), "again is 2", st.integers())
TestOrderOfASet = reducer(
    "the_hash_seed_does_not_matter",
    Reducer(lambda current, update: list({*current, *update})),
    "In another process",
    st.lists(st.sampled_from("abc"), max_size=3),
)
TestPicksByHash = reducer(
    "the_hash_seed_does_not_matter", Reducer(lambda a, b: min(a, b, key=hash)), "In another process", st.text()
)


def test_every_law_has_a_broken_plugin():
    assert laws_proved(globals(), ReducerConformance) == laws(ReducerConformance)
