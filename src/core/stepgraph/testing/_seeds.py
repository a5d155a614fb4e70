"""Runs a law again in processes with other hash seeds, as a thread may be resumed by any process.

Only pytest can rebuild a suite, with its fixtures and parameters. So each other process is a pytest that runs the
same test. There the law finds ``_FOLDER`` set, works through the cases in that folder, and leaves what it saw.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest

from stepgraph._storage.values.codec import ValueCodec
from stepgraph.errors import SerializationError
from stepgraph.testing._laws import at_once, inapplicable, same

_FOLDER = "STEPGRAPH_CONFORMANCE_CASES"
_SEEDS = (1, 2)
"""They put a set of "a", "b" and "c" in opposite orders."""
_NOT_INHERITED = ("PYTEST_ADDOPTS", "PYTEST_XDIST_", "PYTEST_CURRENT_TEST")
_WHAT = "a case"


class OtherSeeds:
    """Has other processes apply ``observe`` to cases. Both cases and results travel as stored values."""

    def __init__(self, test: pytest.Item | None, codec: ValueCodec, observe: Callable[[Any], Any]) -> None:
        """In one of those processes, this does the work and ends the test."""
        if test is None:
            inapplicable("only pytest can run a suite in another process.")
        self._test, self._codec, self._observe = test, codec, observe
        if folder := os.environ.pop(_FOLDER, None):
            cases = codec.decode(Path(folder, "cases").read_bytes(), _WHAT)
            answers = [self._answer(case) for case in cases]
            Path(folder, os.environ["PYTHONHASHSEED"]).write_bytes(codec.encode(answers, _WHAT))
            pytest.skip("the process that asked gives the verdict")

    def _answer(self, case: bytes) -> bytes | None:
        try:
            seen = self._observe(self._codec.decode(case, _WHAT))
        except Exception as error:
            seen = f"{type(error).__name__}: {error}"
        return self._stored(seen)

    def _stored(self, value: Any) -> bytes | None:
        with suppress(SerializationError):
            return self._codec.encode(value, _WHAT)
        return None

    def results(self, cases: Iterable[Any], seconds: float) -> list[tuple[Any, list[Any]]]:
        """Each case that can travel, the smallest first, with what each of the ``_SEEDS`` made of it."""
        stored = sorted({data for case in cases if (data := self._stored(case))}, key=lambda data: (len(data), data))
        if not stored:
            inapplicable("no case can be stored, so none can be sent to another process.")
        read = partial(self._codec.decode, what=_WHAT)
        with TemporaryDirectory(prefix="stepgraph-conformance-") as folder:
            Path(folder, "cases").write_bytes(self._codec.encode(stored, _WHAT))
            answers = map(read, at_once(partial(self._ask, folder, seed, seconds) for seed in _SEEDS))
        rows = [row for row in zip(stored, *answers, strict=True) if all(row)]
        if not rows:
            inapplicable("no result can be stored, so none can be sent back from another process.")
        return [(read(case), list(map(read, seen))) for case, *seen in rows]

    def disagreement(self, cases: Iterable[Any], seconds: float) -> tuple[Any, Any, Any] | None:
        """The smallest case whose result is not the same in every process, with two of its results."""
        for case, results in self.results(cases, seconds):
            here = self._stored(self._observe(case)) or b""
            ours, twin = (self._codec.decode(here, _WHAT) if here else results[0] for _ in range(2))
            for theirs in results:
                if not same(ours, theirs) and same(ours, twin):  # a set that holds NaN equals nothing
                    return case, ours, theirs
        return None

    def _ask(self, folder: str, seed: int, seconds: float) -> bytes:
        environ = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        environ |= {_FOLDER: folder, "PYTHONHASHSEED": str(seed), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command, answers = [*_command(self._test), f"--basetemp={folder}/tmp{seed}"], Path(folder, str(seed))
        run = partial(subprocess.run, command, cwd=self._test.config.invocation_params.dir, input=b"", timeout=seconds)
        # Installed pytest plugins take most of the time to start, and few suites need one.
        for extra in ({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, {}):
            with suppress(OSError, subprocess.TimeoutExpired):
                run(env=environ | extra, capture_output=True)
                return answers.read_bytes()
        inapplicable(f"pytest could not run {self._test.name} by itself in another process.")


def _command(test: pytest.Item) -> list[str]:
    """Runs that test alone, without the options that would start workers or write reports."""
    config = test.config
    plugins = [f"-p{name}" for name in config.option.plugins if not name.startswith("stepgraph.")]
    return [
        *(sys.executable, "-P", "-m", "pytest", "-pno:cacheprovider", "--override-ini=addopts=", "--assert=plain"),
        *plugins,
        *(f"--rootdir={config.rootpath}", f"--import-mode={config.option.importmode}"),
        *(("-c", str(config.inipath)) if config.inipath else ()),
        f"{test.path}::{test.nodeid.partition('::')[2]}",
    ]
