"""Keys, and the form of an encrypted record: 2 bytes of magic, the key's id, a nonce, the ciphertext and its tag.

Each thread has a key of its own, derived from the user's. Random nonces are safe for 2**32 records under one key, which
a busy service would pass but a thread will not.
"""

from __future__ import annotations

import os
from base64 import b64decode
from collections.abc import Sequence
from hashlib import sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from stepgraph.errors import StorageError

VARIABLE = "STEPGRAPH_ENCRYPTION_KEYS"
_URL_SAFE = str.maketrans("-_", "+/")
_MAGIC = b"\xe1\x01"
_KEY_BYTES, _ID_BYTES, _NONCE_BYTES = 32, 8, 12
_NONCE_AT = len(_MAGIC) + _ID_BYTES
_TEXT_AT = _NONCE_AT + _NONCE_BYTES


class DecryptionError(StorageError):
    """A record is under a key that was not given, was altered or moved, or is not encrypted."""


def keys_from_environment() -> list[bytes]:
    """The keys in the variable, which are base64 with commas between them."""
    advice = "It takes keys such as `openssl rand -base64 32` prints, newest first, with commas between them."
    if not (text := os.environ.get(VARIABLE, "").strip()):
        raise ValueError(f"{VARIABLE} is not set. {advice}")
    try:
        keys = [b64decode(part.strip().translate(_URL_SAFE), validate=True) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{VARIABLE} is not base64. {advice}") from None
    if lengths := {len(key) for key in keys} - {_KEY_BYTES}:
        raise ValueError(f"{VARIABLE} holds a key of {min(lengths)} bytes. {advice}")
    return keys


class Keyring:
    """Encrypts with the first key, and decrypts with whichever one a record names."""

    def __init__(self, keys: Sequence[bytes], allow_plaintext: bool) -> None:
        if isinstance(keys, str | bytes) or not isinstance(keys, Sequence):
            raise TypeError("keys is a list of keys, newest first: write keys=[key].")
        if not keys:
            raise ValueError("keys is empty. Make a key with secrets.token_bytes(32), and keep it safe.")
        for at, key in enumerate(keys):
            if not isinstance(key, bytes):
                raise TypeError(f"keys[{at}] must be bytes, not {type(key).__name__}. Decode base64 or hex first.")
            if len(key) != _KEY_BYTES:
                raise ValueError(f"keys[{at}] has {len(key)} bytes, but a key is {_KEY_BYTES} random bytes.")
        self._by_header = {_MAGIC + _derive(key, b"id", _ID_BYTES): key for key in keys}
        self._newest = next(iter(self._by_header))
        self._allow_plaintext = allow_plaintext

    def is_current(self, data: bytes) -> bool:
        """Whether a stored record is under the first key."""
        return data.startswith(self._newest)

    def encrypt(self, thread: str, ns: str, records: dict[str, bytes]) -> dict[str, bytes]:
        """The records as they are to be stored."""
        cipher, sealed = self._cipher(self._newest, thread), {}
        for key, data in records.items():
            nonce = os.urandom(_NONCE_BYTES)
            sealed[key] = self._newest + nonce + cipher.encrypt(nonce, data, self._newest + _place(ns, key))
        return sealed

    def decrypt(self, thread: str, ns: str, rows: Sequence[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
        """The rows as they were given to ``encrypt``. Raises ``DecryptionError``."""
        ciphers: dict[bytes, AESGCM] = {}
        opened = []
        for key, data in rows:
            if (header := data[:_NONCE_AT]) in self._by_header:
                if header not in ciphers:
                    ciphers[header] = self._cipher(header, thread)
                nonce, text = data[_NONCE_AT:_TEXT_AT], data[_TEXT_AT:]
                try:
                    data = ciphers[header].decrypt(nonce, text, header + _place(ns, key))
                except (InvalidTag, ValueError):  # the latter if it was cut short within its nonce
                    raise _refusal(thread, ns, key, "was altered, or moved here from elsewhere") from None
            elif data.startswith(_MAGIC):
                problem = f"needs a key that was not given, whose id is {header[len(_MAGIC) :].hex()}. Add it to keys"
                raise _refusal(thread, ns, key, problem)
            elif not self._allow_plaintext:
                problem = "is not encrypted. If it is from before encryption, reencrypt with allow_plaintext=True"
                raise _refusal(thread, ns, key, problem)
            opened.append((key, data))
        return opened

    def _cipher(self, header: bytes, thread: str) -> AESGCM:
        return AESGCM(_derive(self._by_header[header], b"thread " + _encode(thread), _KEY_BYTES))


def _derive(key: bytes, purpose: bytes, length: int) -> bytes:
    info = b"stepgraph-encryption " + sha256(purpose).digest()  # OpenSSL limits its length, and ids have no limit
    return HKDF(SHA256(), length, salt=None, info=info).derive(key)


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _place(ns: str, key: str) -> bytes:
    return _encode(ns) + b"\xff" + _encode(key)  # UTF-8 never has that byte


def _refusal(thread: str, ns: str, key: str, problem: str) -> DecryptionError:
    where = f" in namespace {ns!r}" if ns else ""
    return DecryptionError(f"Record {key!r} of thread {thread!r}{where} {problem}.")
