"""Puts a trace, its style and its script into one HTML page."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any


def page_of(trace: Mapping[str, Any]) -> str:
    """The data goes in as JSON alone, and the page's policy lets nothing run or load but its own two parts."""
    assets = files(__package__) / "assets"
    html, style, *scripts = (
        (assets / name).read_text(encoding="utf-8") for name in ("trace.html", "trace.css", "panel.js", "grid.js")
    )
    script = "\n".join(scripts)
    policy = f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    data = json.dumps(trace, separators=(",", ":")).replace("<", "\\u003c")
    return Template(html).substitute(policy=policy, style=style, script=script, data=data)


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
