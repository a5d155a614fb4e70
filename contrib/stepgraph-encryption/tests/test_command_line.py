"""The ``encrypted:`` URL, keys from the environment, and ``stepgraph reencrypt``."""

import subprocess
import sys
from base64 import b64encode, urlsafe_b64encode

import pytest
from programs import NEW, OLD, THREAD, asking, stored

import stepgraph

VARIABLE = "STEPGRAPH_ENCRYPTION_KEYS"


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "stepgraph", *arguments], capture_output=True, text=True)


def test_a_database_is_encrypted_listed_and_given_a_new_key(url, monkeypatch):
    with stepgraph.checkpointer(url) as plain:
        asking(plain).invoke({}, THREAD)
        before = stored(plain)
    monkeypatch.setenv(VARIABLE, b64encode(OLD).decode())
    refused = command("reencrypt", "--checkpointer", url)
    assert (refused.returncode, "is not encrypted" in refused.stderr) == (1, True)
    done = f"Records re-encrypted: {len(before)}\n"
    assert command("reencrypt", "--checkpointer", url, "--allow-plaintext").stdout == done
    assert "paused" in command("threads", "--checkpointer", f"encrypted:{url}").stdout
    monkeypatch.setenv(VARIABLE, f"{b64encode(NEW).decode()}, {b64encode(OLD).decode()}\n")
    assert command("reencrypt", "t", "--checkpointer", f"encrypted:{url}").stdout == done
    with stepgraph.checkpointer(f"encrypted:{url}", keys=[NEW]) as saver:
        assert stored(saver) == before


def test_a_key_may_be_in_url_safe_base64(url, monkeypatch):
    key = b"\xfb\xff" * 16
    monkeypatch.setenv(VARIABLE, urlsafe_b64encode(key).decode())
    with stepgraph.checkpointer(f"encrypted:{url}") as saver:
        saver.write("t", "", {"k": b"data"}, None, "token")
    with stepgraph.checkpointer(f"encrypted:{url}", keys=[key]) as saver:
        assert list(stored(saver).values()) == [b"data"]


@pytest.mark.parametrize(("text", "cause"), [("", "not set"), ("hunter2!", "not base64"), (NEW.hex(), "of 48 bytes")])
def test_bad_keys_in_the_environment_are_refused_before_a_file_is_made(url, tmp_path, monkeypatch, text, cause):
    monkeypatch.setenv(VARIABLE, text)
    with pytest.raises(ValueError, match=f"{VARIABLE} .*{cause}"):
        stepgraph.checkpointer(f"encrypted:{url}")
    assert not list(tmp_path.iterdir())
