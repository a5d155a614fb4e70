"""What an earlier release wrote still conforms."""

import tarfile
from pathlib import Path

import pytest

from testing.test_scaffolds import install, python


@pytest.mark.parametrize("kind", ["channel", "reducer", "checkpointer"])
def test_a_scaffold_that_release_260301c_wrote_conforms_untouched(kind, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "golden/scaffolds-260301c.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    install(folder := tmp_path / kind, f"stepgraph.{kind}s", "mine", "stepgraph_mine")
    printed = python("-m", "stepgraph.testing", "--installed", "stepgraph-mine", "--tests", "tests", cwd=folder)
    assert "stepgraph-mine conforms" in printed and "\nwarn" not in printed
