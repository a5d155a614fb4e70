"""``python -m stepgraph.testing PATH_OR_REQUIREMENT``: install a plugin package, and prove it."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from stepgraph.testing._packages import PackageError, install, shipped_suites, sources, suites_in


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m stepgraph.testing",
        description="Install a plugin package into this environment, check its entry points, and run its suites.",
        allow_abbrev=False,
    )
    parser.add_argument("package", metavar="PATH_OR_REQUIREMENT", help="a folder, wheel, sdist, URL or requirement")
    parser.add_argument("--tests", metavar="PATH", type=Path, help="where the suites are, if not with the package")
    parser.add_argument("--installed", action="store_true", help="the name is of a package that is installed already")
    return parser


def _prove(args: argparse.Namespace, scratch: Path) -> int:
    if args.tests and not args.tests.exists():
        raise PackageError(f"--tests names {str(args.tests)!r}, which does not exist.")
    package = None if args.installed else install(args.package, scratch)
    name = package.name if package else args.package
    shipped = shipped_suites(name)
    folder = Path.cwd()
    if args.tests:
        files = suites_in(args.tests.resolve())
    elif package and (package.folder or not shipped) and (found := sources(package, scratch)):
        folder, files = found, suites_in(found) or shipped
    else:
        files = shipped
    if not files:  # the entry points are still checked, and may be all that there is to check
        folder = scratch / "nothing"
        folder.mkdir()
    # A new process sees what was just installed. -P keeps the sources from standing in for it.
    pytest = [sys.executable, "-P", "-m", "pytest", "-p", "stepgraph.testing._audit", "-p", "no:cacheprovider"]
    return subprocess.run([*pytest, f"--conformance-of={name}", *map(str, files)], cwd=folder, check=False).returncode


def main(argv: Sequence[str] | None = None) -> int:
    """Give 0 if the package conforms, 1 if it does not, and 2 if it could not be installed."""
    args = _parser().parse_args(argv)
    with TemporaryDirectory(prefix="stepgraph-conformance-") as scratch:
        try:
            return 1 if _prove(args, Path(scratch)) else 0
        except PackageError as error:
            print(f"stepgraph: {error}", file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main())
