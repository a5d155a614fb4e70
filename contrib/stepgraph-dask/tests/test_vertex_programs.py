"""examples/vertex_programs.py, against NetworkX."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import networkx
import pytest

import stepgraph

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "examples" / "vertex_programs.py")))


def check(network, source, config=None, **options):
    edges = example.edges_of(network)
    ranks = networkx.pagerank(network, tol=1e-12, max_iter=1000)
    assert example.pagerank(edges, config, **options) == pytest.approx(ranks, rel=1e-4)
    distances = networkx.single_source_dijkstra_path_length(network, source)
    assert example.shortest_paths(edges, source, config, **options) == distances


@pytest.mark.parametrize("partitions", [1, 4, 100])
def test_threads_match_networkx(partitions):
    check(networkx.les_miserables_graph(), "Valjean", partitions=partitions)


def test_dead_ends_and_unreachable_vertices_match_networkx():
    network = networkx.DiGraph([(a, b, data) for a, b, data in networkx.karate_club_graph().edges(data=True) if a < b])
    assert len(networkx.descendants(network, 1)) < len(network) - 1
    check(network, 1)


@pytest.mark.skipif("STEPGRAPH_POSTGRES_URL" not in os.environ, reason="STEPGRAPH_POSTGRES_URL names no database")
def test_dask_with_postgresql_matches_networkx(dask):
    config = {"configurable": {"thread_id": str(uuid4())}}
    with stepgraph.checkpointer(os.environ["STEPGRAPH_POSTGRES_URL"]) as saver:
        check(networkx.les_miserables_graph(), "Valjean", config, executor=dask, checkpointer=saver)
        assert saver.get_tuple(config).metadata["step"] > 100
        saver.delete_thread(config["configurable"]["thread_id"])
