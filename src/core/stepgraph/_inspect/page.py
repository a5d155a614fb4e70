"""Puts a trace, its style and its scripts into one HTML page."""

from __future__ import annotations

import json
import os
import zlib
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

_SCRIPTS = ("text", "model", "values", "tasks", "panel", "grid", "conversation", "timeline", "summary", "main")
"""They become one script, in which each file uses only those before it."""
_PLAIN = 2**19
"""More data than this is compressed. Less stays as it is, where ``grep`` can find it."""


class TracePage(str):
    """The HTML of a trace page, as ``graph.trace`` gives it. A notebook shows the page itself."""

    __slots__ = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file."""
        Path(path).write_bytes(self.encode())

    def _repr_html_(self) -> str:
        # The frame keeps the page's style and keys apart from the notebook's, and gives its script no rights there.
        style = "width: 100%; height: 760px; border: 0"
        return (
            f'<iframe title="stepgraph trace" sandbox="allow-scripts" style="{style}" srcdoc="{escape(self)}"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<TracePage of {len(self):,} characters>"


def page_of(trace: Mapping[str, Any]) -> TracePage:
    """The data goes in as JSON alone, and the page's policy lets nothing run or load but its own two parts."""
    assets = files(__package__) / "assets"
    html, style, *scripts = (
        (assets / name).read_text(encoding="utf-8")
        for name in ("trace.html", "trace.css", *(f"{name}.js" for name in _SCRIPTS))
    )
    script = "\n".join(scripts)
    policy = f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    # Python's escape for a lone surrogate is also JSON's.
    data = json.dumps(trace, separators=(",", ":"), ensure_ascii=False).encode("utf-8", "backslashreplace")
    data = b'"%b"' % b64encode(zlib.compress(data)) if len(data) > _PLAIN else data.replace(b"<", b"\\u003c")
    return TracePage(Template(html).substitute(policy=policy, style=style, script=script, data=data.decode()))


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
