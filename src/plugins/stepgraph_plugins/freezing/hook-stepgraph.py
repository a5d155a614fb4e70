"""Bundles every installed plugin with its distribution's metadata, and the files of the trace page."""

from importlib_metadata import entry_points
from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

_installed = entry_points()
_points = [
    point for group in _installed.groups if group.startswith("stepgraph.") for point in _installed.select(group=group)
]
_owners = sorted({point.dist.name for point in _points if point.dist})

hiddenimports = sorted({*(point.module for point in _points), *collect_submodules("stepgraph_plugins")})
datas = [*collect_data_files("stepgraph"), *(item for owner in _owners for item in copy_metadata(owner))]
