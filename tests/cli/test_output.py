import pytest

from cli.commands import stepgraph, write_app

TYPES = """
import array, collections, dataclasses, datetime, decimal, enum, functools, pathlib, attrs, pydantic
@dataclasses.dataclass
class Point:
    x: int
@attrs.define
class Box:
    item: Any
class Model(pydantic.BaseModel, extra="allow"):
    secret: pydantic.SecretStr
class Hostile:
    def __str__(self):
        raise RuntimeError
Colour, Pair = enum.Enum("Colour", {"RED": "red"}), collections.namedtuple("Pair", "a b")
loop = []
loop.append(loop)
"""


def shown(expression):
    write_app(f"{TYPES}\ndef make(state):\n    return {{'value': {expression}}}\ngraph = chain(make)")
    return stepgraph("run", "app.py:graph")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[float('nan'), -float('inf'), 2**80, 1 << 20000]", ["NaN", "-Infinity", 2**80, hex(1 << 20000)]),
        ("({10, 9}, frozenset('ba'), collections.deque([1]))", [[9, 10], ["a", "b"], [1]]),
        ("{1: 'a', None: 'b', (1, 2): 'c', Colour.RED: 'd'}", {"1": "a", "null": "b", "[1, 2]": "c", "red": "d"}),
        ("{1: 'a', '1': 'b'}", [[1, "a"], ["1", "b"]]),
        ("Box([Point(1), Pair(2, 3)])", {"item": [{"x": 1}, {"a": 2, "b": 3}]}),
        ("Model(secret='hunter2', more=1)", {"secret": "**********", "more": 1}),
        ("[b'\\xff', array.array('i', [1]), KeyError('k')]", ["/w==", [1], "KeyError('k')"]),
        ("[datetime.date(2020, 1, 2), decimal.Decimal('1.10'), pathlib.Path('a')]", ["2020-01-02", "1.10", "a"]),
        ("[loop, Hostile()]", [["<contains itself>"], "<Hostile that raised RuntimeError>"]),
        ("[[1]] * 2", [[1], [1]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_value_is_printed_as_strict_json(expression, expected):
    assert shown(expression).json["value"] == expected


def test_very_deep_values_are_cut_short():
    result = shown("functools.reduce(lambda inner, _: {'a': inner}, range(5000), 0)")
    assert result.json and "<nested too deeply>" in result.out


def test_text_is_readable_and_exact_but_cannot_drive_a_terminal():
    text = "é東\x1b[2J\x9b\u202e\u2028\udcff\U000e0001"
    result = shown(ascii(text))
    assert result.json["value"] == text
    assert "é東" in result.out and result.out.replace("\n", "").isprintable()
