"""``tox -e conformance`` installs a package from wherever it is, and finds its suites.

The verdicts that it can give are tested, without pip, in tests/testing/test_audit.py.
"""

import sys

import pytest

from installs.environments import ROOT, commit, environment, run

PASSES = "ok    The reducer 'mine' passes"


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("venv"), f"{ROOT}[testing]")


@pytest.fixture
def package(scripts, tmp_path):
    """It asks for stepgraph from a place that is gone, so it passes only if the installed one is kept."""
    run(scripts / "stepgraph", "new", "reducer", "mine", "--stepgraph", (tmp_path / "gone").as_uri(), cwd=tmp_path)
    needs = f'dependencies = ["stepgraph @ {(tmp_path / "gone").as_uri()}"]'
    edit(tmp_path / "mine/pyproject.toml", "dependencies = []", needs)
    with (tmp_path / "mine/pyproject.toml").open("a") as settings:
        settings.write("[tool.hatch.metadata]\nallow-direct-references = true\n")
    return tmp_path / "mine"


@pytest.fixture
def prove(scripts, tmp_path):
    return lambda *args, code=0: run(scripts / "python", "-m", "stepgraph.testing", *args, cwd=tmp_path, code=code)


def built(package, *options):
    run(sys.executable, "-m", "build", *options, cwd=package)
    return sorted((package / "dist").iterdir())


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def test_tox_proves_the_contrib_channels(tmp_path):
    tox = [sys.executable, "-m", "tox", "--workdir", tmp_path, "-e", "conformance"]
    printed = run(*tox, "--", "contrib/stepgraph-channels", cwd=ROOT)
    assert printed.count("ok    The channel") == 6
    assert "stepgraph-channels conforms." in printed


def test_a_folder_is_proved_as_it_is_now(package, prove):
    assert PASSES in prove("mine")
    edit(package / "src/stepgraph_mine/__init__.py", "commutative=True", "idempotent=True")
    assert "Broken law: idempotent=True" in prove("mine", code=1)


def test_an_sdist_and_a_git_url_bring_their_suites(package, prove):
    assert PASSES in prove(commit(package))
    assert PASSES in prove(*built(package, "--sdist"))


def test_a_requirement_gets_its_suites_from_its_sdist(package, prove, monkeypatch):
    """A folder stands in for the index. It holds the build backend too, with which pip reads the sdist."""
    built(package)
    run(sys.executable, "-m", "pip", "download", "-q", "--dest", package / "dist", "hatchling")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(package / "dist"))
    assert PASSES in prove("stepgraph-mine>=0.1")


def test_a_wheel_needs_to_ship_its_suites_or_be_given_them(package, prove):
    (wheel,) = built(package, "--wheel")
    assert "No suite ran for the reducer 'mine'" in prove(wheel, code=1)
    assert PASSES in prove(wheel, "--tests", "mine/tests")

    (package / "tests/test_mine.py").rename(package / "src/stepgraph_mine/conformance.py")
    assert PASSES in prove(*built(package, "--wheel"))


def test_the_test_extra_is_installed(package, prove):
    edit(package / "pyproject.toml", 'test = ["', 'test = ["aiosqlite", "')
    edit(package / "tests/test_mine.py", "from hypothesis", "import aiosqlite\nfrom hypothesis")
    assert PASSES in prove("mine")


def test_no_other_stepgraph_is_ever_sought(package, prove):
    edit(package / "pyproject.toml", f"stepgraph @ {(package.parent / 'gone').as_uri()}", "stepgraph>=99")
    assert "needs stepgraph>=99, but this is" in prove("mine", code=2)
    assert "not stepgraph itself" in prove("stepgraph>=0", code=2)


def test_what_pip_cannot_install_is_reported(prove):
    assert "stepgraph: pip could not install the package" in prove("./absent", code=2)
