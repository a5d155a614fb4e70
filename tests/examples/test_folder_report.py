import errno
import json
import os
import sys
from pathlib import Path

import pytest

from cli.commands import EXAMPLES, stepgraph

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, links and names that are not text")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data" / "deep").mkdir(parents=True)
    return tmp_path / "data"


def run(folder, *options):
    return stepgraph(
        "run", f"{EXAMPLES}/folder_report.py:graph", "--input", json.dumps({"folder": str(folder)}), *options
    )


def totals(report):
    return [report[key] for key in ("files", "bytes", "lines", "binary_files", "skipped")]


def test_totals_and_the_largest_files(folder):
    (folder / "a.txt").write_bytes(b"one\r\ntwo")
    (folder / "deep" / "b.TXT").write_bytes(b"x\n" * 700_000)
    (folder / "c.bin").write_bytes(b"\0\n\xff")
    (folder / "empty").touch()
    report = run(folder).json
    assert totals(report) == [4, 1_400_011, 700_002, 1, 0]
    assert [file["name"] for file in report["largest"]] == ["deep/b.TXT", "a.txt", "c.bin", "empty"]
    assert report["types"] == {".txt": 2, ".bin": 1, "(none)": 1}


def test_a_package_of_the_standard_library_agrees_with_a_plain_walk(folder):
    root = Path(os.__file__).parent / "encodings"
    sizes = sorted((path.stat().st_size for path in root.rglob("*") if path.is_file()), reverse=True)
    report = run(root).json
    assert (report["files"], report["bytes"]) == (len(sizes), sum(sizes))
    assert [file["bytes"] for file in report["largest"]] == sizes[:10]


@linux
def test_links_and_pipes_are_skipped_and_odd_names_survive(folder):
    names = [os.fsdecode(b"latin-\xe9"), "new\nline", "\x1b[2J"]
    for name in names:
        (folder / name).write_text("x")
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(folder)
    (folder / "dangling").symlink_to("nowhere")
    report = run(folder, "--thread", "t").json
    assert totals(report) == [3, 3, 3, 0, 3]
    assert [file["name"] for file in report["largest"]] == sorted(names)


def test_what_cannot_be_read_is_listed(folder, monkeypatch):
    def denying(original, name):  # permissions would not stop root
        def call(path, *args, **options):
            if Path(path) == folder / name:
                raise PermissionError(errno.EACCES, "Permission denied")
            return original(path, *args, **options)

        return call

    (folder / "secret").write_text("12345")
    monkeypatch.setattr(os, "scandir", denying(os.scandir, "deep"))
    monkeypatch.setattr(Path, "open", denying(Path.open, "secret"))
    report = run(folder).json
    assert totals(report) == [1, 5, 0, 0, 0]
    assert report["unreadable"] == [{"name": name, "reason": "Permission denied"} for name in ("deep/", "secret")]


def test_an_empty_folder_has_a_report_too(folder):
    assert run(folder).json["summary"] == "0 files, 0 bytes, 0 lines of text."


@pytest.mark.parametrize("name", ["absent", ""])
def test_a_missing_folder_is_an_error(folder, name):
    result = run(name)
    assert (result.code, result.out) == (1, "") and f"{name!r} is not a folder" in result.err


def test_a_second_run_on_a_thread_does_not_add_to_the_first(folder):
    (folder / "a").write_text("x")
    assert run(folder, "--thread", "t").json == run(folder, "--thread", "t").json
