import json

import pytest

from cli.commands import EXAMPLES, stepgraph


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options: stepgraph("run", f"{EXAMPLES}/approval.py:graph", "--thread", "claim", *options)


def claim(amount):
    return "--input", json.dumps({"payee": "Acme", "amount": amount})


@pytest.mark.parametrize(("answer", "status"), [("true", "paid"), ("false", "rejected")])
def test_a_large_claim_waits_for_its_answer(run, answer, status):
    assert run(*claim(1200)).json["__interrupt__"][0]["value"].startswith("Pay 1200 to Acme?")
    done = run("--resume", answer).json
    assert (done["status"], len(done["log"])) == (status, 2)


def test_an_unclear_answer_pays_nothing_and_is_asked_again(run):
    run(*claim(1200))
    assert run("--resume", '"no"').json["status"] == "submitted"
    assert run("--resume", "false").json["status"] == "rejected"


def test_a_small_claim_is_paid_at_once(run):
    assert run(*claim(100)).json["status"] == "paid"


@pytest.mark.parametrize("amount", [-5, "1200", True])
def test_a_bad_amount_is_refused(run, amount):
    result = run(*claim(amount))
    assert result.code == 1 and "must be a number above 0" in result.err
