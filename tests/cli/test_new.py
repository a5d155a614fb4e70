"""``stepgraph new``. That what it writes passes its suite is shown in tests/testing, and tox in tests/installs."""

import json
import tomllib
from configparser import ConfigParser
from pathlib import Path

import importlib_metadata
import pytest

from cli.commands import stepgraph

GIT = {"url": "https://example.com/stepgraph.git", "vcs_info": {"vcs": "git", "commit_id": "abc123"}}


@pytest.fixture(autouse=True)
def installed_from(monkeypatch):
    """Sets what the installer recorded about stepgraph's origin."""
    read_text = importlib_metadata.PathDistribution.read_text

    def record(origin):
        text = origin and json.dumps(origin)
        monkeypatch.setattr(
            importlib_metadata.PathDistribution,
            "read_text",
            lambda self, name: text if name == "direct_url.json" else read_text(self, name),
        )

    record(GIT)
    return record


def project(folder):
    return tomllib.loads(Path(folder, "pyproject.toml").read_text("utf-8"))["project"]


def tox_needs(folder):
    config = ConfigParser(interpolation=None)
    config.read(Path(folder, "tox.ini"), "utf-8")
    return config["testenv"]["deps"]


@pytest.mark.parametrize(
    ("kind", "name", "module"),
    [
        ("channel", "FirstFew", "stepgraph_first_few"),
        ("channel", "None", "stepgraph_none"),
        ("reducer", "lambda", "stepgraph_lambda"),
        ("reducer", "top-3", "stepgraph_top_3"),
        ("checkpointer", "stepgraph-redis", "stepgraph_redis"),
        ("executor", "green", "stepgraph_green"),
        ("store", "dict", "stepgraph_dict"),
        ("cache", "LRU", "stepgraph_lru"),
        ("observer", "timer", "stepgraph_timer"),
    ],
)
def test_it_writes_a_package_whose_hook_offers_the_name(kind, name, module):
    result = stepgraph("new", kind, name)
    assert (result.code, result.err) == (0, "")
    assert project(name)["entry-points"] == {f"stepgraph.{kind}s": {name: module}}
    code = {}
    exec(Path(name, "src", module, "__init__.py").read_text(), code)
    assert list(code[f"stepgraph_{kind}s"]()) == [name]
    (test,) = Path(name, "tests").iterdir()
    assert f"{kind.title()}Conformance)" in test.read_text()
    assert f"--installed {project(name)['name']} " in Path(name, "tox.ini").read_text()


@pytest.mark.parametrize(
    ("origin", "url"),
    [
        (GIT, "git+https://example.com/stepgraph.git@abc123"),
        (GIT | {"subdirectory": "lib"}, "git+https://example.com/stepgraph.git@abc123\\#subdirectory=lib"),
        (GIT | {"url": "file:///"}, "git+file://localhost/@abc123"),
        ({"url": "https://example.com/stepgraph.tar.gz", "archive_info": {}}, "https://example.com/stepgraph.tar.gz"),
    ],
)
def test_tox_installs_stepgraph_from_where_this_copy_came_from(installed_from, origin, url):
    installed_from(origin)
    stepgraph("new", "reducer", "x")
    assert tox_needs("x") == f"stepgraph @ {url}"


def test_a_folder_with_an_awkward_name_is_an_origin_until_it_is_gone(installed_from, tmp_path):
    clone = tmp_path / 'my "clone" {1} é'
    clone.mkdir()
    installed_from({"url": clone.as_uri(), "dir_info": {"editable": True}})
    stepgraph("new", "reducer", "x")
    assert tox_needs("x") == f"stepgraph @ {clone.as_uri()}"

    clone.rmdir()
    message = stepgraph("new", "reducer", "y").message()
    assert f"{clone}, which is gone" in message and "--stepgraph" in message
    assert not Path("y").exists()


def test_with_no_recorded_origin_the_user_names_one(installed_from, tmp_path):
    installed_from(None)
    assert "--stepgraph" in stepgraph("new", "channel", "X").message()
    assert "neither a URL nor a path" in stepgraph("new", "channel", "X", "--stepgraph", "stepgraph").message()
    assert stepgraph("new", "channel", "X", "--stepgraph", ".").code == 0
    assert tox_needs("X") == f"stepgraph @ {tmp_path.resolve().as_uri()}"


@pytest.mark.parametrize("name", ["", "1st", "../up", "a b", "a--b", "naïve", 'a"b', "a\n", "a" * 65])
def test_a_name_that_cannot_be_a_package_is_refused(name):
    assert "cannot name a plugin" in stepgraph("new", "channel", name).message()
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    "words", ["channel Topic", "join Topic", "reducer max", "checkpointer Plugins", "codec Codec", "codec none"]
)
def test_a_name_that_stepgraph_or_python_uses_is_refused(words):
    assert "uses the name" in stepgraph("new", *words.split()).message()


def test_it_never_writes_over_anything():
    Path("taken").mkdir()
    Path("taken/README.md").write_text("mine")
    assert "already exists" in stepgraph("new", "channel", "taken").message()
    assert "already exists" in stepgraph("new", "channel", "X", "--directory", "taken/README.md").message()
    assert "Cannot write" in stepgraph("new", "channel", "X", "--directory", "taken/README.md/x").message()
    assert [path.read_text() for path in Path("taken").iterdir()] == ["mine"]


def test_an_empty_folder_can_be_filled():
    assert stepgraph("new", "channel", "X", "--directory", ".").code == 0
    assert project(".")["name"] == "stepgraph-x"


def test_the_package_does_not_say_which_stepgraph_its_users_get():
    stepgraph("new", "channel", "X")
    assert project("X")["dependencies"] == []


def test_a_join_is_offered_as_a_channel_and_a_codec_under_its_type():
    stepgraph("new", "join", "All")
    stepgraph("new", "codec", "unit-price")
    assert project("All")["entry-points"] == {"stepgraph.channels": {"All": "stepgraph_all"}}
    assert list(project("unit-price")["entry-points"]["stepgraph.codecs"]) == ["stepgraph_unit_price.UnitPrice"]
