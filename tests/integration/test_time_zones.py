"""Which time zone a task, a scheduled task or a preview gets when it names none."""

import pytest
from support.common import DONE, call, ok, script
from support.schedules import SCHEDULE_FIELDS, RestSchedule, shift_schedule_back

TOKYO = {"timezone": "Asia/Tokyo"}


async def test_rest_python_and_chat_default_to_the_account_s_zone(stack, user):
    async with await stack.connect(user.account["name"]) as connected_earlier:
        assert (
            ok(user.patch(f"/accounts/{user.account['id']}", json={"timezone": "asia/tokyo"}))["timezone"]
            == "Asia/Tokyo"
        )
        from_python = [
            await connected_earlier.tasks.create("Rest", level="instant"),
            await connected_earlier.schedules.create(**SCHEDULE_FIELDS),
            await connected_earlier.accounts.whoami(),
        ]
    assert [each.timezone for each in from_python] == ["Asia/Tokyo"] * 3
    from_chat = ok(user.post("/streams/default/messages", json={"text": "/task create hello"}))["task_id"]
    assert user.task(from_chat)["timezone"] == "Asia/Tokyo"
    assert user.task(user.create("Rest", level="instant", cron_expr="0 9 1 6 *"))["scheduled_at"].endswith("T00:00:00Z")
    preview = ok(user.post("/scheduled-tasks/preview", json={"rrule": "FREQ=DAILY;BYHOUR=9"}))
    assert preview["times"][0].endswith("T09:00:00+09:00")


def test_a_named_zone_wins_and_existing_scheduled_tasks_keep_theirs(user):
    earlier = RestSchedule(user)
    assert ok(user.put("/scheduled-tasks/default-timezone", json=TOKYO)) == TOKYO
    assert ok(earlier.patch(rrule="FREQ=MONTHLY"))["timezone"] == "UTC"
    assert RestSchedule(user, timezone="UTC").made["timezone"] == "UTC"
    pasted = "DTSTART;TZID=Europe/Oslo:20400101T090000\nRRULE:FREQ=YEARLY"
    assert RestSchedule(user, rrule=pasted).made["timezone"] == "Europe/Oslo"


@pytest.mark.parametrize("timezone", ["UTC", "Pacific/Auckland"])
def test_a_task_passes_its_zone_to_what_it_schedules(user, timezone):
    ok(user.put("/scheduled-tasks/default-timezone", json=TOKYO))
    create_schedule = call("sys_scheduled_task_create", name="more", prompt="hello", rrule="FREQ=YEARLY")
    create_subtask = call("subagent_create", intent="Rest", level="instant", cron_expr="0 9 1 6 *")
    user.reach(user.create(script(create_schedule, create_subtask, DONE), timezone=timezone), "completed")
    created = ok(user.get("/scheduled-tasks"))["scheduled_tasks"] + ok(user.get("/tasks"))["tasks"]
    assert [each["timezone"] for each in created] == [timezone] * 3


def test_only_its_holder_or_an_admin_sets_an_account_s_zone(stack, api, user):
    path = f"/accounts/{user.account['name']}"
    assert stack.account().patch(path, json=TOKYO).status_code == 403
    assert user.patch(path, json={"timezone": "Mars/Olympus"}).status_code == 400
    assert user.patch(path, json={"role": "admin"}).status_code == 422
    assert ok(user.get("/me"))["timezone"] == "UTC"
    ok(api.patch(path, json=TOKYO))
    assert ok(user.get("/me"))["timezone"] == "Asia/Tokyo"
    assert stack.cli("account", "update", user.account["name"], "--timezone", "Europe/Oslo").returncode == 0
    assert ok(user.get("/me"))["timezone"] == "Europe/Oslo"


def test_the_preview_of_an_edit_counts_from_the_stored_anchor(user, sql):
    rule = {"rrule": "FREQ=DAILY;INTERVAL=2;COUNT=3"}
    scheduled = RestSchedule(user, **rule)
    ok(scheduled.patch(state="paused"))
    shift_schedule_back(sql, scheduled, 24)
    ok(scheduled.patch(state="active"))
    preview = ok(user.post("/scheduled-tasks/preview", json=rule | {"scheduled_task_id": scheduled.id}))
    assert len(preview["times"]) == 2 and preview == ok(user.get(f"{scheduled.path}/upcoming"))
