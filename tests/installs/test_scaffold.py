"""From nothing to an installed, conforming plugin."""

import shutil
import sys
from urllib.parse import unquote

import pytest

from installs.environments import ROOT, commit, environment, run

USES = {
    "channel": 'print(stepgraph.Registry().get("channels", "mine")(int).describe())',
    "reducer": 'print(stepgraph.Registry().get("reducers", "mine")(90, 20))',
    "checkpointer": 'print(type(stepgraph.checkpointer("mine://")).__name__)',
}
PRINTED = {"channel": "holds 0 of its first 3 writes\n", "reducer": "100\n", "checkpointer": "MineSaver\n"}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("venv"), ROOT)


@pytest.mark.parametrize("kind", USES)
def test_a_new_package_passes_tox_untouched_and_installs(kind, scripts, tmp_path):
    run(scripts / "stepgraph", "new", kind, "mine", cwd=tmp_path)

    printed = run(sys.executable, "-m", "tox", cwd=tmp_path / "mine")
    run(scripts / "pip", "install", "-q", "--force-reinstall", "--no-deps", ".", cwd=tmp_path / "mine")

    assert f"ok    The {kind} 'mine' passes" in printed
    assert run(scripts / "python", "-c", f"import stepgraph; {USES[kind]}", cwd=tmp_path) == PRINTED[kind]
    (origin,) = tmp_path.glob("mine/.tox/py/lib/*/site-packages/stepgraph-*/direct_url.json")
    assert ROOT.resolve().as_uri() in origin.read_text()


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_a_new_package_installs_stepgraph_from_where_it_came(source, tmp_path):
    clone = tmp_path / "my clone"
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    if source != "git":
        run(sys.executable, "-m", "build", f"--{source}", cwd=clone)
    scripts = environment(tmp_path / "venv", commit(clone) if source == "git" else next(clone.glob("dist/*")))
    run(scripts / "stepgraph", "new", "reducer", "mine", cwd=tmp_path)
    run(scripts / "pip", "uninstall", "-qy", "stepgraph")

    run(scripts / "pip", "install", "-q", "./mine", cwd=tmp_path)

    assert run(scripts / "python", "-c", f"import stepgraph; {USES['reducer']}", cwd=tmp_path) == PRINTED["reducer"]
    (origin,) = tmp_path.glob("venv/lib/*/site-packages/stepgraph-*/direct_url.json")
    assert "my clone" in unquote(origin.read_text())
