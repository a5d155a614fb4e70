"""From nothing to an installed, conforming plugin."""

import re
import shutil
import sys
from urllib.parse import unquote

import pytest

from installs.environments import ROOT, commit, environment, run

KINDS = ["channel", "join", "reducer", "checkpointer", "executor", "store", "cache", "codec", "observer"]
OFFERED = (
    "import stepgraph; print([s.error for s in stepgraph.Registry().check() if s.distribution == 'stepgraph-mine'])"
)


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("venv"), ROOT)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_package_passes_tox_untouched_and_installs(kind, scripts, tmp_path):
    run(scripts / "stepgraph", "new", kind, "mine", cwd=tmp_path)

    printed = run(sys.executable, "-m", "tox", cwd=tmp_path / "mine")
    run(scripts / "pip", "install", "-q", "--force-reinstall", "--no-deps", ".", cwd=tmp_path / "mine")

    assert re.search(r"ok    The \w+ '(mine|stepgraph_mine.Mine)' passes", printed) and "warn  " not in printed
    assert run(scripts / "python", "-c", OFFERED, cwd=tmp_path) == "[None]\n"
    (origin,) = tmp_path.glob("mine/.tox/py/lib/*/site-packages/stepgraph-*/direct_url.json")
    assert ROOT.resolve().as_uri() in origin.read_text()


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_tox_gets_stepgraph_from_where_it_came(source, tmp_path):
    clone = tmp_path / "my clone"
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    if source != "git":
        run(sys.executable, "-m", "build", f"--{source}", cwd=clone)
    scripts = environment(tmp_path / "venv", commit(clone) if source == "git" else next(clone.glob("dist/*")))
    run(scripts / "stepgraph", "new", "reducer", "mine", cwd=tmp_path)

    run(sys.executable, "-m", "tox", "--notest", cwd=tmp_path / "mine")

    (origin,) = tmp_path.glob("mine/.tox/py/lib/*/site-packages/stepgraph-*/direct_url.json")
    assert "my clone" in unquote(origin.read_text())


def test_packages_of_two_authors_install_together(scripts, tmp_path):
    for name in ("ours", "theirs"):
        run(scripts / "stepgraph", "new", "reducer", name, "--stepgraph", (tmp_path / name).as_uri(), cwd=tmp_path)

    run(scripts / "pip", "install", "-q", "./ours", "./theirs", cwd=tmp_path)

    names = run(scripts / "python", "-c", "import stepgraph; print(*stepgraph.Registry().names('reducers'))")
    assert {"ours", "theirs"} <= set(names.split())
