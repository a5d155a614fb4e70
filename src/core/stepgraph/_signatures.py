"""Reads signatures and annotations, even those that mention a name which only a type checker sees.

From Python 3.14 an annotation is evaluated when it is first asked for, so merely asking can raise NameError.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def signature(function: Callable[..., Any]) -> inspect.Signature:
        """``inspect.signature``, with a ``ForwardRef`` in place of each name that is not defined."""
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

    def own_annotations(kind: type) -> dict[str, Any]:
        """The annotations in the body of a class. Any may be, or hold, a string or a ``ForwardRef``."""
        return get_annotations(kind, format=Format.FORWARDREF)

else:
    signature = inspect.signature

    def own_annotations(kind: type) -> dict[str, Any]:
        """The annotations in the body of a class. Any may be, or hold, a string or a ``ForwardRef``."""
        found = vars(kind).get("__annotations__")
        return found if isinstance(found, dict) else {}
