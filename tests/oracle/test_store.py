"""The in-memory store answers as LangGraph's does."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding
from langgraph.store import base as their_base
from langgraph.store.memory import InMemoryStore as TheirStore

from stepgraph.store import base
from stepgraph.store.memory import InMemoryStore

numbers = st.integers(0, 3)
namespaces = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map(tuple)
patterns = st.none() | st.lists(st.sampled_from("ab*"), max_size=3).map(tuple)
extras = {"tags": st.lists(numbers, max_size=2), "meta": st.dictionaries(st.sampled_from("xy"), numbers)}
values = st.fixed_dictionaries({"n": numbers}, optional=extras)
comparisons = st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), numbers, min_size=1)
filters = st.fixed_dictionaries({}, optional={"n": numbers | comparisons, "absent": st.none(), **extras})
pages = st.fixed_dictionaries({}, optional={"limit": numbers, "offset": numbers})
puts = st.lists(st.tuples(namespaces, st.sampled_from("jk"), values), min_size=4, max_size=12)


def filled(items, **options):
    stores = TheirStore(**options), InMemoryStore(**options)
    for store in stores:
        for item in items:
            store.put(*item)
    return stores


def found(items):
    return [(item.namespace, item.key, item.value) for item in items]


@given(puts, namespaces, st.integers(0, 1), filters, pages)
def test_searches_agree(items, namespace, depth, wanted, page):
    theirs, ours = (found(store.search(namespace[:depth], filter=wanted, **page)) for store in filled(items))
    assert ours == theirs


@given(puts, patterns, patterns, st.none() | st.integers(1, 3), pages)
def test_listings_agree(items, prefix, suffix, depth, page):
    theirs, ours = (s.list_namespaces(prefix=prefix, suffix=suffix, max_depth=depth, **page) for s in filled(items))
    assert ours == theirs


def letters(texts):
    return [[text.count(letter) + 0.1 * len(text) for letter in "aeo"] for text in texts]


@settings(max_examples=30)
@given(
    st.lists(st.text("aeo", min_size=1, max_size=9), min_size=3, max_size=9, unique=True), st.text("aeo", min_size=1)
)
def test_scores_agree(texts, query):
    items = [(("docs",), text, {"title": text, "parts": [text + "!", text[::-1] + "a?"]}) for text in texts]
    stores = filled(items, index={"dims": 3, "embed": letters, "fields": ["title", "parts[*]"]})
    theirs, ours = (store.search((), query=query) for store in stores)
    assert {item.key: item.score for item in ours} == pytest.approx({item.key: item.score for item in theirs})
    assert [item.score for item in ours] == pytest.approx([item.score for item in theirs])


def test_a_langchain_model_ranks_alike_with_unindexed_items_last():
    class Model(DeterministicFakeEmbedding):
        def _get_embedding(self, seed):  # the base class needs numpy
            return [seed % 7, seed % 11, seed % 13]

    items = [(("docs",), "hidden", {"text": "x"}, False), *((("docs",), text, {"text": text}) for text in "abcd")]
    stores = filled(items, index={"dims": 3, "embed": Model(size=3)})
    theirs, ours = (found(asyncio.run(store.asearch(("docs",), query="b"))) for store in stores)
    assert ours == theirs
    assert ours[-1][1] == "hidden"


@pytest.mark.parametrize(
    "path",
    [
        "$",
        "a",
        "n",
        "z",
        "l",
        "d",
        "l[*]",
        "l[*].t",
        "l[-1]",
        "l[9]",
        "*",
        "d.*",
        "l.*",
        "l.*.t",
        "{a,d.q}",
        "d.{q,b}",
        "absent",
        "a.b",
        "d[*]",
        "m[0][1]",
    ],
)
def test_paths_reach_the_same_texts(path):
    value = {"a": "x", "n": 1, "z": None, "l": [{"t": "p"}, {"t": "é"}, 3], "d": {"q": "é", "b": {}}, "m": [[1, 2]]}
    assert base.tokenize_path(path) == their_base.tokenize_path(path)
    assert base.get_text_at_path(value, path) == their_base.get_text_at_path(value, path)


@pytest.mark.parametrize("kind", ["Item", "SearchItem"])
def test_items_print_alike(kind):
    moment = "2020-01-01T00:00:00+00:00"
    fields = {"namespace": ["a"], "key": "k", "value": {"n": 1}, "created_at": moment, "updated_at": moment}
    theirs, ours = (getattr(module, kind)(**fields) for module in (their_base, base))
    assert (repr(ours), ours.dict()) == (repr(theirs), theirs.dict())
