"""What the command line makes of a checkpointer's URL, and of a plugin's errors."""

import os
from pathlib import Path

import pytest

from cli.commands import in_a_process, stepgraph, write_app

PLUGIN = """
from stepgraph import hookimpl
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import StorageError

class VaultLocked(Exception): ...

class Vault(BaseCheckpointSaver):
    @classmethod
    def from_url(cls, url):
        cls.error = {"storage": StorageError, "own": VaultLocked, "bug": KeyError}[url.partition("://")[2]]
        return cls()

    def logs(self, *arguments):
        raise self.error("The vault is locked.")

    head = read = write = delete = logs

@hookimpl
def stepgraph_checkpointers():
    return {"vault": Vault}
"""


@pytest.fixture
def threads_in_a_vault(tmp_path):
    (tmp_path / "vault_saver.py").write_text(PLUGIN)
    (metadata := tmp_path / "vault_saver-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: vault-saver\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[stepgraph.checkpointers]\nvault = vault_saver\n")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    return lambda kind: in_a_process("threads", "--checkpointer", f"vault://{kind}", env=environment)


@pytest.mark.parametrize(("kind", "prefix"), [("storage", ""), ("own", "VaultLocked: ")])
def test_a_plugins_refusal_is_one_line(threads_in_a_vault, kind, prefix):
    assert threads_in_a_vault(kind).message(1) == f"stepgraph: {prefix}The vault is locked.\n"


def test_a_plugins_bug_keeps_its_traceback(threads_in_a_vault):
    assert 'vault_saver.py", line' in threads_in_a_vault("bug").err


def test_a_query_is_no_part_of_the_name_of_the_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no database 'runs.db'" in stepgraph("threads", "--checkpointer", "sqlite:///runs.db?mode=ro").message()
    write_app("def a(state): ...\ngraph = chain(a)")
    url = "sqlite:///runs.db?timeout=5"
    assert stepgraph("run", "app.py:graph", "--input", "{}", "--thread", "visitor", "--checkpointer", url).code == 0
    assert Path("runs.db").exists()
    assert "visitor" in stepgraph("threads", "--checkpointer", "sqlite:///runs.db?mode=ro").out
    assert "no option 'mod'" in stepgraph("threads", "--checkpointer", "sqlite:///runs.db?mod=ro").message()
