from pathlib import Path

from cli.commands import stepgraph
from registry.distributions import install, provider


def test_every_plugin_is_listed_with_whether_it_loads(monkeypatch):
    install(Path.cwd(), "fine", {"channels": ["Fine"]}, provider("Fine") + "print('chatty')")
    install(Path.cwd(), "broken", {"channels": ["Broken"]}, "raise RuntimeError('no \\x1b[31m licence')")
    monkeypatch.syspath_prepend(Path.cwd())
    listed = {status["name"]: status for status in stepgraph("plugins", "--json").json}
    assert listed["Fine"] == {"kind": "channels", "name": "Fine", "distribution": "fine", "error": None, "loads": True}
    assert listed["LastValue"]["loads"] and not listed["Broken"]["loads"]
    rows = {(row[0], row[1]): row for row in (line.split(None, 3) for line in stepgraph("plugins").out.splitlines())}
    assert rows["checkpointers", "sqlite"] == ["checkpointers", "sqlite", "stepgraph", "yes"]
    assert rows["channels", "Broken"][3].endswith(r"RuntimeError: no \x1b[31m licence")
