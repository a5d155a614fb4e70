"""Clean environments with stepgraph in them."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, code=0):
    """What the command printed. It must exit with ``code``."""
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == code, done.stdout
    return done.stdout


def environment(folder, *requirements):
    """The bin folder of a new venv that has these installed."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "-q", *requirements)
    return folder / "bin"


def commit(folder):
    """Make the folder a git repository, and give its URL."""
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=folder)
    return f"git+{folder.as_uri()}"
