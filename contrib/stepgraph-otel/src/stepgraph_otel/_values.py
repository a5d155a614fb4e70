"""Turns users' values into text that an exporter will accept."""

from __future__ import annotations

import json
import reprlib


def text(value: str) -> str:
    """Escape lone surrogates, which OTLP cannot encode."""
    return value.encode("utf-8", "backslashreplace").decode()


def shown(value: object, limit: int) -> str:
    """JSON where the value allows it, cut to ``limit`` characters. The items past the cut are not visited."""
    chunks, length = [], 0
    try:
        for chunk in json.JSONEncoder(ensure_ascii=False, default=repr).iterencode(value):
            chunks.append(chunk[: limit + 1])
            if (length := length + len(chunk)) > limit:
                break
    except Exception:  # a cycle, a key that JSON lacks, or a __repr__ that raises
        chunks = [reprlib.repr(value)]
    whole = text("".join(chunks))
    return whole if len(whole) <= limit else whole[: limit - 1] + "…"
