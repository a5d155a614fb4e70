"""The API, one request at a time, on a real server and worker."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fleet import PATIENCE, events, running, until

LARGE, SMALL = {"payee": "Acme", "cents": 120_000}, {"payee": "Acme", "cents": 500}
YES, NO = {"approved": True, "by": "ann"}, {"approved": False, "by": "bob"}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with running(tmp_path_factory.mktemp("logs"), servers=1, workers=1, lease=10 * PATIENCE) as started:
        yield started


@pytest.fixture
def api(fleet):
    with httpx.Client(base_url=fleet.servers[0].url, timeout=PATIENCE, trust_env=False) as client:
        yield client


def steps(response):
    return [data["node"] for name, data in events(response) if name == "step"]


def asked(api, name):
    """Submit a large claim, and give the path at which to answer it."""
    claim = events(api.put(f"/claims/{name}", json=LARGE))[-1][1]
    return f"/claims/{name}/answers/{claim['questions'][0]['id']}"


def ended(api, name):
    until(f"{name} to end", lambda: not api.get(f"/claims/{name}").json()["next"])
    return api.get(f"/claims/{name}").json()


def payments(fleet, name):
    return fleet.sql("SELECT cents FROM payments WHERE reference = %s", name)


def test_a_large_claim_waits_in_the_inbox_and_is_paid_once_approved(fleet, api):
    path = asked(api, "large")
    (waiting,) = api.get("/inbox?limit=1").json()["claims"]
    assert (waiting["id"], waiting["questions"][0]["text"]) == ("large", "Pay 1200.00 to Acme?")
    assert steps(api.post(path, json=YES)) == ["review", "pay"]
    assert api.post(path, json=NO).status_code == 410
    assert (ended(api, "large")["decision"], payments(fleet, "large")) == (YES, [(120_000,)])
    assert "large" not in [claim["id"] for claim in api.get("/inbox").json()["claims"]]


def test_submitting_again_neither_pays_again_nor_closes_the_question(fleet, api):
    assert [steps(api.put("/claims/small", json=SMALL)) for _ in range(2)] == [["check", "pay"], []]
    assert payments(fleet, "small") == [(500,)]
    path = asked(api, "again")
    assert (asked(api, "again"), api.put("/claims/again", json=SMALL).status_code) == (path, 409)
    assert steps(api.post(path, json=NO)) == ["review"]


def test_a_second_click_is_turned_away_while_the_first_is_paying(fleet, api):
    path = asked(api, "clicked")
    with ThreadPoolExecutor() as pool, fleet.gate("clicked") as gate:
        first = pool.submit(api.post, path, json=YES)
        gate.payer(1)
        second = api.post(path, json=YES)
    assert (first.result().status_code, second.status_code, second.json()) == (200, 409, {"detail": "busy"})
    assert fleet.sql("SELECT requests FROM payments WHERE reference = 'clicked'") == [(1,)]


def test_steps_stream_as_they_finish_and_a_worker_goes_on_if_the_client_hangs_up(fleet, api):
    path = asked(api, "abandoned")
    with fleet.gate("abandoned") as gate:
        with api.stream("POST", path, json=YES) as response:
            lines = response.iter_lines()
            assert next(lines) == "event: step"
            assert gate.payer(1) in fleet.servers
        until("a worker to take over", lambda: "'abandoned'" in fleet.workers[0].log.read_text())
    assert (ended(api, "abandoned")["decision"], payments(fleet, "abandoned")) == (YES, [(120_000,)])


def test_a_question_that_nobody_answers_is_refused_at_its_deadline(fleet, api):
    api.put("/claims/ignored", json=LARGE | {"answer_within": 0.1})
    assert (ended(api, "ignored")["decision"]["by"], payments(fleet, "ignored")) == ("deadline", [])


def test_a_failed_payment_is_shown_and_can_be_retried(fleet, api):
    fleet.sql("ALTER TABLE payments RENAME TO closed")
    try:
        assert events(api.put("/claims/failed", json=SMALL))[-1][0] == "error"
    finally:
        fleet.sql("ALTER TABLE closed RENAME TO payments")
    assert "payments" in api.get("/claims/failed").json()["error"]
    assert steps(api.post("/claims/failed/retry")) == ["pay"]
    assert (api.post("/claims/failed/retry").status_code, payments(fleet, "failed")) == (409, [(500,)])


def test_bad_requests_are_refused_and_leave_the_question_open(api):
    path = asked(api, "open")
    assert api.post(path, json={"approved": "no", "by": "ann"}).status_code == 422
    assert api.post("/claims/open/answers/latest", json=YES).status_code == 422
    assert api.post(f"/claims/open/answers/{'0' * 32}", json=YES).status_code == 410
    assert api.post(path.replace("open", "unknown"), json=YES).status_code == 410
    assert api.put("/claims/unknown", json=SMALL | {"cents": -1}).status_code == 422
    assert api.get("/claims/unknown").status_code == 404
    assert steps(api.post(path, json=NO)) == ["review"]
