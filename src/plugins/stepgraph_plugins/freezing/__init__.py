"""Tells PyInstaller what a frozen app needs. Plugins are found through entry points, which it cannot follow."""

from pathlib import Path


def hook_dirs() -> list[str]:
    """The folder of the hooks. PyInstaller finds this function through an entry point."""
    return [str(Path(__file__).parent)]
