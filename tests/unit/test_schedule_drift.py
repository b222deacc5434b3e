"""Comparing a scheduled task's row with Temporal's listing of its Schedule."""

from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.schedule.v1 import ScheduleListInfo

from taskloom.scheduling.temporal_sync import _format_note, _has_drifted
from taskloom.store.schedules import SyncState

NOW = datetime(2030, 1, 1, 9, 0, 2, tzinfo=UTC)
OCCURRENCES = [datetime(2030, 1, 1, 9, tzinfo=UTC) + timedelta(days=days) for days in range(3)]


@pytest.mark.parametrize(
    ("listed_times", "expected"),
    [
        pytest.param(OCCURRENCES[1:], False, id="current"),
        pytest.param(OCCURRENCES, False, id="listed_before_the_last_occurrence"),
        pytest.param(OCCURRENCES[::2], True, id="next_occurrence_missing"),
        pytest.param([NOW + timedelta(hours=1), *OCCURRENCES[1:]], True, id="extra_occurrence"),
        pytest.param(OCCURRENCES[:1], True, id="only_past_times"),
        pytest.param([], True, id="no_times"),
    ],
)
def test_drift_is_judged_by_the_first_listed_time_after_now(listed_times, expected):
    row = SyncState("id", "active", 1, None, next_due=OCCURRENCES[1], is_stale=False, should_exist=True)
    info = ScheduleListInfo(notes=_format_note(row), future_action_times=listed_times)
    assert _has_drifted(row, info, NOW) is expected
