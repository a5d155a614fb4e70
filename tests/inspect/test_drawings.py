import json
import shutil
from xml.etree import ElementTree

import pytest

from stepgraph.channels import LastValue
from stepgraph.errors import StepgraphWarning
from stepgraph.func import entrypoint
from stepgraph.graph import END, START
from stepgraph.pregel import NodeBuilder, Pregel

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
PNG = b"\x89PNG"
AWKWARD = ['a"]; b [label="x', "<b>&amp;</b>", "back\\slash\\N\\", "end", "n1", "**bold** `code` #35;", "é ü"]


def pairs(graph, **options):
    return [f"{e.source}{'?' if e.conditional else '>'}{e.target}" for e in graph.get_graph(**options).edges]


def texts(svg):
    return [node.text.strip() for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_mermaid_has_a_style_for_each_kind_of_edge(wired):
    builder = wired("START>a b+c>d", a={}).add_conditional_edges("a", len, {"yes": "b", "c": "c"})
    assert builder.compile().get_graph().draw_mermaid(with_styles=False).split("\n\t")[1:] == [
        '__start__(["#95;#95;start#95;#95;"])',
        *(f'{name}("{name}")' for name in "abcd"),
        '__end__(["#95;#95;end#95;#95;"])',
        "__start__ --> a;",
        'a -.->|"yes"| b;',
        "a -.-> c;",
        "b ==> d;",
        "c ==> d;",
        "d --> __end__;\n",
    ]


def test_mermaid_takes_its_options(wired):
    graph = wired("START>a", b={}).add_conditional_edges("a", len, {"one two three": "b"}).compile().get_graph()
    options = {"curve_style": "basis", "node_colors": {"first": "fill:#f00"}, "wrap_label_n_words": 2}
    text = graph.draw_mermaid(**options, frontmatter_config={"title": "A\nB", "config": {"theme": "dark"}})
    assert text.startswith('---\ntitle: "A\\nB"\nconfig: {"theme": "dark", "flowchart": {"curve": "basis"}}\n---\n')
    assert "classDef first fill:#f00\n" in text and '|"one two<br>three"|' in text


def test_names_cannot_be_read_as_mermaid(wired):
    graph = wired("START>a", **{name: {} for name in AWKWARD}).compile().get_graph()
    assert graph.draw_mermaid(with_styles=False).split("\n\t")[3:8] == [
        'n2("a#34;#93;#59; b #91;label=#34;x")',
        'n3("#60;b#62;#38;amp#59;#60;#47;b#62;")',
        'n4("back#92;slash#92;N#92;")',
        'n5("end")',
        'n6("n1")',
    ]


def test_a_router_with_no_path_map_leads_to_end_and_to_what_nothing_else_reaches(wired):
    graph = wired("START>a b>c").add_conditional_edges("a", len).compile()
    assert pairs(graph) == ["__start__>a", "a?__end__", "a?b", "b>c", "c>__end__"]


def test_several_keys_for_one_target_share_an_edge(wired):
    graph = wired("START>a").add_conditional_edges("a", len, {1: END, 2: END}).compile().get_graph()
    assert graph.edges[1] == ("a", END, "1, 2", True)


def test_xray_opens_that_many_levels(wired):
    graph = wired("START>a a>sub", sub=wired("START>inner", inner=wired("START>x x>y").compile()).compile()).compile()
    assert pairs(graph) == ["__start__>a", "a>sub", "sub>__end__"]
    assert pairs(graph, xray=1) == ["__start__>a", "a>sub:inner", "sub:inner>__end__"]
    assert pairs(graph, xray=True) == ["__start__>a", "a>sub:inner:x", "sub:inner:y>__end__", "sub:inner:x>sub:inner:y"]
    assert graph.get_graph(xray=True).draw_mermaid().count("\tend\n") == 2
    with pytest.raises(ValueError, match="xray must be"):
        graph.get_graph(xray=-1)


def test_a_graph_that_calls_itself_is_opened_once(wired):
    graph = wired("START>a", a=lambda state: graph.invoke(state)).compile()
    assert list(graph.get_graph(xray=True).nodes) == [START, "a", END]


def test_hand_made_graphs_and_entrypoints_are_drawn():
    nodes = {"one": NodeBuilder().subscribe_only("a").write_to("b"), "two": NodeBuilder().subscribe_only("b")}
    graph = Pregel(nodes=nodes, channels={n: LastValue(int) for n in "ab"}, input_channels="a", output_channels="b")
    assert pairs(graph) == ["__start__>one", "one>__end__", "one>two", "two>__end__"]

    @entrypoint()
    def flow(value): ...

    assert pairs(flow) == ["__start__>flow", "flow>__end__"]


def test_json_and_text(wired, capsys):
    graph = wired("START?a").compile(interrupt_before=["a"]).get_graph()
    data = json.loads(json.dumps(graph.to_json()))
    assert data["edges"] == [{"source": START, "target": "a", "conditional": True}, {"source": "a", "target": END}]
    assert data["nodes"][1]["metadata"] == {"__interrupt": "before"}
    graph.print_ascii()
    assert capsys.readouterr().out == "__start__ ..> a\na --> __end__\n"


@needs_dot
def test_names_come_through_graphviz_as_they_are(wired):
    inner = wired("START>x").compile()
    builder = wired("START>a", **dict.fromkeys(AWKWARD, inner), **{"bell\a": {}})
    builder.add_conditional_edges("a", len, {'say "so"': END})
    for xray in (False, True):
        assert {*AWKWARD, 'say "so"', r"bell\x07"} <= set(texts(builder.compile().get_graph(xray=xray).draw_svg()))


@needs_dot
def test_pictures_are_returned_and_written(wired, tmp_path):
    graph = wired("START>a").compile().get_graph()
    plain = graph.draw_mermaid_png(output_file_path=tmp_path / "graph.png")
    assert plain.startswith(PNG) and (tmp_path / "graph.png").read_bytes() == plain
    for options in ({"background_color": "#000"}, {"padding": 40}, {"node_colors": {"default": "fill:#f00"}}):
        assert graph.draw_mermaid_png(**options) != plain
    assert graph.draw_png() != graph.draw_png(labels={"nodes": {"a": "another"}})


@pytest.mark.parametrize(
    ("method", "fixed", "unused"),
    [
        ("to_json", {}, {"with_schemas": True}),
        ("draw_mermaid", {"with_styles": False}, {"node_colors": {"first": "fill:#f00"}, "curve_style": "step"}),
        ("draw_mermaid", {"with_styles": False}, {"frontmatter_config": {"title": "Mine"}}),
        *(
            pytest.param("draw_mermaid_png", {}, unused, marks=needs_dot)
            for unused in (
                {"draw_method": "api", "max_retries": 5, "retry_delay": 2.0},
                {"base_url": "http://127.0.0.1", "proxies": {"http": "http://127.0.0.1"}},
                {"curve_style": "step", "frontmatter_config": {"config": {"theme": "dark"}}},
            )
        ),
    ],
)
def test_arguments_that_can_have_no_effect_are_named_in_one_warning(wired, method, fixed, unused):
    draw = getattr(wired("START>a").compile().get_graph(), method)
    with pytest.warns(StepgraphWarning) as caught:
        drawn = draw(**fixed, **unused)
    [warning] = caught
    assert warning.filename == __file__ and all(name in str(warning.message) for name in unused)
    assert drawn == draw(**fixed)


@needs_dot
def test_a_notebook_gets_a_picture(wired):
    assert "a" in texts(wired("START>a").compile()._repr_mimebundle_(include=None, exclude=None)["image/svg+xml"])


def test_without_graphviz_pictures_say_so_and_a_notebook_gets_mermaid(wired, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    graph = wired("START>a").compile()
    with pytest.raises(RuntimeError, match="apt install graphviz"):
        graph.get_graph().draw_mermaid_png()
    assert graph._repr_mimebundle_().keys() == {"text/plain", "text/vnd.mermaid"}
    assert "n0 -> n1" in graph.get_graph().draw_dot()
