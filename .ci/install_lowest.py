"""Install the lowest version of each dependency that pyproject.toml allows, extras included."""

import subprocess
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
wanted = [*project["dependencies"], *(one for extra in project["optional-dependencies"].values() for one in extra)]
pinned = [one.replace(">=", "==", 1) for one in wanted]  # a later ">=" belongs to an environment marker
subprocess.run([sys.executable, "-m", "pip", "install", "-q", *pinned], check=True)
