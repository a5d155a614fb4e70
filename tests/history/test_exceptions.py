"""An exception is a value like any other."""

import dataclasses
import json
import ssl
import subprocess
import threading
import urllib.error

import pydantic
import pytest

from history.samples import from_another_process, reloaded


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code = code


class Unreachable(OSError):
    def __init__(self, host):
        super().__init__(113, "No route", host)


class Both(KeyError, AttributeError):
    pass


class Failures(ExceptionGroup):
    def __new__(cls, errors, step):
        self = super().__new__(cls, f"step {step}", errors)
        self.step = step
        return self


@dataclasses.dataclass(frozen=True, slots=True)
class Limit(Exception):
    most: int


class Form(pydantic.BaseModel):
    age: int = pydantic.Field(gt=0)
    name: str
    tags: list[int] = []

    @pydantic.field_validator("name")
    @classmethod
    def _refuse(cls, name):
        raise ValueError("taken")


def caught(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


FIELDS = ("errno", "filename", "filename2", "lineno", "start", "name", "value", "code", "step", "most", "returncode")
ERRORS = [
    ValueError(),
    KeyError("k", (1,)),
    StopIteration(3),
    SystemExit(2),
    OSError("just text"),
    OSError(2, "Missing", "a", None, "b"),
    caught(lambda: open("/no/such/file")),  # noqa: SIM115
    caught(lambda: b"\xff".decode()),
    caught(lambda: compile("1 +", "file", "eval")),
    caught(lambda: json.loads("{")),
    caught(lambda: threading.Lock().missing),
    caught(lambda: __import__("no_such_module")),
    ssl.SSLError(1, "handshake"),
    subprocess.CalledProcessError(1, ["ls"], b"out"),
    urllib.error.URLError(ConnectionRefusedError(111, "refused")),
    Declined("visa", code=51),
    Unreachable("db"),
    Both("k"),
    Limit(3),
    ExceptionGroup("two", [ValueError(1), ExceptionGroup("inner", [Declined("visa", code=5)])]),
    BaseExceptionGroup("stop", [KeyboardInterrupt()]),
    Failures([ValueError(1)], 4),
    caught(lambda: Form(age=0, name="ann", tags=["x"])),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_it_keeps_its_class_message_and_fields(error):
    def portrait(it):
        return type(it), str(it), repr(it), repr([getattr(it, name, None) for name in (*FIELDS, "exceptions")])

    assert portrait(reloaded(error)) == portrait(error)


def test_it_keeps_its_notes_and_cause():
    error = RuntimeError("outer")
    error.__cause__ = KeyError("inner")
    error.add_note("while testing")
    back = reloaded(error)
    assert (repr(back.__cause__), back.__notes__, back.__traceback__) == ("KeyError('inner')", ["while testing"], None)


def test_what_cannot_be_stored_in_it_becomes_its_repr():
    lock = threading.Lock()
    error = Declined("visa", code=lock)
    error.args, error.__cause__ = ("kept", lock), error
    back = reloaded(error)
    assert (back.args, back.code, str(back.__cause__)) == (("kept", repr(lock)), repr(lock), repr(error))
    assert reloaded(caught(lambda: Form(age=lock, name="ann"))).errors()[0]["input"] == repr(lock)


def test_without_its_class_it_is_the_nearest_built_in_one(tmp_path):
    back = from_another_process(tmp_path, "class Gone(TimeoutError): pass\nvalue = Gone('slow')")
    assert repr(back) == "TimeoutError('slow')"
    assert "__main__.Gone" in back.__notes__[0]
