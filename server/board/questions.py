"""The inbox, answering a question, and the outcome of a closed one."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime

from taskloom.client import Client
from taskloom.domain.approval import is_approval_granted
from taskloom.domain.base import Model, sanitize_text, truncate_text
from taskloom.domain.limits import MAX_PAGE_SIZE
from taskloom.domain.reply import find_open_question
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import TaskRecord
from taskloom.server.board.pages import (
    Form,
    SignedInClient,
    accepts_json,
    create_board_router,
    redirect_to,
    render_page,
)
from taskloom.server.board.security import to_local_path
from taskloom.server.board.threads import submit_late_answer
from taskloom.store import transcripts

DEFAULT_CARD_COUNT = 30

router = create_board_router()


class QuestionOutcome(Model):
    """How a question closed, as its card shows it."""

    kind: Literal["approved", "refused", "answered", "closed"]
    text: str


@dataclass(frozen=True)
class AskedQuestion:
    """A card's question, as query parameters. The task's record no longer has a question once it closes."""

    id: str
    is_approval: bool
    tool_call_id: str
    run_index: Annotated[int, Query(ge=0, lt=2**31)]
    asked_at: AwareDatetime


@router.get("/inbox")
async def show_inbox(
    client: SignedInClient, count: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_CARD_COUNT
) -> Response:
    """The `count` questions that expire first."""
    expiries = [(task.question.expires_at, task) for task in await client.tasks.inbox() if task.question]
    tasks = [task for _, task in sorted(expiries, key=lambda pair: pair[0])]
    next_count = min(4 * count, MAX_PAGE_SIZE) if len(tasks) > count else None
    host_names = await get_host_names(client, tasks)
    return await render_page(client, "inbox.html", tasks=tasks[:count], host_names=host_names, next_count=next_count)


@router.post("/tasks/{task_id}/reply")
async def post_reply(request: Request, client: SignedInClient, form: Form, task_id: str) -> Response:
    if follow_up := await submit_late_answer(client, task_id, form.get("question_id"), form):
        return redirect_to(request, f"/tasks/{follow_up.id}")
    outcome = await submit_answer(client, task_id, form.get("question_id"), form)
    back = to_local_path(form.get("back", f"/tasks/{task_id}"))
    if accepts_json(request):
        return JSONResponse({"location": back, "outcome": outcome.model_dump()})
    # Without scripts, going straight back would put the next approval where this one was.
    return redirect_to(
        request, back if outcome.kind == "answered" else f"/answer/sent?outcome={outcome.kind}&back={back}"
    )


@router.get("/tasks/{task_id}/outcome")
async def get_outcome(
    client: SignedInClient, task_id: str, asked: Annotated[AskedQuestion, Depends()]
) -> QuestionOutcome | None:
    """None while the question is open, or may open again because a pause has not taken effect."""
    task = await client.tasks.get(task_id)
    if find_open_question(task, asked.id):
        return None
    answer = await transcripts.find_answer(
        client.backend.db, task.id, asked.run_index, sanitize_text(asked.tool_call_id), asked.asked_at
    )
    if answer:
        return describe_answer(answer.content, asked.is_approval)
    match next((entry.status for entry in task.status_log if entry.timestamp > asked.asked_at), None):
        case None:
            return None
        case TaskStatus.CANCELLED if task.error_code == "ask_timeout":
            return describe_answer(None, asked.is_approval)
        case TaskStatus.CANCELLED | TaskStatus.PAUSED as status:
            return QuestionOutcome(kind="closed", text=f"Withdrawn: the task was {status}")
    return QuestionOutcome(kind="closed", text="Closed")


async def get_host_names(client: Client, tasks: list[TaskRecord]) -> dict[str, str]:
    """Host names by id, for the approvals of `tasks`."""
    if not any(task.question and task.question.call for task in tasks):
        return {}
    return {host.id: host.name for host in await client.hosts.list()}


async def submit_answer(client: Client, task_id: str, question_id: str | None, form: dict[str, str]) -> QuestionOutcome:
    """A button sends `text`, and what was typed goes with it as `note`. Without `text`, `note` is the answer."""
    question = (await client.tasks.get(task_id)).question
    text, note = (form["text"], form.get("note")) if "text" in form else (form.get("note", ""), None)
    await client.tasks.reply(task_id, text, question_id=question_id, note=note or None)
    return describe_answer(text, is_approval=question is not None and question.kind == "approval")


def describe_answer(text: str | None, is_approval: bool) -> QuestionOutcome:
    if text is None:
        return QuestionOutcome(kind="closed", text="Timed out")
    if not is_approval:
        return QuestionOutcome(kind="answered", text=f"Answered: {truncate_text(text, 200)}")
    if is_approval_granted(text):
        return QuestionOutcome(kind="approved", text="Approved")
    return QuestionOutcome(kind="refused", text="Refused")
