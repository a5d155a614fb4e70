"""The contract of a store."""

from stepgraph._store.database import AsyncDatabaseStore, DatabaseStore
from stepgraph._store.embeddings import Embeddings, IndexConfig, ensure_embeddings
from stepgraph._store.filters import compile_filter
from stepgraph._store.indexed import IndexedStore
from stepgraph._store.items import Item, SearchItem
from stepgraph._store.ops import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    NamespaceMatchType,
    NamespacePath,
    Op,
    PutOp,
    Result,
    SearchOp,
    validate_op_namespace,
)
from stepgraph._store.paths import get_text_at_path, tokenize_path
from stepgraph._store.store import NOT_PROVIDED, BaseStore, NotProvided, TTLConfig

__all__ = [
    "NOT_PROVIDED",
    "AsyncDatabaseStore",
    "BaseStore",
    "DatabaseStore",
    "Embeddings",
    "GetOp",
    "IndexConfig",
    "IndexedStore",
    "InvalidNamespaceError",
    "Item",
    "ListNamespacesOp",
    "MatchCondition",
    "NamespaceMatchType",
    "NamespacePath",
    "NotProvided",
    "Op",
    "PutOp",
    "Result",
    "SearchItem",
    "SearchOp",
    "TTLConfig",
    "compile_filter",
    "ensure_embeddings",
    "get_text_at_path",
    "tokenize_path",
    "validate_op_namespace",
]
