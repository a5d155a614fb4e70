"""Pay an expense claim, after asking a person if it is over the limit.

    stepgraph run examples/approval.py:graph --thread claim-1 --input '{"payee": "Acme", "amount": 1200}'
    stepgraph run examples/approval.py:graph --thread claim-1 --resume true

The first command pauses and exits. The second may come days later: the thread waits in stepgraph.db.
"""

import math
import operator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, interrupt

LIMIT = 100


@dataclass
class Claim:
    payee: str
    amount: float
    status: str = "new"
    log: Annotated[list[str], operator.add] = field(default_factory=list)


def submit(claim: Claim) -> Command[Literal["review", "pay"]]:
    if type(claim.amount) not in (int, float) or not 0 < claim.amount < math.inf:
        raise ValueError(f"The amount must be a number above 0, not {claim.amount!r}.")
    update = {"status": "submitted", "log": [f"{claim.payee} claims {claim.amount}"]}
    return Command(update=update, goto="review" if claim.amount > LIMIT else "pay")


def review(claim: Claim) -> Command[Literal["pay", "reject"]]:
    """A resumed node runs again from its top, so the payment has a node of its own."""
    question = f"Pay {claim.amount} to {claim.payee}?"
    answer = interrupt(f"{question} Answer true or false.", key="pay")
    while not isinstance(answer, bool):  # "no" is truthy, and must not pay
        answer = interrupt(f"{question} {answer!r} is neither true nor false.", key="pay")
    return Command(goto="pay" if answer else "reject")


def pay(claim: Claim) -> dict[str, object]:
    return {"status": "paid", "log": [f"paid {claim.amount} to {claim.payee}"]}


def reject(claim: Claim) -> dict[str, object]:
    return {"status": "rejected", "log": ["rejected by the reviewer"]}


builder = StateGraph(Claim)
for node in (submit, review, pay, reject):
    builder.add_node(node)
builder.add_edge(START, "submit")
builder.add_edge("pay", END)
builder.add_edge("reject", END)
graph = builder.compile(name="approval")
