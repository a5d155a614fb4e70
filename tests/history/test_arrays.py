"""NumPy's and pandas' values come back equal and writable, or are refused when they are written."""

import datetime
import decimal
import io
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from durability.support import Box, run_python
from history.samples import reloaded
from stepgraph.cache.memory import InMemoryCache
from stepgraph.errors import SerializationError
from stepgraph.graph import START, StateGraph
from stepgraph.types import CachePolicy
from stepgraph_plugins.codecs.pandas import stepgraph_codecs

PADDED = np.dtype([("flag", "?"), (("title", "at"), ">f8", (2,)), ("inner", [("n", "i2")])], align=True)
ARRAYS = [
    *(np.arange(6).reshape(2, 3).astype(code) for code in ["?", "i1", "q", ">u4", "f2", "g", "c8", "U3", "S2"]),
    np.array(["2020-01-01", "NaT"], "M8[D]"),
    np.array([1], "m8[15s]"),
    np.array(1.5),
    np.zeros((0, 3)),
    np.arange(12).reshape(3, 4).T[::2],
    np.broadcast_to(1, (2, 2)),
    np.fromiter([[1], [2], (3,), None], object).reshape(2, 2),
    np.fromiter([[1], [2]], object),
    np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    np.ones(2, PADDED),
    np.array([(1, {"a": 1})], [("n", "i4"), ("any", "O")]),
    np.rec.array([(1, "a")], names="n,s"),
    np.ma.array([1, 2], mask=[False, True], fill_value=9),
    np.ma.array([1.5]),
    np.ones((1, 2)).view(np.matrix),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{type(array).__name__} {array.dtype}")
def test_an_array_comes_back_equal_and_writable(array):
    def portrait(it):
        return type(it), it.dtype, it.dtype.type, it.shape, repr(it)

    back = reloaded(array)
    assert portrait(back) == portrait(array)
    assert back.flags.writeable


MOMENT = pd.Timestamp("2024-10-27 00:30:00.000000001", tz="UTC")
SCALARS = [
    *(kind(1) for kind in (np.bool_, np.int8, np.longlong, np.uint64, np.float32, np.float64, np.complex128)),
    *(np.str_("a\0"), np.str_(""), np.bytes_(b"a\0"), np.datetime64("2020-01"), np.timedelta64(3, "h")),
    *(np.ones(1, [("n", "i4")])[0], np.dtype("f4"), PADDED),
    *(MOMENT, MOMENT.tz_convert("Europe/Paris"), (MOMENT + pd.Timedelta("1h")).tz_convert("Europe/Paris")),
    *(pd.Timestamp("1500-01-01"), pd.Timedelta(1), pd.Period("2020Q1"), pd.Interval(0, 1.5, "both"), pd.NaT, pd.NA),
    *(pd.DateOffset(months=2), pd.offsets.Week(weekday=1), pd.CategoricalDtype(["a"]), pd.Int8Dtype()),
]


@pytest.mark.parametrize("scalar", SCALARS, ids=repr)
def test_a_scalar_keeps_its_type(scalar):
    back = reloaded(scalar)
    assert (type(back), repr(back)) == (type(scalar), repr(scalar))
    assert back is scalar or back == scalar


DAYS = pd.date_range("2024-10-26", periods=3, name="day")
COLUMNS = {
    "floats": [1.5, None, 3],
    "text": ["a", None, "c"],
    "text as objects": pd.Series(["a", "b", "c"], dtype=object),
    "times as objects": pd.Series([datetime.datetime(2020, 1, 1)] * 3, dtype=object),
    "objects": [{"a": (1,)}, decimal.Decimal(1), pd.NA],
    "categories": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
    "bins": pd.cut([1, 5, 9], 2),
    **{code: pd.array([1, None, 0], code) for code in ("Int8", "UInt64", "Float32", "boolean", "int64[pyarrow]")},
    **{code: pd.array(["a", None, ""], code) for code in ("string[python]", "string[pyarrow]")},
    "arrow text": pd.array(["a", None, ""], pd.ArrowDtype(pa.string())),
    "arrow times": pd.array([MOMENT, None, MOMENT], "timestamp[ns, tz=UTC][pyarrow]"),
    "naive": DAYS.as_unit("s"),
    "zoned": DAYS.tz_localize("Europe/Paris").insert(1, pd.NaT)[:3],
    "dateutil": DAYS.tz_localize("dateutil/Europe/Paris"),
    "offset": pd.to_datetime(["2020-01-01T00:00+02:00"] * 3),
    "spans": pd.timedelta_range("1s", periods=3),
    "periods": pd.PeriodIndex(["2020-01", None, "2020-03"], freq="M"),
    "intervals": pd.interval_range(0, 3, closed="left"),
    "sparse": pd.arrays.SparseArray([0, 0, 1]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_each_dtype_comes_back_in_a_frame_a_series_an_index_and_alone(name):
    frame = pd.DataFrame({name: COLUMNS[name]})
    series = frame[name]
    index = pd.Index(series, dtype=series.dtype)
    back = reloaded([frame, series, index, series.array])
    pd.testing.assert_frame_equal(back[0], frame, check_index_type=True, check_exact=True)
    pd.testing.assert_series_equal(back[1], series, check_exact=True)
    pd.testing.assert_index_equal(back[2], index, exact=True)
    assert (type(back[3]), repr(back[3])) == (type(series.array), repr(series.array))
    if name != "sparse":  # which pandas lets nobody write to
        back[0].iloc[0, 0] = back[1].iloc[0] = series.iloc[2]


INDEXES = [
    pd.RangeIndex(9, 0, -3, name=("a", 1)),
    pd.Index([(1, 2), (3, 4), (1, 2)], tupleize_cols=False),
    pd.MultiIndex.from_arrays([["a", None, "a"], DAYS.tz_localize("UTC")], names=["key", None]),
    DAYS,
    DAYS.tz_localize("UTC"),
    pd.bdate_range("2024-01-01", periods=3, freq="C", holidays=["2024-01-02"]),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: type(index).__name__)
def test_a_frame_keeps_its_labels(index):
    full = pd.DataFrame(np.eye(3), index=index, columns=index)
    full.attrs["source"] = ("test",)
    for frame in (full, full.iloc[:0], full.iloc[:, :0], pd.DataFrame()):
        back = reloaded(frame)
        pd.testing.assert_frame_equal(back, frame, check_index_type=True, check_column_type=True)
        assert back.attrs == frame.attrs


class Table(pd.DataFrame):
    pass


class Vector(np.ndarray):
    pass


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array([threading.Lock()]), "lock"),
        (pd.DataFrame({"file": [io.StringIO()]}), "StringIO"),
        (np.zeros(1).view(Vector), "Vector"),
        (Table(), "Table"),
    ],
    ids=["array", "frame", "array subclass", "frame subclass"],
)
def test_what_would_not_come_back_is_refused(value, cause):
    with pytest.raises(SerializationError, match=f"store 'item'.*{cause}"):
        reloaded(value)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (pd.Series([[1]], dtype=pd.ArrowDtype(pa.list_(pa.int8()))), object),
        (np.zeros(1, np.dtype("f8", metadata={"a": 1})), "f4"),
    ],
    ids=["nested arrow", "metadata"],
)
def test_a_dtype_that_is_refused_can_be_converted_as_advised(value, dtype):
    with pytest.raises(SerializationError, match=r"store 'item'.*astype"):
        reloaded(value)
    assert repr(reloaded(value.astype(dtype))) == repr(value.astype(dtype))


def test_equal_arrays_share_a_cache_key_and_others_do_not():
    runs = []
    builder = StateGraph(Box).add_node("n", lambda state: runs.append(1), cache_policy=CachePolicy())
    graph = builder.add_edge(START, "n").compile(cache=InMemoryCache())
    for _ in range(2):
        for value in (np.zeros(2), np.zeros(2, "i8"), np.zeros((1, 2)), pd.Series([0.0, 0.0])):
            graph.invoke({"item": value})
    assert len(runs) == 4


def test_neither_library_is_loaded_until_one_of_its_values_is_met():
    code = (
        "import sys; from history.samples import SAMPLES, reloaded\n"
        "reloaded(SAMPLES); assert 'numpy' not in sys.modules\n"
        "import numpy; reloaded(numpy.zeros(1)); assert 'pandas' not in sys.modules"
    )
    run_python("-c", code)


@pytest.mark.parametrize(("old", "unit"), [("A-DEC", "Y"), ("2H", "2h"), ("T", "min"), ("L", "ms")])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_period_that_an_older_pandas_named_otherwise(old, unit):
    assert stepgraph_codecs()["pandas.ExtensionDtype"].decode(f"period[{old}]") == pd.PeriodDtype(unit)


def test_an_index_whose_frequency_pandas_no_longer_accepts_keeps_its_times():
    times = pd.date_range("2024-03-08", periods=5, tz="UTC").tz_convert("America/New_York")
    index = stepgraph_codecs()["pandas.Index"].decode({"name": None, "values": times.array, "freq": pd.offsets.Day()})
    assert index.equals(times)
