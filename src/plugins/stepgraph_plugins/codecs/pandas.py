"""Stores pandas' frames, series, indexes, arrays and scalars, in terms of each other and of NumPy's arrays."""

from __future__ import annotations

import datetime
import re
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from stepgraph import Codec, hookimpl
from stepgraph.errors import SerializationError

Stored = dict[str, Any]

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_ARRAY = (np.ndarray, ExtensionArray)
_PARTS: dict[str, Any] = {
    **dict.fromkeys(("data", "mask", "ordinals", "utc", "wrapped"), _ARRAY),
    **dict.fromkeys(("columns", "index", "left", "right"), pd.Index),
    **dict.fromkeys(("codes", "items", "values"), (*_ARRAY, list)),
    **dict.fromkeys(("levels", "names", "range"), list),
    **dict.fromkeys(("attrs", "options"), dict),
}
"""The types of the stored parts that pandas would go through."""
_ELEMENTS: dict[str, Any] = {"codes": _ARRAY, "levels": pd.Index, "values": _ARRAY, "range": int}
_MOST_ROWS = 2**28
_RENAMED_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_WRONG_TYPES = "the parts of a pandas object have the wrong types"


def _checked(value: Any, stored: Any, decode: Callable[[Any], Any], same: Callable[[Any], Any], advice: str) -> Any:
    """``stored``, once it is seen to give the value back. For the families that others may add to."""
    with suppress(Exception):
        if type(back := decode(stored)) is type(value) and same(back):
            return stored
    what = f"an array of dtype {value.dtype}" if hasattr(value, "dtype") else repr(value)
    raise SerializationError(f"it holds {what}, which would not come back as it is. {advice}")


def _fits(name: str, part: Any) -> bool:
    if type(part) is list and name in _ELEMENTS and not all(isinstance(one, _ELEMENTS[name]) for one in part):
        return False
    return isinstance(part, _PARTS.get(name, object))


def _of_arrays(decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """``decode``, once it is clear that no array is a range or a network, which pandas would spell out."""

    def guarded(stored: Any) -> Any:
        if type(stored) is not dict or not all(map(_fits, stored, stored.values())):
            raise SerializationError(_WRONG_TYPES)
        return decode(stored)

    return guarded


def _values(holder: Any) -> Any:
    """The array inside a series or an index."""
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _labels(value: Any) -> Stored:
    return {"index": value.index, "attrs": value.attrs, "duplicates": value.flags.allows_duplicate_labels}


def _labelled(value: Any, stored: Stored) -> Any:
    value.index, value.attrs = stored["index"], stored["attrs"]
    value.flags.allows_duplicate_labels = stored["duplicates"]
    return value


def _series(values: Any) -> Any:
    return pd.Series(values, dtype=values.dtype, copy=False)  # without the dtype, pandas guesses one for objects


def _encode_series(series: Any) -> Stored:
    return {"name": series.name, "values": _values(series), **_labels(series)}


def _decode_series(stored: Stored) -> Any:
    series = _series(stored["values"])
    series.name = stored["name"]
    return _labelled(series, stored)


def _encode_frame(frame: Any) -> Stored:
    return {"columns": frame.columns, "values": [_values(column) for _, column in frame.items()], **_labels(frame)}


def _decode_frame(stored: Stored) -> Any:
    if any(len(values) != len(stored["index"]) for values in stored["values"]):
        raise SerializationError("a frame's columns are not as long as its index")
    frame = pd.DataFrame(dict(enumerate(map(_series, stored["values"]))), index=pd.RangeIndex(len(stored["index"])))
    frame.columns = stored["columns"]
    return _labelled(frame, stored)


def _storable(bounds: list[int]) -> list[int]:
    """Those of a RangeIndex. pandas spells one out at the slightest cause, such as ``==``."""
    if range(*bounds)[_MOST_ROWS:]:
        raise SerializationError(f"a RangeIndex has more than {_MOST_ROWS:,} rows, which no stored column can have")
    return bounds


def _encode_index(index: Any) -> Any:
    if not type(index).__module__.startswith("pandas"):
        return NotImplemented
    if isinstance(index, pd.MultiIndex):
        return {"names": list(index.names), "levels": list(index.levels), "codes": list(map(np.asarray, index.codes))}
    if isinstance(index, pd.RangeIndex):
        return {"name": index.name, "range": _storable([index.start, index.stop, index.step])}
    freq = index.freq if isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex)) else None
    return {"name": index.name, "values": _values(index), "freq": freq}


def _decode_index(stored: Stored) -> Any:
    if "levels" in stored:
        return pd.MultiIndex(stored["levels"], stored["codes"], names=stored["names"])
    if "range" in stored:
        return pd.RangeIndex(*_storable(stored["range"]), name=stored["name"])
    values = stored["values"]
    index = pd.Index(values, dtype=values.dtype, name=stored["name"], tupleize_cols=False)
    if stored["freq"] is not None:
        with suppress(ValueError):  # before version 3, pandas keeps a daily one through tz_convert, and then refuses it
            return type(index)(index, freq=stored["freq"])
    return index


def _encode_array(array: Any) -> Stored:
    kind, dtype = type(array), array.dtype
    if kind is pd.arrays.NumpyExtensionArray:
        return {"wrapped": np.asarray(array)}
    if kind is pd.Categorical:
        return {"dtype": dtype, "codes": array.codes}
    if kind in _MASKED:
        return {"dtype": dtype, "data": array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), "mask": array.isna()}
    if kind is pd.arrays.DatetimeArray and array.tz is not None:
        return {"dtype": dtype, "utc": array.tz_convert(None).to_numpy()}
    if kind is pd.arrays.PeriodArray:
        return {"dtype": dtype, "ordinals": array.asi8}
    if kind is pd.arrays.IntervalArray:
        return {"dtype": dtype, "left": array.left, "right": array.right}
    if isinstance(dtype, (np.dtype, pd.SparseDtype)):
        stored = {"dtype": dtype, "items": np.asarray(array)}
    else:
        stored = {"dtype": dtype, "items": array.to_numpy(object, na_value=None).tolist()}
    return _checked(array, stored, _decode_array, array.equals, "Convert it with astype(object)")  # type: ignore[no-any-return]


def _decode_array(stored: Stored) -> Any:
    if "wrapped" in stored:
        return pd.arrays.NumpyExtensionArray(stored["wrapped"])
    dtype = stored["dtype"]
    if "codes" in stored:
        return pd.Categorical.from_codes(stored["codes"], dtype=dtype)
    if "mask" in stored:
        return dtype.construct_array_type()(stored["data"], stored["mask"])
    if "utc" in stored:
        return pd.array(stored["utc"]).tz_localize("UTC").tz_convert(dtype.tz)
    if "ordinals" in stored:
        return pd.arrays.PeriodArray(stored["ordinals"], dtype=dtype)
    if "left" in stored:
        return pd.arrays.IntervalArray.from_arrays(stored["left"], stored["right"], dtype.closed, dtype=dtype)
    return pd.array(stored["items"], dtype=dtype)


def _encode_dtype(dtype: Any) -> Any:
    known = (pd.CategoricalDtype, pd.DatetimeTZDtype, pd.IntervalDtype, pd.SparseDtype, pd.StringDtype)
    if isinstance(dtype, known) and type(dtype) not in known:
        raise SerializationError(f"a {type(dtype).__name__} would come back as its base class")
    if isinstance(dtype, pd.CategoricalDtype):
        return {"categories": dtype.categories, "ordered": dtype.ordered}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"unit": dtype.unit, "zone": _encode_zone(dtype.tz)}
    if isinstance(dtype, pd.IntervalDtype):
        return {"subtype": dtype.subtype, "closed": dtype.closed}
    if isinstance(dtype, pd.SparseDtype):
        return {"subtype": dtype.subtype, "fill_value": dtype.fill_value}
    if isinstance(dtype, pd.StringDtype):
        return {"storage": dtype.storage, "nan": dtype.na_value is not pd.NA}
    stored = {"arrow": str(dtype.pyarrow_dtype)} if isinstance(dtype, pd.ArrowDtype) else str(dtype)
    return _checked(dtype, stored, _decode_dtype, dtype.__eq__, "Convert the array with astype(object)")


def _named_dtype(name: str) -> Any:
    try:
        return pd.api.types.pandas_dtype(name)
    except TypeError:  # pandas 2.2 renamed some units of periods, and version 3 knows only the new names
        renamed = re.sub(r"(?<=^period\[)(\d*)([AHTSLUN])\b", lambda found: found[1] + _RENAMED_UNITS[found[2]], name)
        return pd.api.types.pandas_dtype(renamed)


def _decode_dtype(stored: Any) -> Any:
    if isinstance(stored, str):
        return _named_dtype(stored)
    if type(stored) is not dict or not isinstance(stored.get("categories"), pd.Index | None):
        raise SerializationError(_WRONG_TYPES)
    if "categories" in stored:
        return pd.CategoricalDtype(stored["categories"], stored["ordered"])
    if "zone" in stored:
        return pd.DatetimeTZDtype(stored["unit"], _decode_zone(stored["zone"]))
    if "closed" in stored:
        return pd.IntervalDtype(stored["subtype"], stored["closed"])
    if "fill_value" in stored:
        return pd.SparseDtype(stored["subtype"], stored["fill_value"])
    if "storage" in stored:
        return pd.StringDtype(stored["storage"], **({"na_value": np.nan} if stored["nan"] else {}))
    # To pandas, "string[pyarrow]" is its own StringDtype, so Arrow's goes by its other name.
    return pd.ArrowDtype.construct_from_string(f"{'utf8' if stored['arrow'] == 'string' else stored['arrow']}[pyarrow]")


def _encode_zone(zone: Any) -> Any:
    """The standard library's zones are values. Those of pytz and dateutil go by the names that pandas knows."""
    if zone is None or isinstance(zone, (datetime.timezone, zoneinfo.ZoneInfo)):
        return zone
    if name := getattr(zone, "zone", None):
        return name
    if (offset := zone.utcoffset(None)) is not None:
        return datetime.timezone(offset)
    _, found, name = getattr(zone, "_filename", "").rpartition("zoneinfo/")
    if not found:
        raise SerializationError(f"the time zone {zone!r} has no name. Use tz_convert() with a ZoneInfo")
    return f"dateutil/{name}"


def _decode_zone(stored: Any) -> Any:
    return pd.DatetimeTZDtype(tz=stored).tz if isinstance(stored, str) else stored


def _encode_timestamp(moment: Any) -> Stored:
    return {"time": moment.to_datetime64(), "zone": _encode_zone(moment.tz)}


def _decode_timestamp(stored: Stored) -> Any:
    moment, zone = pd.Timestamp(stored["time"]), _decode_zone(stored["zone"])
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


def _decode_interval(stored: list[Any]) -> Any:
    if type(stored) is not list:
        raise SerializationError(_WRONG_TYPES)
    return pd.Interval(*stored)


def _encode_offset(offset: Any) -> Any:
    options = {name: item for name, item in offset.kwds.items() if name != "calendar"}  # the holidays imply it
    stored = {"name": type(offset).__name__, "n": offset.n, "normalize": offset.normalize, "options": options}
    return _checked(offset, stored, _decode_offset, offset.__eq__, "Use one of pandas' own offsets, or freq=None")


def _decode_offset(stored: Stored) -> Any:
    kind = vars(pd.offsets).get(stored["name"])
    if not (isinstance(kind, type) and issubclass(kind, pd.offsets.BaseOffset)):
        raise SerializationError(f"pandas has no offset {stored['name']!r}")
    return kind(stored["n"], normalize=stored["normalize"], **stored["options"])


@hookimpl
def stepgraph_codecs() -> dict[str, Codec]:
    return {
        "pandas.DataFrame": Codec(_encode_frame, _of_arrays(_decode_frame)),
        "pandas.Series": Codec(_encode_series, _of_arrays(_decode_series)),
        "pandas.Index": Codec(_encode_index, _of_arrays(_decode_index), subclasses=True),
        "pandas.ExtensionArray": Codec(_encode_array, _of_arrays(_decode_array), subclasses=True),
        "pandas.ExtensionDtype": Codec(_encode_dtype, _decode_dtype, subclasses=True),
        "pandas.BaseOffset": Codec(_encode_offset, _of_arrays(_decode_offset), subclasses=True),
        "pandas.Timestamp": Codec(_encode_timestamp, _decode_timestamp),
        "pandas.Timedelta": Codec(pd.Timedelta.to_timedelta64, pd.Timedelta),
        "pandas.Period": Codec(lambda at: [at.ordinal, at.freq], lambda at: pd.Period(ordinal=at[0], freq=at[1])),
        "pandas.Interval": Codec(lambda span: [span.left, span.right, span.closed], _decode_interval),
        "pandas.NaTType": Codec(lambda _: None, lambda _: pd.NaT),
        "pandas.NAType": Codec(lambda _: None, lambda _: pd.NA),
    }
