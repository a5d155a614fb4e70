"""Writes a graph as a Mermaid flowchart, in which every name stays text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from stepgraph._inspect.layout import edge_lines, nested, node_lines, role
from stepgraph._inspect.outline import Outline

_KEYWORDS = (
    "accDescr|accTitle|call|class|classDef|click|default|direction|end|flowchart|graph|href|interpolate|linkStyle"
    "|style|subgraph|_blank|_parent|_self|_top"
)
_USABLE_ID = re.compile(rf"(?!(?:{_KEYWORDS}|n\d+|s\d+)\Z)[A-Za-z_][A-Za-z0-9_]*")
_ACTIVE = re.compile(r"[^\w ,=]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ")
"""Whatever Mermaid could read as syntax, Markdown or HTML. An underscore inside a word is safe."""


def _text(lines: list[str]) -> str:
    return '"{}"'.format("<br>".join(_ACTIVE.sub(lambda found: f"#{ord(found[0])};", line) for line in lines))


def frontmatter(given: Mapping[str, Any], curve: str) -> str:
    """The settings above a chart. They are YAML, of which JSON is a part."""
    config = dict(given.get("config") or {})
    config["flowchart"] = {"curve": curve, **(config.get("flowchart") or {})}
    lines = [f"{key}: {json.dumps(value)}" for key, value in {**given, "config": config}.items()]
    return "\n".join(["---", *lines, "---\n"])


def flowchart(graph: Outline, styles: Mapping[str, str] | None, words: int) -> str:
    """Conditional edges are dotted, and those of a join are thick."""
    ids = {key: key if _USABLE_ID.fullmatch(key) else f"n{index}" for index, key in enumerate(graph.nodes)}
    lines = []
    for item in nested(graph.nodes.values()):
        if item is None:
            lines.append("end")
        elif isinstance(item, str):
            lines.append(f"subgraph s{len(lines)} [{_text([item])}]")
        elif role(item) == "default":
            lines.append(f"{ids[item.id]}({_text(node_lines(item))})")
        else:
            lines.append(f"{ids[item.id]}([{_text([item.name])}]){f':::{role(item)}' if styles else ''}")
    for edge in graph.edges:
        arrow = "-.->" if edge.conditional else "==>" if edge[:2] in graph.joins else "-->"
        label = edge_lines(edge.data or "", words)
        lines.append(f"{ids[edge.source]} {arrow}{f'|{_text(label)}|' if label else ''} {ids[edge.target]};")
    lines += [f"classDef {name} {style}" for name, style in (styles or {}).items()]
    return "".join(["graph TD;\n", *(f"\t{line}\n" for line in lines)])
