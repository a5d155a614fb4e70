"""What the two ReAct agents share: the endpoint that the user names, and their command line."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from openai import OpenAIError

from stepgraph.errors import GraphRecursionError


class NoEndpointError(Exception):
    """There is no default, so that a conversation never goes anywhere that the user did not choose."""


class Endpoint(NamedTuple):
    url: str
    model: str
    key: str


def endpoint() -> Endpoint:
    url, model = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_MODEL")
    if not (url and model):
        raise NoEndpointError(
            "Set OPENAI_BASE_URL to an OpenAI-compatible endpoint, such as http://127.0.0.1:8000/v1, "
            "and OPENAI_MODEL to one of its models."
        )
    return Endpoint(url, model, os.environ.get("OPENAI_API_KEY") or "none")  # the clients insist on a key


def printable(text: str) -> str:
    """The text with control characters made visible, so that a model cannot steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def converse(ask: Callable[[dict], Iterable[str]]) -> None:
    """Give ``ask`` the question on the command line as a message, and print the answer as it comes."""
    if len(sys.argv) != 2:
        sys.exit(f'usage: python {sys.argv[0]} "QUESTION"')
    try:
        for text in ask({"role": "user", "content": sys.argv[1]}):
            print(printable(text), end="", flush=True)
    except OpenAIError as error:
        sys.exit(f"The endpoint in OPENAI_BASE_URL failed: {printable(str(error))}")
    except (NoEndpointError, GraphRecursionError) as error:
        sys.exit(str(error))
    print()
