"""``stepgraph run --store --cache``."""

import pytest

from cli.commands import stepgraph, write_app

URL = "sqlite:///app.db"


def test_a_store_and_a_cache_outlive_the_command_in_the_savers_file():
    write_app("""
        from stepgraph.types import CachePolicy

        def count(state, store):
            store.put(("runs",), os.urandom(8).hex(), {})
            return {"log": [len(store.search(("runs",)))]}

        def draw(state):
            return {"value": os.urandom(8).hex()}

        builder = StateGraph(State).add_node(count).add_node(draw, cache_policy=CachePolicy())
        graph = builder.add_edge(START, "draw").add_edge("draw", "count").compile()
    """)
    options = ["--store", URL, "--cache", URL, "--checkpointer", URL]
    first, second = (stepgraph("run", "app.py:graph", *options, "--thread", name).json for name in "ab")
    assert (first["log"], second["log"], first["value"]) == ([1], [2], second["value"])


def test_the_store_embeds_as_the_one_that_it_replaces_and_is_in_the_command_to_resume():
    write_app("""
        from stepgraph.store.memory import InMemoryStore

        def find(state, store):
            for key in "xy":
                store.put(("a",), key, {"v": key})
            interrupt([type(store).__name__, store.search(("a",), query="x")[0].key])

        embed = lambda texts: [[text.count("x"), text.count("y")] for text in texts]
        graph = chain(find, store=InMemoryStore(index={"embed": embed}))
    """)
    said = stepgraph("run", "app.py:graph", "--store", URL, "--thread", "t").err
    assert '["SqliteStore", "x"]' in said and f"--store {URL}" in said


@pytest.mark.parametrize("option", ["--store", "--cache"])
@pytest.mark.parametrize("url", ["app.db", "sqlit:///app.db", "sqlite://app.db", ""])
def test_a_bad_url_is_a_usage_error(option, url):
    write_app("graph = chain(lambda state: None)")
    assert option in stepgraph("run", "app.py:graph", option, url).message()
