import runpy
from pathlib import Path

HERE = Path(__file__).parent
PINNED = set((HERE / "public.txt").read_text().splitlines())
ACTUAL = set(runpy.run_path(str(HERE / "surface.py"))["surface"]())


def test_nothing_public_is_removed_or_changed():
    assert sorted(PINNED - ACTUAL) == [], "Released names, parameters, hooks and flags are supported for good."


def test_nothing_becomes_public_by_accident():
    assert sorted(ACTUAL - PINNED) == [], "Make these private, or promise them: see surface.py."
