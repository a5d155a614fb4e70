"""``stepgraph reencrypt``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from stepgraph import hookimpl
from stepgraph.commands import UsageError, open_checkpointer
from stepgraph_encryption._keys import VARIABLE, keys_from_environment
from stepgraph_encryption._saver import EncryptedSaver


def reencrypt(parser: ArgumentParser) -> Callable[[Namespace], None]:
    """Bring stored threads under the newest encryption key."""
    parser.description = f"Bring stored threads under the first key in {VARIABLE}. They may be running meanwhile."
    parser.add_argument("threads", nargs="*", metavar="THREAD", help="the threads to do (default: all)")
    parser.add_argument("--checkpointer", metavar="URL", required=True, help="where threads are stored")
    parser.add_argument("--allow-plaintext", action="store_true", help="also encrypt what was stored in the clear")
    return _run


def _run(args: Namespace) -> None:
    try:
        keys = keys_from_environment()
    except ValueError as error:
        raise UsageError(str(error)) from None
    with open_checkpointer(args.checkpointer.removeprefix("encrypted:").removeprefix("//")) as saver:
        if unknown := [thread for thread in args.threads if saver.head(thread) is None]:
            raise UsageError(f"There is no thread {unknown[0]!r}.")
        count = EncryptedSaver(saver, keys=keys, allow_plaintext=args.allow_plaintext).reencrypt(args.threads or None)
    print(f"Records re-encrypted: {count}")


@hookimpl
def stepgraph_commands() -> dict[str, Callable[[ArgumentParser], object]]:
    return {"reencrypt": reencrypt}
