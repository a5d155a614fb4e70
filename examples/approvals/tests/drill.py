"""Runs claims through two servers and two workers under faults, and checks what became of each.

    python examples/approvals/tests/drill.py --claims 1000

Every request is sent twice at once, to different servers, and again until it gets a final reply. Meanwhile processes
are killed, or suspended until their leases have been taken over, and the database crashes and restarts.
"""

import argparse
import random
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import httpx
from fleet import running, until

import stepgraph

KINDS = ("small", "approved", "disputed", "approved", "ignored", "disputed", "late", "refused")
"""What becomes of the claims, in turn. Two people answer a disputed one, and a late answer races the deadline."""
LEASE, DEADLINE, CLIENTS = 3, 1.0, 8
ANN, BOB = {"approved": True, "by": "ann"}, {"approved": False, "by": "bob"}
POLICY, EXPIRED = {"approved": True, "by": "policy"}, {"approved": False, "by": "deadline"}
CLICKS = {"approved": (ANN, ANN), "refused": (BOB, BOB), "disputed": (ANN, BOB), "late": (ANN, ANN)}
OUTCOMES = {"small": [POLICY], "ignored": [EXPIRED], "late": [ANN, EXPIRED]}


class Clients:
    """The people who submit and answer claims. They note each answer that the service acknowledged."""

    def __init__(self, fleet, pool):
        self.fleet, self.pool = fleet, pool
        self.kinds, self.acknowledged, self.served = {}, defaultdict(list), []

    def request(self, method, path, body=None, first=0):
        """The first reply that is final, from the servers in turn. A broken stream does not take its status back."""
        servers = cycle(self.fleet.servers[first:] + self.fleet.servers[:first])

        def attempt():
            reply = None
            with (
                suppress(httpx.TransportError),
                self.fleet.http.stream(method, next(servers).url + path, json=body, timeout=2 * LEASE) as response,
            ):
                reply = response if method != "GET" else None
                response.read()
                reply = response
            return reply is not None and "Retry-After" not in reply.headers and reply

        reply = until(f"a reply to {method} {path}", attempt)
        assert reply.status_code in (200, 410), f"{method} {path} gave {reply.status_code}."
        return reply

    def twice(self, method, path, bodies):
        other = self.pool.submit(self.request, method, path, bodies[1], 1)
        return self.request(method, path, bodies[0]), other.result()

    def claim(self, name):
        return self.request("GET", f"/claims/{name}", first=random.randrange(2)).json()

    def inbox(self):
        page = self.request("GET", "/inbox").json()
        claims = page["claims"]
        while page["before"]:
            page = self.request("GET", f"/inbox?{httpx.QueryParams(before=page['before'])}").json()
            claims += page["claims"]
        return claims

    def submit(self, name, kind):
        self.kinds[name] = kind
        body = {"payee": f"payee of {name}", "cents": 500 if kind == "small" else 50_000}
        self.twice("PUT", f"/claims/{name}", [body | ({"answer_within": DEADLINE} if kind in OUTCOMES else {})] * 2)
        if kind == "late":
            claim = until(name, lambda: (now := self.claim(name)) and (now["questions"] or not now["next"]) and now)
            time.sleep(random.uniform(0, DEADLINE))
            self.answer(claim)
        self.served.append(name)

    def answer(self, claim):
        clicks = CLICKS[self.kinds[claim["id"]]]
        for question in claim["questions"]:
            replies = self.twice("POST", f"/claims/{claim['id']}/answers/{question['id']}", clicks)
            self.acknowledged[claim["id"]] += [c for c, reply in zip(clicks, replies, strict=True) if reply.is_success]

    def work(self, claims):
        """Submit them all, and then answer what the inbox shows until nobody is left waiting."""
        with ThreadPoolExecutor(CLIENTS) as people:
            list(people.map(self.submit, (f"claim-{number}" for number in range(claims)), cycle(KINDS)))
            waiting = {name for name, kind in self.kinds.items() if kind not in OUTCOMES}

            def answer(claim):
                self.answer(claim)
                self.served.append(claim["id"])
                waiting.remove(claim["id"])

            while waiting:
                shown = until("the inbox", lambda: [claim for claim in self.inbox() if claim["id"] in waiting])
                list(people.map(answer, shown))


class Faults:
    """Some strike at any moment. Others wait until a claim of their own is at the bank, where a fault costs most."""

    def __init__(self, fleet, clients):
        self.fleet, self.clients, self.done = fleet, clients, Counter()
        self._to_kill = cycle(fleet.servers + fleet.workers)
        self._to_suspend = cycle(fleet.servers[::-1] + fleet.workers)

    def strike(self, total, rounds):
        """Spread the faults evenly over the clients' ``total`` jobs."""
        kinds = [self.kill_payers, self.kill_any, self.crash_database, self.suspend_any, self.suspend_payer] * rounds
        for number, fault in enumerate(kinds):
            until("the clients", lambda n=number: len(self.clients.served) >= total * (n + 0.5) / len(kinds))
            for server in self.fleet.servers:
                self.fleet.wait_for(server)
            fault(f"struck-{number}")

    def kill_any(self, name):
        next(self._to_kill).kill_and_restart()
        self.done["kills"] += 1

    def suspend_any(self, name):
        with next(self._to_suspend).suspended():
            time.sleep(LEASE + 1)
        self.done["suspensions"] += 1

    def kill_payers(self, name):
        """The server that pays is killed, and so is the worker that takes over."""
        with self.fleet.gate(name) as gate:
            submitted = self._submit(name)
            for number in (1, 2):
                gate.payer(number).kill_and_restart()
                self.done["kills"] += 1
        submitted.result()

    def suspend_payer(self, name):
        """The server wakes with the bank's receipt in hand, after a worker has finished its claim."""
        with self.fleet.gate(name) as gate:
            submitted = self._submit(name)
            sleeper = gate.payer(1)
            with sleeper.suspended():
                gate.payer(2)
                gate.close()
                until(f"a worker to finish {name}", lambda: not self.clients.claim(name)["next"])
        submitted.result()
        self.done["suspensions"] += 1

    def crash_database(self, name):
        with self.fleet.gate(name) as gate:
            submitted = self._submit(name)
            gate.payer(1)
            self.fleet.database.stop("immediate")
        self.fleet.database.start()
        submitted.result()
        self.done["database restarts"] += 1

    def _submit(self, name):
        self.clients.kinds[name] = "small"
        return self.clients.pool.submit(self.clients.request, "PUT", f"/claims/{name}", {"payee": name, "cents": 500})


def audit(fleet, clients):
    """Check the three promises, and count what happened."""
    with stepgraph.checkpointer(fleet.database.url) as saver:

        def ended():
            statuses = {info.thread_id: info.status for info in saver.threads()}
            assert not [name for name, status in statuses.items() if status in ("failed", "damaged")], statuses
            return statuses == dict.fromkeys(clients.kinds, "finished")

        until("every thread to end", ended)
    assert clients.inbox() == []
    payments, tally = defaultdict(list), Counter()
    for name, receipt, requests in fleet.sql("SELECT reference, receipt, requests FROM payments"):
        payments[name].append(receipt)
        tally.update({"payments": 1, "repeated requests to the bank": requests - 1})
    for name, kind in clients.kinds.items():
        claim, acknowledged = clients.claim(name), clients.acknowledged[name]
        decision = claim["decision"]
        assert decision in (OUTCOMES.get(kind) or CLICKS[kind]), f"{name} was {kind}, but ended as {claim}."
        assert acknowledged in ([], [decision]), f"{name} acknowledged {acknowledged}, but ended as {claim}."
        assert payments[name] == ([claim["receipt"]] if decision["approved"] else []), f"{claim}: {payments[name]}"
        tally.update({"threads": 1, "acknowledged answers": len(acknowledged)})
        if kind == "late":
            tally[f"races won by {decision['by']}"] += 1
    return tally


def drill(claims, rounds, logs):
    """Raises AssertionError if a promise is broken. Each round has a fault of every kind."""
    with running(logs, servers=2, workers=2, lease=LEASE) as fleet, ThreadPoolExecutor(CLIENTS + 4) as pool:
        clients = Clients(fleet, pool)
        faults, work = Faults(fleet, clients), pool.submit(clients.work, claims)
        jobs = claims + sum(KINDS[number % len(KINDS)] not in OUTCOMES for number in range(claims))
        try:
            faults.strike(jobs, rounds)
        finally:
            work.result()
        tally = audit(fleet, clients) + faults.done
    tally["recoveries and expiries"] = sum(log.read_text().count("Taking up") for log in logs.glob("worker-*.log"))
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--claims", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5, help="how often each kind of fault strikes")
    options, folder, start = parser.parse_args(), Path(tempfile.mkdtemp(prefix="approvals-")), time.monotonic()
    print(f"The processes log to {folder}.")
    for what, number in sorted(drill(options.claims, options.rounds, folder).items()):
        print(f"{number:6} {what}")
    print(f"Every thread ended, no answer was lost, and no claim was paid twice. {time.monotonic() - start:.0f} s.")
