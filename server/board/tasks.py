"""Tasks by state, and one task with its controls."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, cast
from urllib.parse import quote

from fastapi import Query, Request, Response

from taskloom.client import Client
from taskloom.client.tasks.costs import get_task_costs
from taskloom.domain.cron import parse_timezone
from taskloom.domain.errors import Conflict, InvalidInput, NotFound
from taskloom.domain.options import list_form_inputs
from taskloom.domain.state import TERMINAL_STATUSES, TaskStatus
from taskloom.domain.task import NewTask, TaskArguments, TaskRecord
from taskloom.server.board.pages import (
    Form,
    SignedInClient,
    create_board_router,
    get_filled_fields,
    get_form_key,
    list_agent_choices,
    redirect_to,
    render_page,
)
from taskloom.server.board.questions import get_host_names
from taskloom.server.board.security import to_local_path
from taskloom.server.board.threads import get_thread_view
from taskloom.server.board.transcript import build_steps
from taskloom.server.board.uploads import UploadForm
from taskloom.server.downloads import to_download_response
from taskloom.store import spend, transcripts

CARDS_PER_COLUMN = 8
PAGE_SIZE = 50
DEFAULT_ENTRY_COUNT = 100
_INPUTS = list_form_inputs(NewTask)

router = create_board_router()


@dataclass(frozen=True)
class Column:
    name: str
    statuses: tuple[TaskStatus, ...]
    empty_text: str

    def count_tasks(self, counts: dict[str, int]) -> int:
        return sum(counts.get(status, 0) for status in self.statuses)

    async def list_cards(self, client: Client, counts: dict[str, int]) -> list[TaskRecord]:
        pages = [
            await client.tasks.list(status=status, limit=CARDS_PER_COLUMN)
            for status in self.statuses
            if counts.get(status)
        ]
        tasks = [task for page in pages for task in page.tasks]
        return sorted(tasks, key=lambda task: task.updated_at, reverse=True)[:CARDS_PER_COLUMN]


COLUMNS = (
    Column("Waiting", (TaskStatus.WAITING_INPUT,), "No task is waiting."),
    Column("Running", (TaskStatus.RUNNING,), "Nothing is running."),
    Column("Up next", (TaskStatus.PENDING, TaskStatus.SCHEDULED, TaskStatus.PAUSED), "Nothing is queued."),
    Column("Ended", tuple(each for each in TaskStatus if each in TERMINAL_STATUSES), "No task has ended yet."),
)


@router.get("/")
async def show_tasks(client: SignedInClient, status: str = "", search: str = "", after: str = "") -> Response:
    counts = await client.tasks.counts()
    filters = get_filled_fields(
        {"status": status, "search": search.strip(), "after": after}, "status", "search", "after"
    )
    task_page = (
        await client.tasks.list(
            limit=PAGE_SIZE, status=filters.get("status"), search=filters.get("search"), after=filters.get("after")
        )
        if filters
        else None
    )
    columns = [] if task_page else [(column, await column.list_cards(client, counts)) for column in COLUMNS]
    visible_tasks = task_page.tasks if task_page else [task for _, cards in columns for task in cards]
    return await render_page(
        client,
        "tasks.html",
        task_page=task_page,
        columns=columns,
        costs=await get_task_costs(client.backend.db, visible_tasks),
        counts=counts,
        statuses=[each.value for each in TaskStatus],
        status=status,
        search=search,
        inputs=_INPUTS,
        agents=await list_agent_choices(client),
    )


@router.post("/tasks")
async def create_task(request: Request, client: SignedInClient, submitted: UploadForm) -> Response:
    form = submitted.fields
    options = get_filled_fields(
        form, "agent_id", "execution_target", "permission_mode", "workspace", *(each.name for each in _INPUTS)
    )
    with suppress(InvalidInput):  # the browser chose `timezone`, so the user could not correct an unknown one
        options["timezone"] = parse_timezone(form.get("timezone", "")).key
    fields = cast(TaskArguments, options | {"files": await submitted.store_files(client)})
    task = await client.tasks.create(form.get("intent", ""), idempotency_key=get_form_key(form), **fields)
    return redirect_to(request, f"/tasks/{task.id}")


@router.get("/tasks")
async def redirect_to_overview(request: Request) -> Response:
    return redirect_to(request, "/")


@router.get("/tasks/{task_id}")
async def show_task(
    client: SignedInClient, task_id: str, last: Annotated[int, Query(ge=1, le=10**6)] = DEFAULT_ENTRY_COUNT
) -> Response:
    task = await client.tasks.get(task_id)
    history = await client.tasks.history(task.id, last=last)
    first_round = next((message.round for message in history if message.role == "assistant"), task.rounds + 1)
    backend, thread = client.backend, await get_thread_view(client, task)
    web_ui_url = backend.settings.temporal_ui_url
    cost = (await get_task_costs(backend.db, [task]))[task.id]
    # The transcript of a retry or follow-up begins with rounds that earlier tasks paid for.
    own_rounds = [message for message in history if message.time and message.time >= task.created_at]
    unpriced_models = {each.model for each in own_rounds if each.model and each.usage and each.usage.cost_usd is None}
    return await render_page(
        client,
        "task.html",
        task=task,
        thread=thread,
        history=history,
        next_round=1 + max((each.round for each in history if each.role == "assistant"), default=task.rounds),
        host_names=await get_host_names(client, [thread.late_task or task]),
        cost=cost,
        unpriced_models=sorted(unpriced_models | cost.unpriced_models),
        tree_cost_usd=(await spend.get_task_tree_usage(backend.db, task.id))[1]
        if task.parent_id and task.max_cost_usd
        else None,
        steps=build_steps(history, await transcripts.get_error_flag_start(backend.db)),
        next_entry_count=min(4 * last, 10**6) if history and first_round > 1 else None,
        temporal_url=web_ui_url
        and f"{web_ui_url}/namespaces/{quote(backend.temporal.namespace)}/workflows/{quote(task.workflow_id, safe='')}",
    )


@router.get("/tasks/{task_id}/file")
async def download_file(client: SignedInClient, task_id: str, name: str) -> Response:
    return to_download_response(name, await client.tasks.download(task_id, name))


@router.get("/tasks/{task_id}/input")
async def download_input(client: SignedInClient, task_id: str, file_id: str, name: str) -> Response:
    return to_download_response(name, await client.tasks.download_input(task_id, file_id))


@router.post("/tasks/{task_id}/follow-up")
async def follow_up_task(request: Request, client: SignedInClient, submitted: UploadForm, task_id: str) -> Response:
    form, files = submitted.fields, await submitted.store_files(client)
    task = await client.tasks.follow_up(task_id, form.get("text", ""), idempotency_key=get_form_key(form), files=files)
    return redirect_to(request, f"/tasks/{task.id}")


@router.post("/tasks/{task_id}/{verb}")
async def control_task(request: Request, client: SignedInClient, form: Form, task_id: str, verb: str) -> Response:
    location = f"/tasks/{task_id}"
    match verb:
        case "inject":
            await client.tasks.inject(task_id, form.get("text", ""), idempotency_key=get_form_key(form))
        case "pause" | "resume" | "cancel":
            await getattr(client.tasks, verb)(task_id)
        case "retry":
            location = f"/tasks/{await _get_or_create_retry(client, task_id)}"
        case "delete":
            await client.tasks.delete(task_id)
            location = "/"
        case _:
            raise NotFound("A task has no such control. Reload the page.")
    return redirect_to(request, to_local_path(location))


async def _get_or_create_retry(client: Client, task_id: str) -> str:
    """A task has one retry, so a resend or a stale page leads to the existing one."""
    try:
        return (await client.tasks.retry(task_id)).id
    except Conflict:
        if retry_id := (await client.tasks.get(task_id)).next_task_id:
            return retry_id
        raise
