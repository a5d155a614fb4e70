"""``graph.get_graph()``: a graph's nodes and edges, ready to draw."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import attrs

from stepgraph._inspect import graphviz, mermaid
from stepgraph._inspect.outline import Edge, Node
from stepgraph._inspect.wiring import Wiring
from stepgraph._inspect.words import visible
from stepgraph._program.compiled import program_of
from stepgraph._program.program import Program
from stepgraph.constants import END, START
from stepgraph.errors import StepgraphWarning

_SHOWN_AS_PICTURE = 200
"""A notebook is not kept waiting for the layout of more nodes and edges than this."""


@attrs.define
class Graph:
    """Pictures come from the Graphviz on this machine, never from a web service."""

    nodes: dict[str, Node]
    edges: list[Edge]
    joins: frozenset[tuple[str, str]] = attrs.field(default=frozenset(), repr=False)
    """The ``(source, target)`` of each edge that is part of a join."""

    _first: str = attrs.field(default=START, init=False, repr=False)
    _last: str = attrs.field(default=END, init=False, repr=False)

    def first_node(self) -> Node | None:
        """START, or what has taken its place."""
        return self.nodes.get(self._first)

    def last_node(self) -> Node | None:
        """END, or what has taken its place."""
        return self.nodes.get(self._last)

    def trim_first_node(self) -> None:
        """Drop START, unless paths part or meet there. That readies the graph for a place in a larger drawing."""
        first = [edge for edge in self.edges if edge.source == START]
        if len(first) == 1 and first[0].target != END and sum(e.target == first[0].target for e in self.edges) == 1:
            self._first = first[0].target
            self.edges.remove(first[0])
            del self.nodes[START]

    def trim_last_node(self) -> None:
        """Drop END, unless paths part or meet there."""
        last = [edge for edge in self.edges if edge.target == END]
        if len(last) == 1 and sum(edge.source == last[0].source for edge in self.edges) == 1:
            self._last = last[0].source
            self.edges.remove(last[0])
            del self.nodes[END]

    def to_json(self, *, with_schemas: bool = False) -> dict[str, list[dict[str, Any]]]:
        """The nodes and edges as plain data. No node here is a schema, so ``with_schemas`` only warns."""
        _warn_unused("no node of a graph is a schema", with_schemas=with_schemas)
        nodes: list[dict[str, Any]] = []
        for node in self.nodes.values():
            nodes.append({"id": node.id})
            if node.name != END:
                nodes[-1] |= {
                    "type": "runnable",
                    "data": {"id": ["stepgraph", "pregel", "PregelNode"], "name": node.id},
                }
            if node.metadata:
                nodes[-1]["metadata"] = node.metadata
        edges = [{key: value for key, value in edge._asdict().items() if value} for edge in self.edges]
        return {"nodes": nodes, "edges": edges}

    def draw_mermaid(
        self,
        *,
        with_styles: bool = True,
        curve_style: Any = "linear",
        node_colors: Any = None,
        wrap_label_n_words: int = 9,
        frontmatter_config: Mapping[str, Any] | None = None,
    ) -> str:
        """A Mermaid flowchart. ``node_colors`` has CSS under ``default``, ``first`` and ``last``."""
        curve = getattr(curve_style, "value", curve_style)
        if not with_styles:
            _warn_unused(
                "with_styles is False",
                curve_style=curve != "linear",
                node_colors=node_colors,
                frontmatter_config=frontmatter_config,
            )
            return mermaid.flowchart(self, None, wrap_label_n_words)
        header = mermaid.frontmatter(frontmatter_config or {}, curve)
        return header + mermaid.flowchart(self, _styles(node_colors), wrap_label_n_words)

    def draw_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return graphviz.dot(self, _styles(None))

    def draw_svg(self) -> str:
        """A picture in SVG. Needs Graphviz."""
        return graphviz.render(self.draw_dot(), "svg").decode()

    def draw_png(
        self,
        output_file_path: str | PathLike[str] | None = None,
        fontname: str | None = None,
        labels: Mapping[str, Mapping[str, str]] | None = None,
    ) -> bytes:
        """A picture in PNG. ``labels`` replaces texts, under ``"nodes"`` and ``"edges"``. Needs Graphviz."""
        names, texts = ((labels or {}).get(part, {}) for part in ("nodes", "edges"))
        relabelled = attrs.evolve(
            self,
            nodes={key: node._replace(name=names.get(key, node.name)) for key, node in self.nodes.items()},
            edges=[edge._replace(data=texts.get(edge.data or "", edge.data)) for edge in self.edges],
        )
        return _png(graphviz.dot(relabelled, _styles(None), font=fontname), output_file_path)

    def draw_mermaid_png(
        self,
        *,
        curve_style: Any = "basis",
        node_colors: Any = None,
        wrap_label_n_words: int = 9,
        output_file_path: str | PathLike[str] | None = None,
        draw_method: Any = None,
        background_color: str = "white",
        padding: int = 10,
        max_retries: int = 1,
        retry_delay: float = 1.0,
        frontmatter_config: Mapping[str, Any] | None = None,
        base_url: str | None = None,
        proxies: Mapping[str, str] | None = None,
    ) -> bytes:
        """A picture in PNG. Graphviz draws it, so arguments that only Mermaid or a web service could use warn."""
        curve = getattr(curve_style, "value", curve_style)
        _warn_unused(
            "Graphviz draws the picture on this machine, with basis or linear curves and only the frontmatter's title",
            draw_method=draw_method is not None,
            max_retries=max_retries != 1,
            retry_delay=retry_delay != 1.0,
            base_url=base_url,
            proxies=proxies,
            curve_style=curve not in ("basis", "linear"),
            frontmatter_config=set(frontmatter_config or ()) - {"title"},
        )
        source = graphviz.dot(
            self,
            _styles(node_colors),
            background=background_color,
            padding=padding,
            words=wrap_label_n_words,
            straight=curve == "linear",
            title=(frontmatter_config or {}).get("title"),
        )
        return _png(source, output_file_path)

    def draw_ascii(self) -> str:
        """The edges as text, one on each line. Conditional ones are dotted."""
        lines = [
            f"{source} {'..>' if conditional else '-->'} {target}{f' ({label})' if label else ''}"
            for source, target, label, conditional in self.edges
        ]
        return "\n".join(map(visible, lines))

    def print_ascii(self) -> None:
        """Print ``draw_ascii()``."""
        print(self.draw_ascii())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        bundle = {"text/plain": self.draw_ascii()}
        if len(self.nodes) + len(self.edges) <= _SHOWN_AS_PICTURE:
            with suppress(RuntimeError):
                return {**bundle, "image/svg+xml": self.draw_svg()}
        return {**bundle, "text/vnd.mermaid": self.draw_mermaid()}


def _warn_unused(reason: str, **given: object) -> None:
    """Warn a method's caller about each argument that is true here. Python shows it once for each calling line."""
    if names := ", ".join(name for name, is_given in given.items() if is_given):
        warnings.warn(f"Leave out {names}, which can have no effect: {reason}.", StepgraphWarning, stacklevel=3)


def _png(source: str, path: str | PathLike[str] | None) -> bytes:
    picture = graphviz.render(source, "png")
    if path is not None:
        Path(path).write_bytes(picture)
    return picture


def _styles(given: Any) -> dict[str, str]:
    styles = {
        "default": "fill:#e8f0fe,stroke:#4a74c9,color:#14213d",
        "first": "fill:#ffffff,stroke:#64748b",
        "last": "fill:#dbe2ea,stroke:#64748b",
    }
    chosen = given if isinstance(given, Mapping) else {key: getattr(given, key, None) for key in styles}
    return {key: chosen.get(key) or style for key, style in styles.items()}


def graph_of(program: Program, xray: int | bool, _around: tuple[Program, ...] = ()) -> Graph:
    """``xray`` opens subgraphs: all of them if it is True, or that many levels."""
    if not isinstance(xray, int) or xray < 0:
        raise ValueError(f"xray must be True, False or a number of levels, not {xray!r}.")
    graph, around = _flat(program), (*_around, program)
    for name, node in program.nodes.items() if xray else ():
        if inner := next((found for found in map(program_of, node.subgraphs) if found not in around), None):
            _open(graph, name, graph_of(inner, xray is True or xray - 1, around))
    return graph


def _flat(program: Program) -> Graph:
    wiring = Wiring(program)
    nodes = {name: _node(program, name) for name in (*wiring.nodes, END)}
    labels: dict[tuple[str, str], dict[str, None]] = {}
    for link in wiring.links:
        labels.setdefault((link.source, link.target), {}).update({link.label: None} if link.label else {})
    certain = {(link.source, link.target) for link in wiring.links if not link.optional}
    edges = [Edge(*ends, ", ".join(texts) or None, ends not in certain) for ends, texts in labels.items()]
    edges += [Edge(name, END) for name in wiring.after(START) if name != END and not wiring.out_of[name]]
    joins = frozenset((link.source, link.target) for link in wiring.links if link.kind == "join")
    return Graph(nodes, sorted(edges, key=lambda edge: edge[:2]), joins)


def _node(program: Program, name: str) -> Node:
    if name in (START, END):
        return Node(name, name)
    node = program.nodes[name]
    metadata = dict(node.metadata or {})
    if any(trigger in program.topology.finishing for trigger in node.triggers):
        metadata["defer"] = True
    breakpoints = {"before": program.interrupt_before, "after": program.interrupt_after}
    if sides := [side for side, chosen in breakpoints.items() if chosen == "*" or name in chosen]:
        metadata["__interrupt"] = ",".join(sides)
    return Node(name, name, node.bound, metadata or None)


def _open(graph: Graph, name: str, inner: Graph) -> None:
    """Put a subgraph in its node's place. Its START and END stay only where paths part or meet."""
    inner.trim_first_node()
    inner.trim_last_node()
    entry, leave = inner._first, inner._last

    def moved(source: str, target: str) -> tuple[str, str]:
        return f"{name}:{leave}" if source == name else source, f"{name}:{entry}" if target == name else target

    del graph.nodes[name]
    graph.nodes |= {f"{name}:{key}": node._replace(id=f"{name}:{key}") for key, node in inner.nodes.items()}
    graph.edges = [Edge(*moved(*edge[:2]), *edge[2:]) for edge in graph.edges]
    graph.edges += [Edge(f"{name}:{edge.source}", f"{name}:{edge.target}", *edge[2:]) for edge in inner.edges]
    graph.joins = frozenset(
        [*(moved(*ends) for ends in graph.joins), *((f"{name}:{a}", f"{name}:{b}") for a, b in inner.joins)]
    )
