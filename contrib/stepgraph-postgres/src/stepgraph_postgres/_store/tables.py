"""The store's tables, and the form in which items go into them.

``value`` is the item's JSON as it was put. ``fields`` is the same as ``jsonb``, for filters: it cannot be the only
copy, since it reorders keys, turns large floats into integers, and has no room for NUL.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from stepgraph.store.base import PutOp
from stepgraph_postgres._layout import DURABLY
from stepgraph_postgres._schemas import Layout

_LONGEST_ADDRESS = 2400
"""In bytes, with 8 more for each label. An index entry holds about 2,700."""
_ESCAPE = re.compile(r"\\(?:u(0000|d[89a-f]..)|.)")
_UNFIT = re.compile("[\0\ud800-\udfff]")

# A function, because each of its commands sees what was committed while the one before waited for the item's lock.
# In a single statement, two writers of one item would each leave their vectors.
_WRITE = f"""
DECLARE
    put record;
    _item bigint;
    _now timestamptz := clock_timestamp();
    _indexed boolean := to_regclass({{literal}} || '.stepgraph_store_vectors') IS NOT NULL;
BEGIN{DURABLY}
    FOR put IN SELECT * FROM jsonb_to_recordset(_puts) AS _ (
        namespace text[], key text, value text, fields text, life interval, delay interval, vectors text[]
    ) LOOP
        IF put.value IS NULL THEN
            DELETE FROM {{schema}}.stepgraph_store_items
                WHERE namespace = put.namespace COLLATE "C" AND key = put.key COLLATE "C";
            CONTINUE;
        END IF;
        INSERT INTO {{schema}}.stepgraph_store_items AS held
            VALUES (DEFAULT, put.namespace, put.key, _now + put.delay, _now + put.delay, put.life, _now + put.life,
                    put.value, coalesce(put.fields, put.value)::jsonb)
            ON CONFLICT (namespace, key) DO UPDATE SET
                created_at = CASE WHEN held.expires_at <= _now THEN excluded.created_at ELSE held.created_at END,
                updated_at = greatest(excluded.updated_at, held.updated_at), life = excluded.life,
                expires_at = excluded.expires_at, value = excluded.value, fields = excluded.fields
            RETURNING id INTO _item;
        IF _indexed OR cardinality(put.vectors) > 0 THEN
            DELETE FROM {{schema}}.stepgraph_store_vectors WHERE item = _item;
            INSERT INTO {{schema}}.stepgraph_store_vectors SELECT _item, one::real[] FROM unnest(put.vectors) AS one;
        END IF;
    END LOOP;
    DELETE FROM {{schema}}.stepgraph_store_items WHERE id = ANY (ARRAY(
        SELECT id FROM {{schema}}.stepgraph_store_items WHERE expires_at <= _now ORDER BY expires_at
        LIMIT _sweep FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _item = ROW_COUNT;
    RETURN _item;
END"""

LAYOUT = Layout(
    "store",
    (
        "CREATE TABLE {schema}.stepgraph_store_items (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,"
        ' namespace text[] COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL, created_at timestamptz NOT NULL,'
        " updated_at timestamptz NOT NULL, life interval, expires_at timestamptz, value text NOT NULL,"
        " fields jsonb NOT NULL, UNIQUE (namespace, key))",
        "CREATE INDEX ON {schema}.stepgraph_store_items (expires_at) WHERE expires_at IS NOT NULL",
    ),
    # It makes the puts, then deletes up to _sweep expired items, and says how many.
    (("stepgraph_store_write(_puts jsonb, _sweep bigint) RETURNS bigint", _WRITE),),
    langgraphs=frozenset({"store", "store_migrations"}),
)


def as_json(value: Any) -> str:
    """A lone surrogate, which PostgreSQL's text cannot hold, becomes the escape that JSON has for it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace").decode()


def for_jsonb(text: str) -> str:
    """JSON, with a stand-in for each character that ``jsonb`` refuses. Filters get the same stand-ins."""
    return _ESCAPE.sub(lambda escape: f"\ufffd{escape[1]}" if escape[1] else escape[0], text) if "\\u" in text else text


def check_names(names: Iterable[str]) -> None:
    """Refuse labels and keys that PostgreSQL's text cannot hold."""
    for name in names:
        if _UNFIT.search(name):
            raise ValueError(f"PostgreSQL cannot hold a NUL or a lone surrogate in a label or key: {name!r:.100}.")


def puts_as_json(puts: Sequence[tuple[PutOp, Sequence[Sequence[float]]]]) -> str:
    """The last put of each item, sorted so that two batches take their locks in one order."""
    latest = {(op.namespace, op.key): _record(op, vectors, place) for place, (op, vectors) in enumerate(puts)}
    return as_json([latest[address] for address in sorted(latest)])


def _record(op: PutOp, vectors: Sequence[Sequence[float]], place: int) -> dict[str, Any]:
    check_names([*op.namespace, op.key])
    if op.value is None:
        return {"namespace": op.namespace, "key": op.key}
    if (size := sum(len(name.encode()) + 8 for name in (*op.namespace, op.key))) > _LONGEST_ADDRESS:
        raise ValueError(
            f"The namespace and key of {op.key!r:.60} take {size:,} bytes, over the limit of {_LONGEST_ADDRESS:,} in "
            "PostgreSQL. Use a digest as the key, and keep the text in the value."
        )
    value = as_json(op.value)
    return {
        "namespace": op.namespace,
        "key": op.key,
        "value": value,
        "fields": None if (fields := for_jsonb(value)) == value else fields,
        "life": None if op.ttl is None else f"{op.ttl / 60:.12f} hours",
        "delay": f"{place} microseconds",  # a later put in a batch is newer
        "vectors": [f"{{{numbers(vector)}}}" for vector in vectors],
    }


def numbers(vector: Sequence[float]) -> str:
    """With commas between. PostgreSQL refuses a number too small for 32 bits, rather than rounding it."""
    return ",".join([f"{number:.9g}" if abs(number) > 1e-37 else "0" for number in vector])
