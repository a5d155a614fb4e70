"""Checks the site that ``tox -e docs`` has just built."""

import html
import json
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[2]
SITE = ROOT / "build/manual"
PUBLIC = (ROOT / "tests/api/public.txt").read_text(encoding="utf-8").splitlines()
ENTRY = re.compile(r'<dt class="sig sig-object py" id="([\w.]+)">')


@cache
def pages():
    assert SITE.exists(), "Build the site first: sphinx-build docs build/manual"
    return {path: path.read_text(encoding="utf-8") for path in SITE.rglob("*.html")}


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


@cache
def entries():
    """The markup of each entry of the API reference, up to the next entry, by its dotted name."""
    found = {}
    for page in pages().values():
        _, *parts = ENTRY.split(page.partition("</article>")[0])
        found.update(zip(parts[::2], parts[1::2], strict=True))
    return found


def is_listed(name):
    """Whether it has an entry, or its class's entry links to the one that it inherits."""
    owner, _, member = name.rpartition(".")
    return name in entries() or bool(re.search(rf'href="[^"]*#[\w.]+\.{member}"', entries().get(owner, "")))


def test_every_public_name_is_in_the_reference():
    names = [re.sub(r"\['(\w+)'\]$", r".\1", line) for line in PUBLIC if re.fullmatch(r"stepgraph[\w.\[\]']+", line)]
    assert len(names) > 1000
    assert [name for name in names if not is_listed(name)] == []
    assert not is_listed("stepgraph.graph.StateGraph.add_nothing")


def test_every_name_of_a_module_has_a_description():
    names = {line for line in PUBLIC if re.fullmatch(r"stepgraph[\w.]+", line)}
    bare = [
        name
        for name in sorted(names)
        if name.rpartition(".")[0] not in names
        and not re.search(r"<dd><p>(?!A subclass of <a|As in <a)", entries()[name])
    ]
    assert bare == []


@pytest.mark.parametrize(
    ("pattern", "page", "shown"),
    [
        (r"hook (\w+)", "hooks", r"\b{0}\("),
        (r"get_graph\(\)\.(\w+)", "drawing", r"\b{0}\b"),
        (r"plugin (\w+) (\S+)", "plugins", r"(?m)^{0}.*{1}\b"),
        (r"command (stepgraph[a-z ]*) (-\S+)", "commands", r"(?s)usage: {0} (?:(?!usage: ).)*{1}\b"),
    ],
)
def test_hooks_drawings_plugins_and_flags_are_in_the_reference(pattern, page, shown):
    text = text_of(pages()[SITE / f"api/{page}.html"])
    promised = [match for line in PUBLIC if (match := re.fullmatch(pattern, line))]
    assert promised
    assert [match[0] for match in promised if not re.search(shown.format(*map(re.escape, match.groups())), text)] == []


def test_no_link_is_broken_and_nothing_is_loaded_from_elsewhere():
    anchors = {path: set(re.findall(r' id="([^"]+)"', page)) for path, page in pages().items()}
    for path, page in pages().items():
        assert not re.search(r'<(script|link|img)\b[^>]*(src|href)="(https?:)?//', page), path
        for file, anchor in set(re.findall(r'<[^>]* (?:href|src)="(?!https?:)([^"#?]*)[^"#]*#?([^"]*)"', page)):
            target = (path.parent / unquote(file)).resolve() if file else path
            assert target.exists(), (path, file)
            assert not anchor or unquote(anchor) in anchors[target], (path, file, anchor)


def test_search_knows_the_prose_and_the_names():
    index = json.loads((SITE / "searchindex.js").read_text(encoding="utf-8").removeprefix("Search.setIndex(")[:-1])
    assert index["docnames"].index("glossary") in index["terms"]["superstep"]
    assert "add_node" in {found[-1] for found in index["objects"]["stepgraph.graph.StateGraph"]}
