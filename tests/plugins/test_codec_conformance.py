"""The built-in codecs pass the kit. LangChain's is in tests/langchain."""

import pytest
from hypothesis import strategies as st

from stepgraph import Registry
from stepgraph.testing import CodecConformance

np, pd, pydantic = map(pytest.importorskip, ["numpy", "pandas", "pydantic"])
BUILT_IN = Registry(installed=False)


def refusal(given):
    with pytest.raises(pydantic.ValidationError) as caught:
        pydantic.TypeAdapter(list[int]).validate_python(given)
    return caught.value.with_traceback(None)


numbers = st.integers(0, 99)
rows = st.lists(numbers, min_size=1, max_size=4)
dtypes = st.sampled_from(["i1", ">i4", "f4", "c16", "?", "U3", "M8[s]", "O"]).map(np.dtype)
arrays = st.builds(lambda row, dtype: np.array(row).astype(dtype), rows, dtypes)
columns = st.builds(pd.array, rows, st.sampled_from(["Int64", "Float32", "category", "datetime64[ns, UTC]"]))
VALUES = {
    "numpy.ndarray": arrays | st.just(np.array([[np.nan, 1], [2, 3]], order="F")),
    "numpy.matrix": rows.map(lambda row: np.array([row]).view(np.matrix)),
    "numpy.recarray": rows.map(lambda row: np.rec.fromarrays([row, row], names="a,b")),
    "numpy.MaskedArray": rows.map(lambda row: np.ma.masked_less(row, 50)),
    "numpy.generic": st.builds(lambda kind, n: kind(n), st.sampled_from([np.int8, np.float64, np.str_]), numbers),
    "numpy.dtype": dtypes,
    "pandas.DataFrame": columns.map(lambda column: pd.DataFrame({"a": column, 1: "text"})),
    "pandas.Series": columns.map(pd.Series),
    "pandas.Index": st.one_of(
        columns.map(pd.Index), numbers.map(pd.RangeIndex), rows.map(lambda row: pd.MultiIndex.from_arrays([row, row]))
    ),
    "pandas.ExtensionArray": columns,
    "pandas.ExtensionDtype": columns.map(lambda column: column.dtype),
    "pandas.BaseOffset": st.builds(pd.offsets.MonthEnd, numbers) | st.builds(pd.offsets.Hour, numbers),
    "pandas.Timestamp": st.builds(pd.Timestamp, numbers, tz=st.sampled_from([None, "UTC"])),
    "pandas.Timedelta": numbers.map(pd.Timedelta),
    "pandas.Period": st.builds(pd.Period, ordinal=numbers, freq=st.sampled_from("DM")),
    "pandas.Interval": st.builds(pd.Interval, st.just(0), numbers, st.sampled_from(["left", "both"])),
    "pandas.NaTType": st.just(pd.NaT),
    "pandas.NAType": st.just(pd.NA),
    "pydantic_core.ValidationError": st.sampled_from([None, ["x"], [1, 1.5, {}]]).map(refusal),
}


@pytest.mark.parametrize("name", VALUES)
class TestCodecs(CodecConformance):
    examples = 40

    @pytest.fixture(autouse=True)
    def _case(self, name):
        self.covers, self.values = name, VALUES[name]

    def make(self):
        return BUILT_IN.get("codecs", self.covers)

    def equal(self, one, other):
        if isinstance(one, pydantic.ValidationError):
            return (one.title, one.errors()) == (other.title, other.errors())
        return super().equal(one, other)


def test_no_built_in_is_left_out():
    assert {*VALUES, "langchain_core.BaseMessage"} == set(BUILT_IN.names("codecs"))
