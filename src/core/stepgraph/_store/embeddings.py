"""One interface over whatever the user embeds text with."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from inspect import iscoroutinefunction
from typing import Any, Protocol, TypedDict, runtime_checkable

EmbeddingsFunc = Callable[[list[str]], Sequence[Sequence[float]] | Awaitable[Sequence[Sequence[float]]]]


@runtime_checkable
class Embeddings(Protocol):
    """Turns texts into vectors. LangChain's embedding models fit as they are.

    A subclass that defines only the sync methods gets async ones that use a thread.
    """

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """A vector for each text that is being stored."""

    def embed_query(self, text: str) -> list[float]:
        """The vector of a search query."""

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        """``embed_documents``, without blocking the event loop."""
        from asyncio import to_thread

        return await to_thread(self.embed_documents, texts)

    async def aembed_query(self, text: str) -> list[float]:
        """``embed_query``, without blocking the event loop."""
        from asyncio import to_thread

        return await to_thread(self.embed_query, text)


class IndexConfig(TypedDict, total=False):
    """Turns on search by meaning."""

    dims: int
    """The length of a vector."""
    embed: Embeddings | EmbeddingsFunc
    """An embedding model, or a sync or async function from a list of texts to a list of vectors."""
    fields: list[str] | None
    """Paths of the parts of each value to embed. By default the whole value is, as JSON."""


class _SyncModel(Embeddings):
    def __init__(self, model: Any) -> None:
        self._model = model

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self._model.embed_documents(texts))

    def embed_query(self, text: str) -> list[float]:
        return list(self._model.embed_query(text))


class _Function(Embeddings):
    def __init__(self, embed: Callable[[list[str]], Any]) -> None:
        self._embed = embed

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self._embed(texts))

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


class _AsyncFunction(_Function):
    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        raise ValueError("The store's embedding function is async. Use aput and asearch, or give it a sync function.")

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(await self._embed(texts))

    async def aembed_query(self, text: str) -> list[float]:
        return (await self.aembed_documents([text]))[0]


def ensure_embeddings(embed: Embeddings | EmbeddingsFunc | None) -> Embeddings:
    """``embed`` with all four methods of ``Embeddings``, given a function or an object that has the sync two."""
    if isinstance(embed, Embeddings):
        return embed
    if hasattr(embed, "embed_documents") and hasattr(embed, "embed_query"):
        return _SyncModel(embed)
    if not callable(embed):
        raise ValueError(
            f"'embed' must be an embedding model or a function from texts to vectors, not {embed!r}. "
            "A model is not looked up by its name: build it and pass the object."
        )
    is_async = iscoroutinefunction(embed) or iscoroutinefunction(type(embed).__call__)
    return _AsyncFunction(embed) if is_async else _Function(embed)
