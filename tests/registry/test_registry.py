import subprocess
import sys
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest

import stepgraph
from kernel.graphs import both, returning, wire
from registry.distributions import install, provider
from stepgraph import Reducer, Registry, channel, hookimpl, reducer
from stepgraph.channels import LastValue
from stepgraph.errors import PluginError

BUILT_IN = [
    *("AnyValue", "BinaryOperatorAggregate", "DeltaChannel", "EphemeralValue", "LastValue", "LastValueAfterFinish"),
    *("NamedBarrierValue", "NamedBarrierValueAfterFinish", "Topic", "UntrackedValue"),
]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path. What is imported from it is forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("STEPGRAPH_DISABLE_PLUGINS", raising=False)
    yield tmp_path
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def test_the_built_ins_are_entry_points_like_any_other():
    registry = Registry(installed=False)
    assert (registry.names("channels"), registry.names("executors")) == (BUILT_IN, ["inline", "threads"])
    assert all(registry.get("channels", name) is getattr(stepgraph.channels, name) for name in BUILT_IN)


def test_a_plugin_is_imported_only_when_one_of_its_names_is_asked_for(site):
    wanted = install(site, "acme-wanted", {"channels": ["Wanted"]}, provider("Wanted"))
    heavy = install(site, "acme-heavy", {"channels": ["Heavy"], "observers": ["spy"]}, provider("Heavy"))
    registry = Registry()
    assert {"Wanted", "Heavy"} <= set(registry.names("channels"))
    wire("^>a").compile(registry=registry).invoke({})
    assert wanted not in sys.modules
    assert registry.get("channels", "Wanted") is dict
    assert wanted in sys.modules and heavy not in sys.modules


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_dependency", "No module named 'absent_dependency'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit('no licence')", "no licence"),
        (provider("Bad", value="1 / 0"), "ZeroDivisionError"),
        (provider("Other"), "no @hookimpl function stepgraph_channels"),
        (provider("Bad").replace("@stepgraph.hookimpl\n", ""), "no @hookimpl function"),
        (provider("Bad").replace("channels()", "channels(newer)"), "newer"),
        (provider("Bad", value="5"), "must be a class or a function"),
    ],
    ids=range(8),
)
def test_a_broken_plugin_affects_only_its_own_names(site, source, cause):
    install(site, "acme-bad", {"channels": ["Bad"]}, source)
    install(site, "acme-good", {"channels": ["Good"]}, provider("Good"))
    registry = Registry()
    with pytest.raises(PluginError, match=f"(?s)'Bad' from acme-bad.*{cause}"):
        registry.get("channels", "Bad")
    assert registry.get("channels", "Good") is dict


@pytest.mark.parametrize(
    "text",
    [b"[stepgraph.channels]\nno equals sign", b"[stepgraph.channels]\nBad = \xff", b"[stepgraph.channels]\nBad = a b!"],
)
def test_malformed_entry_points_are_reported_and_hide_nothing_else(site, text):
    install(site, "acme-malformed", text)
    install(site, "acme-good", {"channels": ["Good"]}, provider("Good"))
    registry = Registry()
    assert registry.get("channels", "Good") is dict
    assert wire("^>a").compile(registry=registry).invoke({}) == {"log": ["a"]}
    with pytest.raises(PluginError, match="acme-malformed"):
        registry.get("channels", "Bad")


def test_a_distribution_with_no_metadata_hides_nothing_else(site):
    install(site, "acme-torn", {"channels": ["Torn"]})
    (site / "acme_torn-1.0.dist-info" / "METADATA").unlink()
    install(site, "acme-good", {"channels": ["Good"]}, provider("Good"))
    assert Registry().get("channels", "Good") is dict


def test_two_strangers_with_one_name_clash_until_one_is_chosen(site):
    install(site, "acme-one", {"channels": ["Same"]}, provider("Same", value="list"))
    install(site, "Acme_Two", {"channels": ["Same"]}, provider("Same", value="set"))
    with pytest.raises(PluginError, match="'acme-one:Same' or 'acme-two:Same'"):
        Registry().get("channels", "Same")
    assert Registry().get("channels", "ACME.two:Same") is set
    assert Registry(blocked=["acme-two"]).get("channels", "Same") is list


def test_a_distribution_that_is_on_the_path_twice_does_not_clash_with_itself(site, monkeypatch):
    for folder in (site, site / "again"):
        install(folder, "acme-twice", {"channels": ["Twice"]}, provider("Twice"))
    monkeypatch.syspath_prepend(site / "again")
    assert Registry().get("channels", "Twice") is dict


def test_a_stranger_cannot_take_a_built_ins_name(site):
    module = install(site, "acme-usurper", {"channels": ["LastValue"]}, provider("LastValue"))
    assert Registry().get("channels", "LastValue") is LastValue
    assert module not in sys.modules
    assert Registry().get("channels", "acme-usurper:LastValue") is dict


@pytest.mark.parametrize(("variable", "blocked"), [("other, Acme_Shut", []), ("", ["acme-shut"]), ("", ["Shut"])])
def test_a_blocked_plugin_is_never_imported(site, monkeypatch, variable, blocked):
    module = install(site, "acme-shut", {"channels": ["Shut"]}, provider("Shut"))
    monkeypatch.setenv("STEPGRAPH_DISABLE_PLUGINS", variable)
    registry = Registry(blocked=blocked)
    with pytest.raises(PluginError, match="from acme-shut is blocked"):
        registry.get("channels", "Shut")
    assert "Shut" not in registry.names("channels") and module not in sys.modules


def test_an_unknown_name_gets_a_near_match_or_what_to_install():
    registry = Registry(installed=False)
    with pytest.raises(PluginError, match="Did you mean 'Topic'"):
        registry.get("channels", "Topics")
    with pytest.raises(PluginError, match="Install stepgraph-dask"):
        stepgraph.executor("dask", registry=registry)
    with pytest.raises(ValueError, match="Did you mean 'channels'"):
        registry.names("channel")
    with pytest.raises(ImportError):
        from stepgraph.channels import Topics  # noqa: F401


STRANGER = """
from stepgraph import Reducer, hookimpl
from stepgraph.channels import LastValue, NamedBarrierValue

class Scaled(LastValue):
    def __init__(self, typ, by):
        super().__init__(typ)
        self.by = by
    def update(self, values):
        return super().update([value * self.by for value in values])

class Some(NamedBarrierValue):
    def __init__(self, typ, names, k):
        super().__init__(typ, names)
        self.k = k
    def is_available(self):
        return len(self.seen) >= self.k

@hookimpl
def stepgraph_channels():
    return {"Scaled": Scaled, "Some": Some}

@hookimpl
def stepgraph_reducers():
    return {"tail": Reducer(lambda current, update, size: (current + update)[-size:], initial=list)}
"""


@both
def test_a_strangers_channel_reducer_and_join_work_by_name(site, run):
    class State(TypedDict):
        value: Annotated[int, channel("Scaled", by=3)]
        log: Annotated[list, reducer("tail", size=2)]

    install(site, "acme-kit", {"channels": ["Scaled", "Some"], "reducers": ["tail"]}, STRANGER)
    builder = wire("^>a ^>b never z", State).add_edge(["a", "b", "never"], "z", join=channel("Some", k=2))
    assert run.invoke(builder.compile(registry=Registry()), {"value": 2}) == {"value": 6, "log": ["b", "z"]}
    with pytest.raises(PluginError, match="No channel 'Scaled'"):
        builder.compile(registry=Registry(installed=False))


@pytest.mark.parametrize("named", [channel("Topic", sise=3), reducer("top_k", kk=3)], ids=repr)
def test_options_that_do_not_fit_are_refused_at_compile(named):
    builder = wire("^>a", TypedDict("State", {"log": Annotated[list, named]}))
    with pytest.raises(PluginError, match=f"'{named.name}'.*does not fit"):
        builder.compile()


def test_a_registrys_own_plugins_and_overrides_stay_in_it():
    class Shouting(LastValue):
        def update(self, values):
            return super().update([value.upper() for value in values])

    plugin = SimpleNamespace(stepgraph_reducers=hookimpl(lambda: {"longest": Reducer(lambda a, b: max(a, b, key=len))}))
    registry = Registry([plugin], overrides={"channels": {"LastValue": Shouting}})

    class State(TypedDict):
        value: str
        log: Annotated[str, reducer("longest")]

    graph = wire("^>a", State, a=returning({"value": "hi", "log": "x"})).compile(registry=registry)
    assert graph.invoke({"log": "abc"}) == {"value": "HI", "log": "abc"}
    assert wire("^>a").compile().invoke({"value": "hi"})["value"] == "hi"
    assert "longest" not in Registry().names("reducers")


def test_a_copy_with_no_metadata_says_that_it_is_not_installed():
    script = """
import sys
from stepgraph import Registry
sys.path.clear()
Registry().get("channels", "LastValue")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "PluginError: stepgraph is not installed" in done.stderr
