"""The HTTP side of the approvals service: ``uvicorn service:app``.

It holds nothing in memory, so any number of copies may run. A client that gets no reply, 409 "busy" or 503 sends the
same request again, to any of them.
"""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from datetime import datetime
from typing import Annotated, Any

from claims import AlreadySubmitted, Claim, Decision, graph, saver
from fastapi import FastAPI, HTTPException, Path, Query, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse, Response, StreamingResponse

from stepgraph.errors import AlreadyAnsweredError, StorageError, ThreadConflictError, UnknownInterruptError
from stepgraph.types import Command

ClaimId = Annotated[str, Path(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
# A key of any other form would not name a question: the whole dict would be taken for the answer.
QuestionId = Annotated[str, Path(pattern=r"^[0-9a-f]{32}$")]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with saver:
        yield


app = FastAPI(title="Approvals", lifespan=lifespan)


@app.put("/claims/{claim_id}")
async def submit(claim_id: ClaimId, claim: Claim) -> Response:
    """Submit a claim under an id of the client's choice, and stream its progress. A repeat changes nothing."""
    try:
        # Plain input would start a thread over. A Command adds to it, or does nothing if a reducer refuses.
        return await run(claim_id, Command(update={"claim": claim}))
    except AlreadySubmitted as error:
        if error.args[0] != claim:
            raise HTTPException(409, "Another claim has this id.") from None
        return Response(event("claim", await show(claim_id)), media_type="text/event-stream")


@app.post("/claims/{claim_id}/answers/{question_id}")
async def answer(claim_id: ClaimId, question_id: QuestionId, decision: Decision) -> Response:
    """Answer a question, and stream what follows. 200 says that this answer is stored, and is the one that counts."""
    try:
        return await run(claim_id, Command(resume={question_id: decision}))
    except (UnknownInterruptError, AlreadyAnsweredError):
        raise HTTPException(410, "This question is not open. The claim shows who decided it.") from None


@app.post("/claims/{claim_id}/retry")
async def retry(claim_id: ClaimId) -> Response:
    """Go on with a claim that has failed. Workers leave those alone, since somebody should look at them first."""
    if not (await show(claim_id))["error"]:
        raise HTTPException(409, "This claim has not failed.")
    return await run(claim_id, None)


@app.get("/claims/{claim_id}")
async def show(claim_id: ClaimId) -> dict[str, Any]:
    """A claim as it stands. It has ended once ``next`` is empty."""
    state = await graph.aget_state(thread(claim_id))
    if not state.created_at:
        raise HTTPException(404, "There is no such claim.")
    return {
        "id": claim_id,
        **state.values,
        "next": state.next,
        "questions": [{"id": question.id, "text": question.value} for question in state.interrupts],
        "error": next((str(task.error) for task in state.tasks if task.error), None),
    }


@app.get("/inbox")
async def inbox(before: datetime | None = None, limit: Annotated[int, Query(ge=1, le=200)] = 50) -> dict[str, Any]:
    """The claims that wait for a person, newest first. Pass ``before`` back to get the next page."""
    waiting = await saver.athreads(graph=graph.name, status="paused", before=before, limit=limit)
    claims = [await show(info.thread_id) for info in waiting]
    return {
        "claims": [claim for claim in claims if claim["questions"]],  # one may have been answered meanwhile
        "before": waiting[-1].updated_at if len(waiting) == limit else None,
    }


@app.exception_handler(ThreadConflictError)
async def busy(request: Request, error: Exception) -> Response:
    """Another run holds the claim, or has taken it from this one."""
    return JSONResponse({"detail": "busy"}, 409, {"Retry-After": "1"})


@app.exception_handler(StorageError)
async def unavailable(request: Request, error: Exception) -> Response:
    logging.error("The database failed: %s", error)
    return JSONResponse({"detail": "The database is unavailable."}, 503, {"Retry-After": "5"})


def thread(claim_id: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": claim_id}}


def event(name: str, data: Any) -> str:
    """A server-sent event."""
    return f"event: {name}\ndata: {json.dumps(jsonable_encoder(data))}\n\n"


async def run(claim_id: str, command: Command | None) -> Response:
    """Stream a ``step`` event for each node that finishes, and then the ``claim`` as it stands.

    If the client hangs up or this process dies, a worker goes on with the run.
    """
    updates = graph.astream(command, thread(claim_id), stream_mode="updates")
    # The status line waits for the first update. By then the command is stored, or has been refused with an error.
    first = await anext(updates, None)

    async def events() -> AsyncIterator[str]:
        try:
            async with aclosing(updates):
                update = first
                while update is not None:
                    for node in update.keys() - {"__interrupt__"}:
                        yield event("step", {"node": node, "update": update[node]})
                    update = await anext(updates, None)
            yield event("claim", await show(claim_id))
        except Exception:
            logging.exception("The run of claim %s was cut short.", claim_id)
            yield event("error", {"detail": "The run was cut short. Get the claim to see how it stands."})

    return StreamingResponse(events(), media_type="text/event-stream")
