"""Installs a plugin package beside this stepgraph, and finds the files that hold its suites."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import importlib_metadata
from packaging.requirements import InvalidRequirement, Requirement

from stepgraph._registry.entries import OWN, normal


class PackageError(Exception):
    """The package cannot be installed, or is not there."""


class Package(NamedTuple):
    """What was installed, and where its sources can be had."""

    name: str
    folder: Path | None
    download: list[str]
    """Arguments with which ``pip download`` gets the sources; none for a wheel that was named outright."""


def _pip(*args: str) -> bool:
    command = [sys.executable, "-P", "-m", "pip", "--quiet", "--disable-pip-version-check", *args]
    return subprocess.run(command, check=False).returncode == 0


def install(target: str, scratch: Path) -> Package:
    """Install the package with its ``test`` extra. This stepgraph stays, wherever the package would get its own."""
    if os.path.exists(target):
        target = os.path.abspath(target)  # pip would look up a bare folder name in its index
    else:
        with suppress(InvalidRequirement):
            if normal(Requirement(target).name) == OWN:
                raise PackageError("Name a plugin package, not stepgraph itself.")
    report = scratch / "report.json"
    if not _pip("install", "--no-deps", "--force-reinstall", "--report", str(report), "--", target):
        raise PackageError("pip could not install the package. Its reason is above.")
    (entry,) = json.loads(report.read_bytes())["install"]
    metadata, version = entry["metadata"], importlib_metadata.version(OWN)
    needed = list(_needs(metadata.get("requires_dist", ()), {"", "test", *entry.get("requested_extras", ())}))
    for requirement in needed:
        if normal(requirement.name) == OWN:
            if not requirement.specifier.contains(version, prereleases=True):
                raise PackageError(f"{metadata['name']} needs stepgraph{requirement.specifier}, but this is {version}.")
            requirement.url = None
    pin = scratch / "constraints.txt"
    pin.write_text(f"{OWN}=={version}\n")  # so that no dependency makes pip look for another in an index
    if needed and not _pip("install", "--constraint", str(pin), "--", *map(str, needed)):
        raise PackageError(f"pip could not install what {metadata['name']} depends on. Its reason is above.")
    return _package(target, entry)


def _needs(requirements: Iterable[str], extras: set[str]) -> Iterator[Requirement]:
    for requirement in map(Requirement, requirements):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in extras):
            yield requirement


def _package(target: str, entry: dict[str, Any]) -> Package:
    name, origin = entry["metadata"]["name"], entry["download_info"]
    if "dir_info" in origin:
        return Package(name, Path(url2pathname(urlsplit(origin["url"]).path), origin.get("subdirectory", "")), [])
    if not entry["is_direct"]:
        return Package(name, None, ["--no-binary", name, "--", f"{name}=={entry['metadata']['version']}"])
    # The index may have a stranger's package of this name, so a wheel's sources are not sought there.
    return Package(name, None, [] if origin["url"].endswith(".whl") else ["--", target])


def sources(package: Package, scratch: Path) -> Path | None:
    """The folder that holds the package's sources, fetched and unpacked if need be."""
    archives, unpacked = scratch / "archives", scratch / "sources"
    if not (package.download and _pip("download", "--no-deps", "--dest", str(archives), *package.download)):
        return package.folder
    shutil.unpack_archive(next(archives.iterdir()), unpacked)
    inside = list(unpacked.iterdir())
    return inside[0] if len(inside) == 1 else unpacked


def _holds_suites(file: Path) -> bool:
    named = file.stem.startswith("test") or file.stem.endswith("_test") or "conformance" in file.stem
    return file.suffix == ".py" and named and b"Conformance" in file.read_bytes()


def suites_in(path: Path) -> list[Path]:
    """The test files under a folder that use the kit. Its other tests may need more than is installed."""
    if path.is_file():
        return [path]
    found: list[Path] = []
    for folder, below, files in os.walk(path):
        below[:] = [
            name
            for name in below
            if not (name.startswith(".") or name == "build" or Path(folder, name, "pyvenv.cfg").exists())
        ]
        found += filter(_holds_suites, (Path(folder, name) for name in files))
    return sorted(found)


def shipped_suites(name: str) -> list[Path]:
    """The test files that use the kit and were installed as part of the package."""
    try:
        files = importlib_metadata.files(name) or ()
    except (importlib_metadata.PackageNotFoundError, ValueError):
        raise PackageError(f"No package {name!r} is installed. Leave out --installed to have it installed.") from None
    return sorted(filter(_holds_suites, (Path(str(file.locate())) for file in files)))
