"""Turns code and values into bytes, which Dask passes on without looking inside.

Dask would take a string in a node's input for the key of another task, and a tuple that starts
with a function for a call.

cloudpickle copies a class that cannot be imported, and when such a copy comes home it overwrites
the original's methods. So each of these classes travels once, and by number after that.
"""

from __future__ import annotations

import io
import pickle
import site
import sys
from typing import Any

import cloudpickle

from stepgraph.errors import SerializationError
from stepgraph_dask import _objects

Classes = dict[int, type]
"""The classes that were sent as copies, by their ``id`` in the caller's process."""


def _known_class(number: int) -> type:
    raise pickle.UnpicklingError("This pickle refers to classes that were sent apart from it.")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """With ``probing``, the ids of the private attributes under trial, it resets those that cannot be pickled."""

    def __init__(self, file: io.BytesIO, known: Classes, probing: frozenset[int] | None = None) -> None:
        super().__init__(file)
        self._known, self._probing = known, probing
        self._numbers = {id(kind): number for number, kind in known.items()}
        self.copied: Classes = {}

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self._numbers:
            return _known_class, (self._numbers[id(obj)],)
        if reduced := _objects.without_constructor(obj):
            return reduced
        if self._probing is not None and (reduced := _objects.with_defaults(obj, self._can_pickle)):
            return reduced
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented:
            self.copied[id(obj)] = obj
        return reduced

    def _can_pickle(self, item: Any) -> bool:
        probing = self._probing or frozenset()
        try:
            if id(item) not in probing:
                _Pickler(io.BytesIO(), self._known, probing | {id(item)}).dump(item)
        except Exception:
            return False
        return True


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, known: Classes) -> None:
        super().__init__(io.BytesIO(data))
        self._known = known

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _known_class.__name__):
            return self._known.__getitem__
        return super().find_class(module, name)


def dumps(value: object, known: Classes, node: str, what: str) -> tuple[bytes, Classes]:
    """The bytes, and the classes that both sides know once they have arrived. ``what`` names the value."""
    try:
        try:
            return _dumps(value, known, None)
        except Exception:
            if what == "code":  # a node needs the objects that it holds as they are
                raise
            return _dumps(value, known, frozenset())
    except Exception as error:
        raise SerializationError(
            f"Cannot send the {what} of node {node!r} through Dask: {_cause(error)}. Leave out what cannot be "
            "pickled, or keep the node local with add_node(..., executor='threads')."
        ) from error


def _dumps(value: object, known: Classes, probing: frozenset[int] | None) -> tuple[bytes, Classes]:
    file = io.BytesIO()
    pickler = _Pickler(file, known, probing)
    pickler.dump(value)
    pickler.dump(pickler.copied)  # the pickler's memo makes these mere references
    return file.getvalue(), known | pickler.copied


def loads(data: bytes, known: Classes, node: str, what: str) -> tuple[Any, Classes]:
    """Reverse ``dumps``."""
    unpickler = _Unpickler(data, known)
    try:
        return unpickler.load(), known | unpickler.load()
    except Exception as error:
        raise SerializationError(
            f"Cannot rebuild the {what} of node {node!r} after sending it through Dask: {_cause(error)}. "
            "The caller and the workers need the same Python and the same packages."
        ) from error


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".")


def copy_from_now_on(name: str) -> bool:
    """Have a module of the user's own travel inside pickles. False for an installed or unknown one."""
    module = sys.modules.get(name)
    if module is None:
        return False
    places = [getattr(module, "__file__", None) or "", *getattr(module, "__path__", ())]
    if any(place.startswith((*site.getsitepackages(), site.getusersitepackages())) for place in places):
        return False
    cloudpickle.register_pickle_by_value(module)
    return True


def copied_modules() -> frozenset[str]:
    """The modules that travel inside pickles."""
    return frozenset(cloudpickle.list_registry_pickle_by_value())
