"""Scheduled tasks: the list, one with its runs, and the form with its preview."""

import hashlib
from collections import defaultdict
from typing import Any, cast

from fastapi import Request, Response

from taskloom.client import Client
from taskloom.domain.errors import InvalidInput
from taskloom.domain.options import list_form_inputs
from taskloom.domain.schedule import Run, ScheduleArguments, ScheduleChangeArguments, ScheduleDefinition
from taskloom.server.board.pages import (
    Form,
    SignedInClient,
    create_board_router,
    get_filled_fields,
    get_form_key,
    list_agent_choices,
    normalize_field,
    redirect_to,
    render_page,
    render_template,
)
from taskloom.server.board.security import to_local_path

RUN_STRIP_LENGTH = 14
RUN_PAGE_SIZE = 30
OCCURRENCE_COUNT = 5
EXAMPLE_RULES = {
    "Every hour": "FREQ=HOURLY",
    "Every morning": "FREQ=DAILY;BYHOUR=8",
    "Weekdays": "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9",
    "Mondays": "FREQ=WEEKLY;BYDAY=MO;BYHOUR=9",
    "Last Friday of the month": "FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=16",
}
REQUIRED_FIELDS = ("name", "prompt", "rrule", "timezone", "agent_id", "execution_target")
_INPUTS = list_form_inputs(ScheduleDefinition)
OPTIONAL_FIELDS = ("dtstart", "permission_mode", *(each.name for each in _INPUTS))
TIMING_FIELDS = ("rrule", "timezone", "dtstart")

router = create_board_router()


@router.get("/schedules")
async def show_schedules(client: SignedInClient) -> Response:
    runs: defaultdict[str, list[Run]] = defaultdict(list)
    for run in await client.schedules.recent_runs(RUN_STRIP_LENGTH):
        runs[run.scheduled_task_id].append(run)
    return await render_page(
        client, "schedules.html", schedules=await client.schedules.list(), runs=runs, strip_length=RUN_STRIP_LENGTH
    )


@router.get("/schedules/new")
async def show_create_form(client: SignedInClient) -> Response:
    return await _render_form(client, {"rrule": EXAMPLE_RULES["Every morning"], "timezone": client.account.timezone})


@router.get("/schedules/preview")
async def show_preview(request: Request, client: SignedInClient, schedule_id: str = "") -> Response:
    fields = {name: normalize_field(value) for name, value in request.query_params.items()}
    return render_template("preview.html", **await _build_preview(client, schedule_id, fields))


@router.post("/schedules")
async def create_schedule(request: Request, client: SignedInClient, form: Form) -> Response:
    fields = dict.fromkeys(REQUIRED_FIELDS, "") | get_filled_fields(form, *REQUIRED_FIELDS, *OPTIONAL_FIELDS)
    schedule = await client.schedules.create(idempotency_key=get_form_key(form), **cast(ScheduleArguments, fields))
    return redirect_to(request, f"/schedules/{schedule.id}")


@router.get("/schedules/{schedule_id}")
async def show_schedule(client: SignedInClient, schedule_id: str, after: str = "") -> Response:
    schedule = await client.schedules.get(schedule_id)
    stats = await client.schedules.run_stats(schedule.id)
    return await render_page(
        client,
        "schedule.html",
        schedule=schedule,
        stats=stats,
        max_daily_count=max(day.succeeded + day.failed + day.skipped + day.in_progress for day in stats.days),
        run_page=await client.schedules.runs(schedule.id, limit=RUN_PAGE_SIZE, after=after or None),
        upcoming=(await client.schedules.upcoming(schedule.id, OCCURRENCE_COUNT)).times if schedule.next_run_at else [],
        strip_length=RUN_STRIP_LENGTH,
    )


@router.get("/schedules/{schedule_id}/edit")
async def show_edit_form(client: SignedInClient, schedule_id: str) -> Response:
    return await _render_form(client, (await client.schedules.get(schedule_id)).model_dump(exclude_none=True))


@router.post("/schedules/{schedule_id}")
async def update_schedule(request: Request, client: SignedInClient, form: Form, schedule_id: str) -> Response:
    changes = _select_changes(form, (*REQUIRED_FIELDS, *OPTIONAL_FIELDS))
    schedule = await client.schedules.update(schedule_id, **cast(ScheduleChangeArguments, changes))
    return redirect_to(request, f"/schedules/{schedule.id}")


@router.post("/schedules/{schedule_id}/state")
async def set_state(request: Request, client: SignedInClient, form: Form, schedule_id: str) -> Response:
    changes = cast(ScheduleChangeArguments, {"state": form.get("state", "")})  # `update` validates it
    await client.schedules.update(schedule_id, **changes)
    return redirect_to(request, to_local_path(form.get("back")))


@router.post("/schedules/{schedule_id}/run")
async def run_schedule(request: Request, client: SignedInClient, form: Form, schedule_id: str) -> Response:
    triggered = await client.schedules.run(schedule_id, idempotency_key=get_form_key(form))
    return redirect_to(request, f"/schedules/{triggered.id}")


@router.post("/schedules/{schedule_id}/clone")
async def clone_schedule(request: Request, client: SignedInClient, form: Form, schedule_id: str) -> Response:
    clone = await client.schedules.clone(schedule_id, idempotency_key=get_form_key(form))
    return redirect_to(request, f"/schedules/{clone.id}")


@router.post("/schedules/{schedule_id}/delete")
async def delete_schedule(request: Request, client: SignedInClient, schedule_id: str) -> Response:
    await client.schedules.delete(schedule_id)
    return redirect_to(request, "/schedules")


async def _render_form(client: Client, initial_values: dict[str, Any]) -> Response:
    values = (
        dict.fromkeys(("id", *REQUIRED_FIELDS, *OPTIONAL_FIELDS), "") | {"permission_mode": "default"} | initial_values
    )
    initial = {
        f"initial_{name}": _digest_field(str(values[name]))
        for name in (*REQUIRED_FIELDS, *OPTIONAL_FIELDS)
        if values["id"]
    }
    agents = await list_agent_choices(client)
    if values["agent_id"] and values["agent_id"] not in dict(agents):
        agents.append((values["agent_id"], "A removed agent"))  # otherwise saving would silently select another
    return await render_page(
        client,
        "schedule_form.html",
        values=values,
        examples=EXAMPLE_RULES,
        agents=agents,
        inputs=_INPUTS,
        initial=initial,
        **await _build_preview(client, values["id"], values | initial),
    )


def _digest_field(value: str) -> str:
    return hashlib.sha256(normalize_field(value).encode()).hexdigest()[:16]


def _select_changes(form: dict[str, str], names: tuple[str, ...]) -> dict[str, str | None]:
    """The fields that differ from what the form first showed, so that an edit made elsewhere meanwhile is kept.

    `initial_NAME` holds a digest of the value shown. A blank optional field becomes None, which clears it.
    """
    values = {name: form.get(name, "") for name in names}
    return {
        name: None if name in OPTIONAL_FIELDS and not value else value
        for name, value in values.items()
        if _digest_field(value) != form.get(f"initial_{name}")
    }


async def _build_preview(client: Client, schedule_id: str, form: dict[str, str]) -> dict[str, object]:
    """The occurrences as they would be after `form` is saved. `schedule_id` is blank for a new schedule."""
    stored = (await client.schedules.get(schedule_id)).model_dump(include=set(TIMING_FIELDS)) if schedule_id else {}
    timing = stored.copy()
    timing |= _select_changes(form, TIMING_FIELDS)
    try:
        preview = await client.schedules.preview(
            **timing, count=OCCURRENCE_COUNT, scheduled_task_id=schedule_id or None
        )
    except InvalidInput as error:
        return {"preview": None, "error_message": error.message}
    return {"preview": preview}
