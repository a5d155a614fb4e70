"""The graph of one expense claim: check it, ask a person if it is over the limit, and pay it.

The servers import it, and so do the workers: ``stepgraph worker claims:graph``.
"""

import os
from typing import Annotated, Literal, NoReturn, TypedDict

import bank
from pydantic import BaseModel, Field

import stepgraph
from stepgraph.graph import END, START, StateGraph
from stepgraph.runtime import Runtime
from stepgraph.types import RetryPolicy, interrupt

LIMIT_CENTS = 10_000
DAY = 24 * 3600

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]


class Claim(BaseModel):
    payee: Name
    cents: int = Field(gt=0, lt=10**12, strict=True)
    answer_within: float = Field(default=3 * DAY, gt=0, le=365 * DAY, description="Seconds until it is refused")


class Decision(BaseModel):
    approved: bool = Field(strict=True)
    by: Name


class AlreadySubmitted(Exception):
    """The thread has a claim. ``args[0]`` is that claim."""


def only_once(first: Claim, second: Claim) -> NoReturn:
    """A reducer is called from the second write on. Refusing that keeps a repeated request from starting over."""
    raise AlreadySubmitted(first)


class State(TypedDict, total=False):
    claim: Annotated[Claim, only_once]
    decision: Decision
    receipt: int


def check(state: State) -> State:
    return {"decision": Decision(approved=True, by="policy")} if state["claim"].cents <= LIMIT_CENTS else {}


def review(state: State) -> State:
    """A resumed node runs again from its top, so this one does nothing but ask."""
    claim = state["claim"]
    question = f"Pay {claim.cents / 100:.2f} to {claim.payee}?"
    too_late = Decision(approved=False, by="deadline")
    return {"decision": interrupt(question, key="pay", expires=claim.answer_within, default=too_late)}


async def pay(state: State, runtime: Runtime) -> State:
    """This runs at least once. Its task's id is the same each time, so the bank pays exactly once."""
    claim, task = state["claim"], runtime.execution_info
    return {"receipt": await bank.pay(key=task.task_id, reference=task.thread_id, payee=claim.payee, cents=claim.cents)}


def next_step(state: State) -> Literal["review", "pay", "__end__"]:
    if "decision" not in state:
        return "review"
    return "pay" if state["decision"].approved else END


builder = StateGraph(State)
builder.add_node(check)
builder.add_node(review)
builder.add_node(pay, max_concurrency=8, retry_policy=RetryPolicy(retry_on=ConnectionError, max_attempts=10))
builder.add_edge(START, "check")
builder.add_conditional_edges("check", next_step)
builder.add_conditional_edges("review", next_step, ["pay", END])

saver = stepgraph.checkpointer(os.environ.get("CHECKPOINTER_URL") or os.environ["DATABASE_URL"])
graph = builder.compile(saver, name="claims", if_busy="reject", lease=float(os.environ.get("LEASE_SECONDS", 30)))
