"""Links that answer one question. GET only shows it, because chat apps fetch links to preview them."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from taskloom.client import Client
from taskloom.domain.errors import NotFound, TaskloomError
from taskloom.domain.reply import find_open_question
from taskloom.server.board.pages import Form, PageRoute, get_backend, redirect_to, render_template
from taskloom.server.board.questions import get_host_names, submit_answer
from taskloom.server.board.security import to_local_path
from taskloom.server.board.threads import attach_late_question, submit_late_answer
from taskloom.store import tasks

# The link is the whole credential, so the guards that protect the board's cookie do not apply.
router = APIRouter(route_class=PageRoute, include_in_schema=False)


@router.get("/answer/sent")
async def show_outcome(
    outcome: Literal["approved", "refused", "answered", "late"] = "answered", back: str = ""
) -> Response:
    return render_template("answer.html", task=None, outcome=outcome, back=back and to_local_path(back))


@router.get("/answer/{token}")
async def show_question(request: Request, token: str) -> Response:
    owner, task_id, question_id = await _resolve_link(request, token)
    stored = await owner.tasks.get(task_id)
    task = stored if find_open_question(stored, question_id) else await attach_late_question(owner, stored, question_id)
    if task is None:
        return render_template("answer.html", 410, task=None, outcome="closed", back="")
    return render_template(
        "answer.html", task=task, host_names=await get_host_names(owner, [task]), path=request.url.path
    )


@router.post("/answer/{token}")
async def post_answer(request: Request, token: str, form: Form) -> Response:
    owner, task_id, question_id = await _resolve_link(request, token)
    if await submit_late_answer(owner, task_id, question_id, form):
        return redirect_to(request, "/answer/sent?outcome=late")
    outcome = await submit_answer(owner, task_id, question_id, form)
    return redirect_to(
        request, "/answer/sent" if outcome.kind == "answered" else f"/answer/sent?outcome={outcome.kind}"
    )


async def _resolve_link(request: Request, token: str) -> tuple[Client, str, str]:
    """A client that acts as the task's owner, and the task and question that the link names."""
    backend = get_backend(request)
    try:
        parts = backend.cipher.decrypt(token).split(":")
    except TaskloomError:
        parts = []
    match parts:
        case ["answer", task_id, question_id] if task := await tasks.get_task(backend.db, task_id):
            return await Client.for_account(backend, task.owner, "link"), task_id, question_id
    raise NotFound("This link is not valid. Check that all of it was copied.")
