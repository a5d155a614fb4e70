"""``python -m stepgraph`` is the ``stepgraph`` command."""

from stepgraph._cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
