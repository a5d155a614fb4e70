"""Writes a graph in DOT, and has the local Graphviz make a picture of it."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Mapping

from stepgraph._inspect.layout import edge_lines, nested, node_lines, role
from stepgraph._inspect.outline import Outline
from stepgraph._inspect.words import visible

_PATIENCE = 60
_LINE = "#64748b"
_CSS = {"fill": "fillcolor", "stroke": "color", "color": "fontcolor"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def _list(**attributes: object) -> str:
    """An attribute list. A list of strings stands for the lines of a label."""
    pairs = []
    for key, value in attributes.items():
        lines = value if isinstance(value, list) else [visible(str(value))]
        if value is not None and lines:
            pairs.append('{}="{}"'.format(key, "\\n".join(line.translate(_ESCAPES) for line in lines)))
    return f" [{', '.join(pairs)}]" if pairs else ""


def _colours(css: str) -> dict[str, str]:
    rules = (rule.partition(":") for rule in css.split(","))
    found = {_CSS[key.strip()]: value.strip() for key, _, value in rules if key.strip() in _CSS}
    return {key: _long(colour) for key, colour in found.items()}


def _long(colour: str) -> str:
    """Graphviz does not know the short form of a colour, such as #fff."""
    return f"#{''.join(digit * 2 for digit in colour[1:])}" if len(colour) == 4 and colour[0] == "#" else colour


def dot(
    graph: Outline,
    styles: Mapping[str, str],
    *,
    font: str | None = None,
    background: str = "white",
    padding: int = 10,
    words: int = 9,
    straight: bool = False,
    title: str | None = None,
) -> str:
    """Conditional edges are dashed, and those of a join are thick."""
    font = font or "Helvetica"
    ids = {key: f"n{index}" for index, key in enumerate(graph.nodes)}
    splines = "polyline" if straight else "spline"
    lines = [
        "graph"
        + _list(bgcolor=_long(background), pad=round(padding / 96, 3), splines=splines, fontname=font, label=title),
        "graph" + _list(labelloc="t", fontsize=12, ranksep=0.4, nodesep=0.35),
        "node" + _list(shape="box", style="rounded,filled", fillcolor="white", fontname=font, fontsize=12, height=0.4),
        "edge" + _list(color=_LINE, fontcolor="#475569", fontname=font, fontsize=10, arrowsize=0.7),
    ]
    for item in nested(graph.nodes.values()):
        if item is None:
            lines.append("}")
        elif isinstance(item, str):
            box = _list(label=item, labeljust="l", style="rounded,filled", fillcolor="#f6f8fb", color="#cbd5e1")
            lines.append(f"subgraph cluster_{len(lines)} {{ graph{box}")
        else:
            shape = None if role(item) == "default" else "oval"
            lines.append(ids[item.id] + _list(label=node_lines(item), shape=shape, **_colours(styles[role(item)])))
    for edge in graph.edges:
        style = "dashed" if edge.conditional else "bold" if edge[:2] in graph.joins else None
        label = [f" {line} " for line in edge_lines(edge.data or "", words)]
        lines.append(f"{ids[edge.source]} -> {ids[edge.target]}{_list(style=style, label=label)}")
    return "".join(["digraph stepgraph {\n", *(f"  {line}\n" for line in lines), "}\n"])


def render(source: str, kind: str) -> bytes:
    """The picture, as "png" or "svg". Raises RuntimeError if Graphviz is absent or fails."""
    program = shutil.which("dot")
    if program is None:
        raise RuntimeError(
            "Pictures need Graphviz, and its `dot` program is not on PATH. Install it (apt install graphviz, or "
            "brew install graphviz), or use Mermaid or DOT text, which need nothing."
        )
    try:
        done = subprocess.run([program, f"-T{kind}"], input=source.encode(), capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise RuntimeError(
            f"Graphviz did not finish in {_PATIENCE} s. Open fewer subgraphs, or lay the DOT text out with sfdp."
        ) from None
    if done.returncode:
        raise RuntimeError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
