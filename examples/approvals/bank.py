"""A stand-in for a payment provider that takes an idempotency key. ``python bank.py`` makes its table."""

import os

import psycopg

URL = os.environ["DATABASE_URL"]

TABLE = """
CREATE TABLE IF NOT EXISTS payments (
    key text PRIMARY KEY,
    receipt bigint GENERATED ALWAYS AS IDENTITY,
    reference text NOT NULL,
    payee text NOT NULL,
    cents bigint NOT NULL,
    requests integer NOT NULL DEFAULT 1
)
"""
PAY = """
INSERT INTO payments (key, reference, payee, cents) VALUES (%s, %s, %s, %s)
ON CONFLICT (key) DO UPDATE SET requests = payments.requests + 1
RETURNING receipt
"""


async def pay(*, key: str, reference: str, payee: str, cents: int) -> int:
    """Pay, and give a receipt. A request that repeats a key pays nothing, and gets the first one's receipt."""
    try:
        async with await psycopg.AsyncConnection.connect(URL, autocommit=True, connect_timeout=10) as connection:
            cursor = await connection.execute(PAY, (key, reference, payee, cents))
            [(receipt,)] = await cursor.fetchall()
            return receipt
    except psycopg.OperationalError as error:
        raise ConnectionError("The bank did not answer. It may or may not have paid.") from error


if __name__ == "__main__":
    with psycopg.connect(URL) as connection:
        connection.execute(TABLE)
