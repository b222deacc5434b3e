"""Task options: their inheritance, and that the typed keywords and the CLI cover the models' fields."""

import inspect
from datetime import UTC, datetime
from typing import get_args

import pytest
from pydantic import BaseModel, ConfigDict, ValidationError
from support.typed_dicts import assert_keys_match_model

from taskloom.cli import schedule as schedule_commands
from taskloom.cli import task as task_commands
from taskloom.cli import task_options
from taskloom.domain.errors import Conflict
from taskloom.domain.host import ExecutionTarget, PermissionMode, SandboxOptions
from taskloom.domain.options import AskTimeoutAction, get_options, list_form_inputs
from taskloom.domain.schedule import ScheduleArguments, ScheduleChangeArguments, ScheduleChanges, ScheduleDefinition
from taskloom.domain.task import NewTask, NewTaskArguments, RetryArguments, RetryOptions, TaskArguments, TaskRecord
from taskloom.settings import Settings

PARENT = TaskRecord(
    intent="Parent",
    agent_id="reviewer",
    model="parent-model",
    max_rounds=7,
    max_cost_usd=2,
    max_total_tokens=900,
    permission_mode="acceptEdits",
    task_queue="parent-queue",
    priority=9,
    group="batch",
    metadata={"ticket": 1},
)


@pytest.mark.parametrize(
    ("arguments", "model", "positional"),
    [
        (TaskArguments, NewTask, {"intent"}),
        (NewTaskArguments, NewTask, set()),
        (RetryArguments, RetryOptions, set()),
        (ScheduleArguments, ScheduleDefinition, set()),
        (ScheduleChangeArguments, ScheduleChanges, set()),
    ],
)
def test_typed_keywords_match_the_model(arguments, model, positional):
    assert_keys_match_model(arguments, model, exclude=positional)


@pytest.mark.parametrize(
    ("command", "model"),
    [
        (task_commands.create, NewTask),
        (task_commands.retry, RetryOptions),
        (schedule_commands.create, ScheduleDefinition),
        (schedule_commands.update, ScheduleChanges),
    ],
)
def test_the_command_has_a_parameter_for_each_field(command, model):
    parameters = {"cron_expr" if name == "cron" else name for name in inspect.signature(command).parameters}
    assert model.model_fields.keys() - parameters == set()


def test_cli_choices_match_the_models():
    assert (get_args(PermissionMode), get_args(ExecutionTarget)) == (task_options.MODES, task_options.TARGETS)
    assert get_args(AskTimeoutAction) == task_options.ASK_TIMEOUT_ACTIONS


@pytest.mark.parametrize("name", NewTask.model_fields)
def test_each_task_field_has_a_description_and_valid_metadata(name):
    option = get_options(NewTask)[name]
    assert NewTask.model_fields[name].description
    assert option.schedule_field in (None, *ScheduleDefinition.model_fields)
    assert option.default_setting in (None, *Settings.model_fields)


def test_a_subtask_inherits_only_inherited_fields():
    subtask = PARENT.build_subtask_request(NewTask(intent="Child"))
    assert (subtask.intent, subtask.model, subtask.max_rounds) == ("Child", "parent-model", 7)
    assert (subtask.title, subtask.priority, subtask.group, subtask.metadata) == (None, 0, None, {})


def test_a_task_cannot_set_what_only_a_person_sets():
    request = NewTask(
        intent="Child",
        max_rounds=3,
        model=None,
        agent_id="admin",
        max_cost_usd=100,
        max_total_tokens=None,
        sandbox=SandboxOptions(network=True),
        task_queue="other-queue",
        permission_mode="bypassPermissions",
    )
    subtask = PARENT.build_subtask_request(request)
    assert (subtask.max_rounds, subtask.model) == (3, None)
    for name in ("agent_id", "max_cost_usd", "max_total_tokens", "sandbox", "task_queue", "permission_mode"):
        assert getattr(subtask, name) == getattr(PARENT, name), name


def test_a_run_gets_the_fields_of_its_scheduled_task():
    definition = ScheduleDefinition(
        name="Digest",
        prompt="Summarise",
        rrule="FREQ=DAILY",
        agent_id="reviewer",
        model_override="run-model",
        max_cost_usd=5,
        monthly_budget_usd=3,
        stream_id="ops",
    )
    assert definition.build_task_request() == NewTask(
        intent="Summarise",
        title="Digest",
        agent_id="reviewer",
        model="run-model",
        max_cost_usd=3,
        stream_id="ops",
        timezone="UTC",
        ask_timeout_min=720,
        max_runtime_min=60,
        execution_target="connected_host",
        notify="results",
    )


def test_form_inputs_come_from_labelled_fields():
    inputs = {form_input.name: form_input for form_input in list_form_inputs(ScheduleDefinition)}
    assert (inputs["model_override"].is_number, inputs["max_cost_usd"].is_number) == (False, True)
    assert inputs["max_cost_usd"].label == "Dollars a run"
    assert "prompt" not in inputs


class Incident(BaseModel):
    model_config = ConfigDict(strict=True)

    started_at: datetime


def test_parse_output_validates_the_stored_json():
    task = TaskRecord(intent="Report", status="completed", output=[{"started_at": "2030-01-02T00:00:00Z"}])
    assert task.parse_output(list[Incident]) == [Incident(started_at=datetime(2030, 1, 2, tzinfo=UTC))]
    with pytest.raises(ValidationError):
        task.parse_output(Incident)


def test_parse_output_names_the_status_of_a_task_without_output():
    with pytest.raises(Conflict, match="is failed and has no output"):
        TaskRecord(intent="Report", status="failed").parse_output(Incident)
