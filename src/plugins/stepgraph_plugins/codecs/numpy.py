"""Stores NumPy's arrays, scalars and dtypes. Python objects inside an array are stored as values, never pickled."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepgraph import Codec, hookimpl
from stepgraph.errors import SerializationError

_MOST_MIB = 256


def _describe(dtype: Any) -> Any:
    """A dtype as text, as ``[base, shape]``, or as a dict. The text gives the byte order."""
    if dtype.metadata or dtype.isbuiltin == 2:
        raise SerializationError(f"the dtype {dtype!r} has metadata or is not NumPy's own. Convert it with astype()")
    if dtype.subdtype:
        return [_describe(dtype.base), list(dtype.shape)]
    if dtype.names is not None:
        fields = [(name, _describe(dtype[name]), *dtype.fields[name][1:]) for name in dtype.names]
        return {
            "fields": list(map(list, fields)),
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
            "record": dtype.type is np.record,
        }
    if dtype.kind == "T":
        return {"strings": {name: getattr(dtype, name) for name in ("coerce", "na_object") if hasattr(dtype, name)}}
    # long and long long may be the same size, and are still two types.
    return dtype.str if np.dtype(dtype.str).type is dtype.type else dtype.str[0] + dtype.char


def _dtype(stored: Any) -> Any:
    if isinstance(stored, str):
        return np.dtype(stored)
    if isinstance(stored, list):
        return np.dtype((_dtype(stored[0]), tuple(list.copy(stored[1]))))
    if not isinstance(stored, dict):
        raise SerializationError("a dtype is neither text, a list nor a dict")
    if "strings" in stored:
        return np.dtypes.StringDType(**stored["strings"])
    fields = list.copy(stored["fields"])  # refuses a range, which may be of any length
    layout: Any = {
        "names": [field[0] for field in fields],
        "formats": [_dtype(field[1]) for field in fields],
        "offsets": [field[2] for field in fields],
        "titles": [field[3] if len(field) > 3 else None for field in fields],
        "itemsize": stored["itemsize"],
    }
    dtype = np.dtype(layout, align=stored["aligned"])
    return np.dtype((np.record, dtype)) if stored["record"] else dtype


def _check_size(count: int, dtype: Any) -> None:
    """The padding of a structure is not stored, so the limit on a stored value does not bound its memory."""
    if count * dtype.itemsize > _MOST_MIB << 20:
        raise SerializationError(
            f"a structured array takes more than {_MOST_MIB} MiB of memory. "
            "If most of that is padding, remove it with numpy.lib.recfunctions.repack_fields"
        )


def _encode_array(value: Any) -> dict[str, Any]:
    array = np.asarray(value)
    dtype = _describe(array.dtype)
    data: Any
    if array.dtype.names is not None:  # field by field, since the padding between them is leftover memory
        _check_size(array.size, array.dtype)
        data = [array[name] for name in array.dtype.names]
    else:
        data = array.ravel().tolist() if array.dtype.hasobject else array.tobytes()
    return {"dtype": dtype, "shape": list(array.shape), "data": data}


def _decode_array(stored: dict[str, Any]) -> Any:
    dtype, shape, data = _dtype(stored["dtype"]), stored["shape"], stored["data"]
    if type(shape) is not list or type(data) not in (bytes, list):
        raise SerializationError("an array's shape or data has the wrong type")
    if dtype.names is not None:
        if not all(isinstance(field, np.ndarray) and list(field.shape[: len(shape)]) == shape for field in data):
            raise SerializationError("an array's fields do not have its shape")
        _check_size(np.broadcast_to(False, shape).size, dtype)
        array = np.zeros(shape, dtype)
        for name, field in zip(dtype.names, data, strict=True):
            array[name] = field
        return array
    if dtype.kind == "O":  # np.array would look inside items that are sequences
        return np.fromiter(data, dtype, len(data)).reshape(shape)
    if dtype.hasobject:
        return np.array(data, dtype).reshape(shape)
    return np.frombuffer(data, dtype).reshape(shape).copy() if dtype.itemsize else np.zeros(shape, dtype)


def _encode_scalar(scalar: Any) -> Any:
    if type(scalar) is not scalar.dtype.type or not type(scalar).__module__.startswith("numpy"):
        return NotImplemented
    if isinstance(scalar, str):  # an array would drop the zeros at its end
        return str.__str__(scalar)
    return bytes.__bytes__(scalar) if isinstance(scalar, bytes) else _encode_array(scalar)


def _decode_scalar(stored: Any) -> Any:
    if isinstance(stored, dict):
        return _decode_array(stored)[()]
    return np.str_(stored) if isinstance(stored, str) else np.bytes_(bytes.__bytes__(stored))


def _encode_masked(array: Any) -> dict[str, Any]:
    return {
        "data": array.data,
        "mask": np.ma.getmask(array),
        "fill_value": array.fill_value,
        "hard_mask": array.hardmask,
    }


def _decode_masked(stored: dict[str, Any]) -> Any:
    data, mask, fill = stored["data"], stored["mask"], stored["fill_value"]
    arrays = [data, mask] if data.dtype.hasobject else [data, mask, fill]
    if not all(isinstance(part, np.ndarray | np.generic | str | bytes | int | float | complex) for part in arrays):
        raise SerializationError("a part of a masked array has the wrong type")
    return np.ma.MaskedArray(**{name: stored[name] for name in ("data", "mask", "fill_value", "hard_mask")})


@hookimpl
def stepgraph_codecs() -> dict[str, Codec]:
    return {
        "numpy.ndarray": Codec(_encode_array, _decode_array),
        "numpy.matrix": Codec(_encode_array, lambda stored: _decode_array(stored).view(np.matrix)),
        "numpy.recarray": Codec(_encode_array, lambda stored: _decode_array(stored).view(np.recarray)),
        "numpy.MaskedArray": Codec(_encode_masked, _decode_masked),
        "numpy.generic": Codec(_encode_scalar, _decode_scalar, subclasses=True),
        "numpy.dtype": Codec(_describe, _dtype, subclasses=True),
    }
