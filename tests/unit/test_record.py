from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from taskloom.client import TaskloomError, TaskRecord, TaskStatus, TaskStatusError

EXPECTED_TRANSITIONS = {
    "scheduled": "pending paused cancelled",
    "pending": "running scheduled paused failed cancelled",
    "running": "waiting_input paused completed failed cancelled",
    "waiting_input": "running pending paused failed cancelled",
    "paused": "pending scheduled cancelled",
}
NOON = datetime(2031, 1, 1, 12, tzinfo=UTC)


def build_record(**fields):
    return TaskRecord(intent="Summarise the open incidents of the last quarter", **fields)


def test_every_transition_is_allowed_or_rejected_by_the_table():
    for source, target in product(TaskStatus, repeat=2):
        for change_status in (lambda task, to: task.transition(to), lambda task, to: setattr(task, "status", to)):
            task = build_record(status=source)
            if target in EXPECTED_TRANSITIONS.get(source, "").split():
                change_status(task, target)
                assert (task.status, task.status_log[-1].status, task.version) == (target, target, 1)
            else:
                with pytest.raises(TaskStatusError):
                    change_status(task, target)
                assert (task.status, task.status_log) == (source, [])
        assert build_record(status=source).is_terminal() == (source not in EXPECTED_TRANSITIONS)


def test_force_needs_a_reason_and_the_log_keeps_the_last_hundred():
    task = build_record(status="completed")
    with pytest.raises(TaskStatusError):
        task.force("scheduled", " ")
    for number in range(150):
        task.force("scheduled", f"transition {number}", now=NOON)
    assert [entry.reason for entry in task.status_log] == [f"transition {number}" for number in range(50, 150)]
    assert task.updated_at == NOON


def test_runtime_counts_only_running():
    task = build_record()
    task.transition("running", now=NOON)
    task.transition("waiting_input", now=NOON + timedelta(seconds=5))
    assert task.runtime_seconds() is None
    assert task.status_info() == {"status": "waiting_input", "updated_at": "2031-01-01T12:00:05Z"}
    task.transition("running", now=NOON + timedelta(hours=1))
    assert task.runtime_seconds(NOON + timedelta(hours=1, seconds=2)) == 7
    assert task.status_info() == {"status": "running", "started_at": "2031-01-01T12:00:00Z"}


def test_derived_fields():
    assert build_record().title == "Summarise the open incidents of the last"
    assert [build_record(**timing).trigger_type for timing in ({}, {"delay_seconds": 1}, {"cron_expr": "@daily"})] == [
        *("now", "delay", "cron")
    ]
    assert (
        build_record(stream_id="a").reply_target,
        build_record(stream_id="a", reply_stream_id="b").reply_target,
    ) == ("a", "b")
    dumped = build_record(stream_id="a").model_dump(mode="json")
    assert dumped["reply_target"] == "a"
    assert TaskRecord.model_validate(dumped | {"reply_stream_id": "b"}).reply_target == "b"


def test_a_record_round_trips_and_an_older_version_is_upgraded():
    task = build_record(metadata={"ticket": [1, None]})
    task.transition("running")
    assert TaskRecord.model_validate_json(task.model_dump_json()) == task
    assert TaskRecord.model_validate({"intent": "x", "schema_version": 0}).schema_version == task.schema_version
    with pytest.raises(TaskloomError, match="newer taskloom"):
        build_record(schema_version=99)
