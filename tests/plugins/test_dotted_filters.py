"""The dots in a filter's key lead into nested dicts, unless an item has a field of that very name."""

import pytest

from stepgraph.store.memory import InMemoryStore

ITEMS = {
    "nested": {"a": {"b": 1}},
    "flat": {"a.b": 1},
    "both": {"a.b": 2, "a": {"b": 1}},
    "deep": {"x": {"a": {"b": 3}}},
    "text": {"a": "b"},
}


@pytest.mark.parametrize(
    ("wanted", "keys"),
    [
        ({"a.b": 1}, {"nested", "flat"}),
        ({"a.b": {"$gt": 1}}, {"both"}),
        ({"a.b": None}, {"deep", "text"}),
        ({"x.a.b": 3}, {"deep"}),
        ({"x.a": {"b": 3}}, {"deep"}),
        ({"x": {"a.b": 3}}, {"deep"}),
        ({"a.b.c": 1}, set()),
    ],
)
def test_a_dotted_key_finds_its_field(wanted, keys):
    store = InMemoryStore()
    for key, value in ITEMS.items():
        store.put(("items",), key, value)
    assert {item.key for item in store.search(("items",), filter=wanted)} == keys
