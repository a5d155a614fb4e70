import random
from collections import Counter

import pytest

from stepgraph._inspect.checking import check_graph
from stepgraph.channels import LastValue, NamedBarrierValue
from stepgraph.graph import START, StateGraph
from stepgraph.pregel import NodeBuilder, Pregel


def found(builder):
    return [(finding.kind, finding.subject) for finding in check_graph(builder.compile())]


@pytest.mark.parametrize(
    "edges",
    [
        "START>a a>b b>END",
        "START>agent agent?END|tools tools>agent",
        "START>a START>b a>c b>c",
        "START>a START>b b>c a+c>d",
        "START?a|b b>c a>d c>d",
        "START?END|a a>b a>c b+c>d",
        "START>a START>b b?c|b a+c>d",
        "START>a START>b b?x|y x>c y>c a+c>d",
        "START>a a>b a>c b+c>d d?END|a",
        "START>a a?END|b b?a|b",
    ],
)
def test_sound_graphs_have_no_findings(wired, edges):
    assert found(wired(edges)) == []


@pytest.mark.parametrize(
    ("edges", "kind", "subjects"),
    [
        ("START>a b>c", "unreachable", ["b", "c"]),
        ("START>a b>c c>b", "unreachable", ["b", "c"]),
        ("START>a a+b>c", "unreachable", ["b", "c"]),
        ("START>a a>a", "endless-cycle", ["a"]),
        ("START>x x>a a>b b>a b>END", "endless-cycle", ["a"]),
        ("START>a a>b b>a b?END|a", "endless-cycle", ["a"]),
        ("START>a a?b|c b>a c>a", "endless-cycle", ["a"]),
        ("START>a a>b a>c b+c>a", "endless-cycle", ["a"]),
        ("START?a|c a>b b>a c>c", "endless-cycle", ["a", "c"]),
        ("START?a|b a+b>c", "skippable-join", ["c"]),
        ("START>a a?b|END b>c a+c>d", "skippable-join", ["d"]),
        ("START>a START>b b>c a>d c>d d>e", "uneven-fan-in", ["d"]),
        ("START>a a>c a>b b?END|c", "uneven-fan-in", ["c"]),
        ("START?END|a a>b a>c b>c c?END|a", "uneven-fan-in", ["c"]),
        ("START?z|a a>b b>z a>z", "uneven-fan-in", ["z"]),
    ],
)
def test_each_mistake_is_found_once(wired, edges, kind, subjects):
    assert sorted(found(wired(edges))) == [(kind, subject) for subject in subjects]


def test_a_deferred_node_evens_out_its_branches(wired):
    assert found(wired("START>a START>b b>c a>d c>d", d={"defer": True})) == []


def test_declared_destinations_count_as_ways(wired):
    assert found(wired("START>a", a={"destinations": ["b"]}, b={})) == []
    assert found(wired("START>a b>a", a={"destinations": ["b"]})) == [("endless-cycle", "a")]


def test_a_router_with_no_path_map_gets_a_note_and_no_false_alarm(wired):
    assert found(wired("START>a b>a").add_conditional_edges("a", len)) == [("note", "a")]
    assert ("skippable-join", "c") in found(wired("a+b>c").add_conditional_edges("__start__", len))


def test_a_plugin_join_is_asked_whether_it_needs_the_skipped_source(wired):
    class AnyOf(NamedBarrierValue):
        def is_available(self):
            return bool(self.seen)

    assert found(wired("START?a|b", c={}).add_edge(["a", "b"], "c", join=AnyOf)) == []


def test_subgraphs_are_checked_too(wired):
    assert found(wired("START>sub", sub=wired("START>x", y={}).compile())) == [("unreachable", "sub|y")]


def test_a_hand_made_node_that_nothing_wakes():
    nodes = {name: NodeBuilder().subscribe_only(name) for name in "ab"}
    graph = Pregel(nodes=nodes, channels={n: LastValue(int) for n in "ab"}, input_channels="a", output_channels="a")
    assert [finding[:2] for finding in check_graph(graph)] == [("unreachable", "b")]


@pytest.mark.parametrize("are_graphs", [False, True])
def test_subgraphs_that_can_hand_off_to_each_other_can_also_finish(wired, are_graphs):
    builder = StateGraph(dict).add_edge(START, "a")
    for name, other in ("ab", "ba"):
        builder.add_node(
            name, wired("START>x").compile() if are_graphs else (lambda state: None), destinations=(other,)
        )
    assert found(builder) == ([] if are_graphs else [("endless-cycle", "a")])


def test_a_cycle_longer_than_pythons_stack(wired):
    edges = "START>n0 " + " ".join(f"n{i}>n{(i + 1) % 1500}" for i in range(1500))
    assert found(wired(edges)) == [("endless-cycle", "n0")]


@pytest.mark.parametrize("seed", range(60))
def test_findings_agree_with_a_run_of_a_graph_of_plain_edges(wired, seed):
    dice = random.Random(seed)
    names = ["START", *"abcdef"]
    edges = [f"{a}>{b}" for i, a in enumerate(names) for b in names[i + 1 :] if dice.random() < 0.3]
    builder = wired(" ".join(["START>a", *edges]))
    runs, findings = Counter(builder.compile().invoke({})["log"]), found(builder)
    assert {node for kind, node in findings if kind == "unreachable"} == builder.nodes.keys() - runs.keys()
    uneven = {node for kind, node in findings if kind == "uneven-fan-in"}
    assert uneven <= {node for node, count in runs.items() if count > 1}
    assert bool(uneven) == (max(runs.values()) > 1)
