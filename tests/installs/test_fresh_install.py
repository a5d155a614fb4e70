"""The README's first command, and each other way to install, in a new venv outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the project's files as they are now, with nothing built."""
    folder = tmp_path_factory.mktemp("clone") / "stepgraph"
    ignored = shutil.ignore_patterns(".git", ".tox", ".venv", ".hypothesis", ".*_cache", "__pycache__", "dist")
    shutil.copytree(ROOT, folder, ignore=ignored)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=folder)
    return folder


def test_the_readmes_first_command_installs_and_runs_the_example(clone, monkeypatch):
    command = re.search(r"^python3 -m venv .*folder_report.*$", (clone / "README.md").read_text(), re.MULTILINE)[0]
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}")
    printed = run("bash", "-c", command, cwd=clone)
    assert "board.py" in printed or "largest" in printed


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_works_outside_the_checkout(source, clone, tmp_path):
    if source == "git":
        requirement = f"git+{clone.as_uri()}"
    else:
        run(sys.executable, "-m", "build", f"--{source}", "--outdir", tmp_path / "dist", cwd=clone)
        (requirement,) = (tmp_path / "dist").iterdir()
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "-q", requirement, cwd=tmp_path)
    shutil.copy(clone / "examples/folder_report.py", tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/only.txt").write_text("one\ntwo\n")

    printed = run("venv/bin/stepgraph", "run", "folder_report.py:graph", "--input", '{"folder": "data"}', cwd=tmp_path)

    assert "only.txt" in json.dumps(json.loads(printed))
    installed = {path.name for path in next(tmp_path.glob("venv/lib/*/site-packages")).iterdir()}
    assert {"stepgraph", "stepgraph_plugins"} <= installed
    assert installed.isdisjoint({"core", "plugins", "pydantic", "langgraph"})
    assert len(list(tmp_path.glob("venv/lib/*/site-packages/stepgraph*/py.typed"))) == 2


@pytest.mark.parametrize("package", [".", *(f"contrib/{path.name}" for path in sorted(ROOT.glob("contrib/*")))])
def test_every_wheel_carries_the_licence(package, clone, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=clone / package)  # the wheel is built from the sdist
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        files = {name.partition(".dist-info/")[2]: wheel.read(name) for name in wheel.namelist()}
    assert b"License-Expression: MIT" in files["METADATA"]
    assert files["licenses/LICENSE"] == (ROOT / "LICENSE").read_bytes()
    assert b"the stepgraph contributors" in files["licenses/LICENSE"]
