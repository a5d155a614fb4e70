import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("contrib/*/README.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run(page, folder):
    if page.parent.name != "tutorials":  # those start from an empty folder
        shutil.copytree(ROOT / "examples", folder / "examples")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "120"}
    command = [sys.executable, Path(__file__).with_name("page_runner.py"), page]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)


@each_page
def test_examples_run_and_print_what_the_page_says(page, tmp_path):
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "text",
    ["```python\nprint(1)\n```\n```text\n2\n```\n", "```python\n1 / 0\n```\n", "```console\n$ echo 1\n2\n```\n"],
)
def test_a_wrong_example_is_caught(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    assert run(tmp_path / "page.md", tmp_path).returncode == 1


@each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}, anchor
