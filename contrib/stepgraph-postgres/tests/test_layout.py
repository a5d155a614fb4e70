"""Finding, making and refusing tables."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import psycopg
import pytest
from programs import THREAD, both_ways, chain
from psycopg import sql
from psycopg.conninfo import make_conninfo
from stepgraph_postgres import PostgresSaver

from stepgraph.errors import StorageError


def tables(db):
    return {row[0] for row in db.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")}


@pytest.mark.parametrize("isolation", [None, psycopg.IsolationLevel.SERIALIZABLE])
@pytest.mark.parametrize("schema_exists", [True, False])
def test_many_may_set_up_at_once(url, db, schema, schema_exists, isolation):
    if not schema_exists:
        db.execute(f"DROP SCHEMA {schema}")
    start = Barrier(6)

    def work(number):
        with psycopg.connect(url, autocommit=isolation is None) as conn:
            conn.isolation_level = isolation
            start.wait()
            PostgresSaver(conn, schema=schema).write(str(number), "", {}, None, "token")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert db.execute("SELECT count(*) FROM stepgraph_heads").fetchone() == (6,)


@both_ways
def test_langgraphs_tables_are_refused_and_left_alone(saver, db, run):
    theirs = {"checkpoints", "checkpoint_blobs", "checkpoint_writes", "checkpoint_migrations"}
    for name in theirs:
        db.execute(f"CREATE TABLE {name} (thread_id text)")
    with pytest.raises(StorageError, match=r"holds LangGraph's checkpoints.*schema='stepgraph'"):
        run(chain(saver), {"log": []})
    with pytest.raises(StorageError, match="LangGraph"):
        chain(saver).get_state(THREAD)
    assert tables(db) == theirs


def test_a_schema_of_any_name_is_made_beside_langgraphs_tables(url, db, schema):
    for name in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
        db.execute(f"CREATE TABLE {name} ()")
    odd = f"{schema} \"'; %s {{0}} $$ \\ É"
    with PostgresSaver(url, schema=odd) as saver:
        assert chain(saver).invoke({"log": []}, THREAD) == {"log": [*"abc"]}
        assert saver.logs() == [("t", "")]
        saver.delete_thread("t")
    db.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(sql.Identifier(odd)))
    assert len(tables(db)) == 3


def test_tables_later_on_the_search_path_are_used(url, saver, db, schema):
    saver.write("t", "", {}, None, "token")
    db.execute(f"CREATE SCHEMA {schema}_first")
    with PostgresSaver(make_conninfo(url, options=f"-csearch_path={schema}_first,{schema}")) as other:
        assert other.head("t") == "token"
    db.execute(f"DROP SCHEMA {schema}_first")


def test_a_search_path_with_no_schema_is_explained(saver, db, schema):
    db.execute(f"DROP SCHEMA {schema}")
    with pytest.raises(StorageError, match=r"No schema on .* search_path"):
        saver.setup()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE stepgraph_layout SET version = 2; DROP TABLE stepgraph_heads", "layout 2.*Upgrade stepgraph-postgres"),
        ("DROP TABLE stepgraph_records", "damaged"),
        ("DROP TABLE stepgraph_layout", "damaged"),
        ("DELETE FROM stepgraph_layout", "damaged"),
    ],
)
def test_a_newer_or_damaged_layout_never_looks_empty(url, saver, db, change, message):
    saver.setup()
    db.execute(change)
    before = tables(db)
    with PostgresSaver(url) as other, pytest.raises(StorageError, match=message):
        chain(other).get_state(THREAD)
    assert tables(db) == before


def test_a_role_that_may_not_create_works_once_the_tables_exist(own_cluster):
    with psycopg.connect(own_cluster.url, autocommit=True) as db, PostgresSaver(own_cluster.url) as owner:
        db.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE ROLE app LOGIN PASSWORD 'app'")
        with PostgresSaver(make_conninfo(own_cluster.url, user="app", password="app")) as saver:
            with pytest.raises(StorageError, match="permission denied for schema public"):
                saver.setup()
            owner.setup()
            db.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app")
            assert chain(saver).invoke({"log": []}, THREAD) == {"log": [*"abc"]}
            saver.delete_thread("t")


def test_the_encoding_of_the_database_plays_no_part(own_cluster):
    name = "\U0001f9ea é"
    with psycopg.connect(own_cluster.url, autocommit=True) as db:
        for encoding in ("sql_ascii", "latin1"):
            db.execute(f"CREATE DATABASE {encoding} TEMPLATE template0 ENCODING '{encoding}'")
            with PostgresSaver(make_conninfo(own_cluster.url, dbname=encoding)) as saver:
                saver.write(name, name, {"key": b"\xff"}, None, "token")
                assert (saver.head(name), saver.logs()) == ("token", [(name, name)])
                assert saver.read(name, name, "", "~", None) == [("key", b"\xff")]
