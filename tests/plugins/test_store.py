"""The in-memory store, and the base class that other stores build on."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.config import get_store
from stepgraph.errors import StepgraphWarning
from stepgraph.graph import START, StateGraph
from stepgraph.store.base import (
    BaseStore,
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    get_text_at_path,
)
from stepgraph.store.memory import InMemoryStore

DOCS = ("docs",)


def letters(texts):
    return [[text.count("a"), text.count("b")] for text in texts]


async def async_letters(texts):
    return letters(texts)


class LettersModel:
    def embed_documents(self, texts):
        return letters(texts)

    def embed_query(self, text):
        return letters([text.removeprefix("about ")])[0]


def keys(items):
    return [item.key for item in items]


@pytest.fixture
def store():
    return InMemoryStore()


@pytest.fixture
def indexed():
    return InMemoryStore(index={"dims": 2, "embed": letters, "fields": ["text"]})


def test_an_item_is_put_replaced_and_deleted(store):
    store.put(DOCS, "k", {"n": 1})
    first = store.get(DOCS, "k")
    store.put(DOCS, "k", {"n": 2})
    second = store.get(DOCS, "k")
    assert (second.namespace, second.key, second.value) == (DOCS, "k", {"n": 2})
    assert second.created_at == first.created_at <= second.updated_at
    assert Item(**second.dict()) == second == store.search(DOCS)[0] != first
    store.delete(DOCS, "k")
    store.delete(DOCS, "k")
    assert store.get(DOCS, "k") is None


def test_the_async_forms_do_the_same(store):
    async def main():
        await store.aput(("a", "b"), "k", {"n": 1})
        await store.aput(("c",), "j", {"n": 2})
        assert (await store.aget(("a", "b"), "k")).value == {"n": 1}
        assert keys(await store.asearch((), filter={"n": 2})) == ["j"]
        assert await store.alist_namespaces(suffix=("b",), max_depth=1) == [("a",)]
        await store.adelete(("a", "b"), "k")

    asyncio.run(main())
    assert keys(store.search(())) == ["j"]


def test_edits_to_a_value_do_not_reach_the_store(store):
    value = {"tags": ["a"]}
    store.put(DOCS, "k", value)
    for held in (value, store.get(DOCS, "k").value, store.search(DOCS)[0].value):
        held["tags"].append("edited")
    assert store.get(DOCS, "k").value == {"tags": ["a"]}


def test_only_namespaces_that_hold_items_are_listed(store):
    store.get(("read",), "k")
    store.put(("emptied",), "k", {})
    store.delete(("emptied",), "k")
    store.put(("held",), "k", {})
    assert store.list_namespaces() == [("held",)]


def test_a_prefix_matches_whole_labels(store):
    for namespace in [("user",), ("user", "1"), ("users", "1")]:
        store.put(namespace, "/".join(namespace), {})
    assert keys(store.search(("user",))) == ["user", "user/1"]
    assert store.list_namespaces(prefix=("*", "1")) == [("user", "1"), ("users", "1")]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"n": {"$gt": 9}}, ["b", "c"]),
        ({"n": {"$gte": 9, "$lt": 10}}, ["a"]),
        ({"n": {"$ne": 9}}, ["b", "c", "d"]),
        ({"day": {"$lte": "2024-02-01"}}, ["a"]),
        ({"by": {"name": "ann"}}, ["b"]),
        ({"by": {"$eq": {"name": "ann"}}}, []),
        ({"n": None}, ["d"]),
    ],
)
def test_filters(store, wanted, expected):
    store.put(DOCS, "a", {"n": 9, "day": "2024-01-31"})
    store.put(DOCS, "b", {"n": 10, "day": "2024-02-02", "by": {"name": "ann", "age": 3}})
    store.put(DOCS, "c", {"n": "11"})
    store.put(DOCS, "d", {})
    assert keys(store.search(DOCS, filter=wanted)) == expected


def test_an_unknown_operator_is_refused_even_with_nothing_to_match(store):
    with pytest.raises(ValueError, match=r"'\$in' is not a filter operator.*\$eq"):
        store.search(DOCS, filter={"n": {"$in": [1]}})


@pytest.mark.parametrize("namespace", [(), ("a.b",), ("",), (1,), "docs", ["docs"]])
def test_a_bad_namespace_is_refused(store, namespace):
    with pytest.raises(InvalidNamespaceError):
        store.put(namespace, "k", {})


@pytest.mark.parametrize(
    ("op", "error"),
    [
        (PutOp(DOCS, "j", "text"), TypeError),
        (PutOp(DOCS, "j", {}, ttl=1), NotImplementedError),
        (PutOp(("a.b",), "j", {}), InvalidNamespaceError),
        (ListNamespacesOp(limit=-1), ValueError),
        (ListNamespacesOp((MatchCondition("middle", ("a",)),)), ValueError),
        ("get", ValueError),
    ],
)
def test_a_batch_with_a_bad_operation_changes_nothing(store, op, error):
    store.put(DOCS, "k", {"n": 1})
    with pytest.raises(error):
        store.batch([PutOp(DOCS, "k", {"n": 2}), op])
    assert store.get(DOCS, "k").value == {"n": 1}


def test_the_reads_of_a_batch_come_before_its_writes(store):
    assert store.batch(iter([PutOp(DOCS, "k", {}), GetOp(DOCS, "k")])) == [None, None]
    assert store.get(DOCS, "k")


def test_threads_write_and_search_at_once(store):
    def work(number):
        store.put((str(number),), "k", {"n": number})
        return len(store.search((), filter={"n": number}))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == [1] * 200


@pytest.mark.parametrize("embed", [letters, async_letters, LettersModel()])
def test_a_query_ranks_by_the_closest_text(embed):
    store = InMemoryStore(index={"embed": embed, "fields": ["parts[*]"]})

    async def main():
        for key, parts in {"none": [], "far": ["b"], "zero": ["c"], "near": ["b", "a", "a"], "mid": ["ab"]}.items():
            await store.aput(DOCS, key, {"parts": parts})
        return await store.asearch(DOCS, query="about a" if isinstance(embed, LettersModel) else "a")

    ranked = asyncio.run(main())
    assert keys(ranked) == ["near", "mid", "far", "zero", "none"]
    assert [item.score for item in ranked] == [1, pytest.approx(0.5**0.5), 0, 0, None]


def test_pages_of_a_ranked_search_never_overlap(indexed):
    for key in "012345":
        indexed.put(DOCS, key, {"text": "a" + "b" * int(key)}, index=None if key in "135" else False)
    pages = [keys(indexed.search(DOCS, query="b", limit=2, offset=offset)) for offset in (0, 2, 4, 6)]
    assert pages == [["5", "3"], ["1", "0"], ["2", "4"], []]


def test_replacing_an_item_replaces_its_vectors(indexed):
    indexed.put(DOCS, "k", {"text": "a"})
    indexed.put(DOCS, "k", {"text": "a", "title": "b"}, index=["title"])
    assert indexed.search(DOCS, query="a")[0].score == 0
    indexed.put(DOCS, "k", {"text": "a"}, index=False)
    assert indexed.search(DOCS, query="a")[0].score is None


def test_a_batch_embeds_each_text_once_in_one_call():
    calls = []
    store = InMemoryStore(index={"embed": lambda texts: calls.append(texts) or letters(texts), "fields": ["text"]})
    store.batch([PutOp(DOCS, str(key), {"text": text}) for key, text in enumerate("aba")])
    assert calls == [["a", "b"]]


def test_a_failed_embedding_stores_nothing():
    store = InMemoryStore(index={"embed": lambda texts: []})
    with pytest.raises(ValueError, match="0 for 1"):
        store.put(DOCS, "k", {"text": "a"})
    assert store.get(DOCS, "k") is None


def test_an_async_embedding_function_needs_the_async_methods():
    with pytest.raises(ValueError, match="aput"):
        InMemoryStore(index={"embed": async_letters}).put(DOCS, "k", {})


def test_vectors_of_the_wrong_length_are_reported():
    store = InMemoryStore(index={"dims": 3, "embed": lambda texts: [[1] * len(text) for text in texts]})
    with pytest.warns(StepgraphWarning, match="dims=3, but a vector has 2"):
        store.put(DOCS, "k", {})
    with pytest.raises(ValueError, match="3 numbers, but a stored one has 2"):
        store.search(DOCS, query="abc")


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"dims": 2}, "'embed' must be"),
        ({"embed": "provider:model"}, "pass the object"),
        ({"embed": letters, "field": ["text"]}, "not .'field'"),
        ({"embed": letters, "fields": "text"}, "list of paths"),
        ({"embed": letters, "fields": ["parts[x]"]}, "not a field path"),
    ],
)
def test_a_bad_index_is_refused_at_once(index, message):
    with pytest.raises((TypeError, ValueError), match=message):
        InMemoryStore(index=index)


def test_asking_for_meaning_without_an_index_warns_at_the_callers_line(store):
    with pytest.warns(StepgraphWarning, match="embeds nothing") as caught:
        store.put(DOCS, "k", {"text": "a"}, index=["text"])
        assert keys(store.search(DOCS, query="a")) == ["k"]
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_choices_in_a_path_are_paths_themselves():
    value = {"title": "T", "parts": [{"text": "p"}, {"text": "q"}]}
    assert get_text_at_path(value, "{title, parts[*].text}") == ["T", "p", "q"]


class Recording(BaseStore):
    supports_ttl = True
    ttl_config = {"default_ttl": 5, "refresh_on_read": False}

    def __init__(self):
        self.ops = []

    def batch(self, ops):
        self.ops += ops
        return [None]


def test_a_subclass_needs_only_batch_and_gets_its_expiry_defaults():
    store = Recording()
    store.put(DOCS, "k", {})
    asyncio.run(store.aput(DOCS, "k", {}, ttl=None))
    store.get(DOCS, 7)
    store.search(DOCS, refresh_ttl=True)
    assert [op.ttl for op in store.ops[:2]] == [5, None]
    assert store.ops[2] == GetOp(DOCS, "7", refresh_ttl=False)
    assert store.ops[3].refresh_ttl


def test_a_store_without_expiry_refuses_a_ttl(store):
    with pytest.raises(NotImplementedError, match="never expire"):
        store.put(DOCS, "k", {}, ttl=1)


def test_subgraphs_share_the_store_and_its_items_can_be_checkpointed(store):
    class State(TypedDict):
        found: list

    def remember(state, store: BaseStore):
        store.put(DOCS, "k", {"n": 1})

    inner = StateGraph(State).add_node(remember).add_edge(START, "remember").compile()
    builder = StateGraph(State).add_edge(START, "inner")
    builder.add_sequence([("inner", inner), ("recall", lambda state: {"found": get_store().search(DOCS)})])
    graph, config = builder.compile(InMemorySaver(), store=store), {"configurable": {"thread_id": "1"}}
    graph.invoke({"found": []}, config)
    assert graph.get_state(config).values["found"] == [store.get(DOCS, "k")]
