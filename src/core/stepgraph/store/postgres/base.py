"""The settings of a store in PostgreSQL. The store itself needs stepgraph-postgres."""

from typing import TYPE_CHECKING, Any, Literal, TypedDict

from stepgraph._registry.lookup import forward
from stepgraph._store.embeddings import IndexConfig

__all__ = ["ANNIndexConfig", "HNSWConfig", "IVFFlatConfig", "PoolConfig", "PostgresIndexConfig", "PostgresStore"]


class PoolConfig(TypedDict, total=False):
    """Arguments for psycopg's connection pool."""

    min_size: int
    max_size: int | None
    kwargs: dict[str, Any]


class ANNIndexConfig(TypedDict, total=False):
    """How vectors are kept and found. ``"flat"`` compares them all; the other kinds are approximate."""

    kind: Literal["hnsw", "ivfflat", "flat"]
    vector_type: Literal["vector", "halfvec"]


class HNSWConfig(ANNIndexConfig, total=False):
    """With pgvector's settings for ``kind="hnsw"``."""

    m: int
    ef_construction: int


class IVFFlatConfig(ANNIndexConfig, total=False):
    """With the number of lists for ``kind="ivfflat"``."""

    nlist: int


class PostgresIndexConfig(IndexConfig, total=False):
    """An index with pgvector's options. ``dims`` is required."""

    ann_index_config: ANNIndexConfig | HNSWConfig | IVFFlatConfig
    distance_type: Literal["l2", "inner_product", "cosine"]


if TYPE_CHECKING:
    from stepgraph_postgres import PostgresStore
else:
    __getattr__ = forward(__name__, "stores", {"PostgresStore": "postgresql"})
