"""The options of the commands that create tasks, scheduled tasks and triggers.

Each parameter is named after its model's field. `tests/unit/test_options.py` checks that no field is missing.
"""

import os
from pathlib import Path
from typing import Annotated, cast

import typer
lazy import tzlocal

from taskloom.cli.check_options import CommandChecks, JudgeChecks, ToolChecks, parse_check_options
from taskloom.cli.parsing import drop_unset, parse_choice, parse_comma_list, parse_json_option
from taskloom.cli.text_input import read_text_argument
from taskloom.domain.errors import InvalidInput
lazy from taskloom.domain import cron
lazy from taskloom.domain.host import LOCAL_HOST
lazy from taskloom.domain.run_options import RunArguments
lazy from taskloom.domain.schedule import ScheduleChangeArguments
lazy from taskloom.domain.task import NewTaskArguments, RetryChanges, TaskArguments

# Typer evaluates a command's annotations. A `type` alias keeps the import of its value lazy.
# The client validates the values, so each parser casts its result.
type LimitFields = RetryChanges
type TaskFields = TaskArguments
type ScheduleFields = ScheduleChangeArguments

# Spelled out, because importing the models that define them would slow every --help.
MODES = ("default", "acceptEdits", "dontAsk", "workspaceWrite", "bypassPermissions")
TARGETS = ("connected_host", "managed_sandbox", "none")
ASK_TIMEOUT_ACTIONS = ("cancel", "continue")


def _build_option(metavar: str, help: str, *names: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help)


Intent = Annotated[str, typer.Argument(metavar="INTENT", help="What to do; - reads stdin.")]
TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id, or a unique prefix of it.")]
Title = Annotated[str | None, _build_option("TEXT", "A title, in place of the model's.")]
Priority = Annotated[int | None, _build_option("N", "Higher runs first.")]
FallbackModels = Annotated[list[str] | None, _build_option("A,B", "Models that take over when the first fails.")]
Group = Annotated[str | None, _build_option("NAME", "The name of a batch.")]
InputFiles = Annotated[list[str] | None, _build_option("PATH", "A file for the model to read. Repeatable.", "--file")]
AllowRules = Annotated[
    list[str] | None, _build_option("RULE", "Run such calls unasked, as 'run_command(pytest *)'. Repeatable.")
]
DenyRules = Annotated[list[str] | None, _build_option("RULE", "Never run such calls. Repeatable.")]
IdempotencyKey = Annotated[str | None, _build_option("KEY", "Repeating the command with this key adds nothing.")]
Isolation = Annotated[
    bool | None,
    typer.Option("--isolate/--no-isolate", help="Work in a git worktree; see `task diff` and `task apply`."),
]


def parse_limit_options(
    model: Annotated[str | None, _build_option("NAME", "A model to use in place of the agent's.")] = None,
    permission_mode: Annotated[str | None, _build_option("MODE", f"One of {', '.join(MODES)}.")] = None,
    max_rounds: Annotated[int | None, _build_option("N", "The limit on model turns.")] = None,
    max_runtime_min: Annotated[float | None, _build_option("MINUTES", "The limit on time spent running.")] = None,
    max_total_tokens: Annotated[int | None, _build_option("N", "The limit on tokens.")] = None,
    max_cost_usd: Annotated[float | None, _build_option("DOLLARS", "The limit on cost.")] = None,
    ask_timeout_min: Annotated[float | None, _build_option("MINUTES", "How long a question waits.")] = None,
    on_ask_timeout: Annotated[str | None, _build_option("ACTION", "Then: cancel or continue.")] = None,
) -> LimitFields:
    permission_mode = parse_choice("--permission-mode", permission_mode, MODES)
    on_ask_timeout = parse_choice("--on-ask-timeout", on_ask_timeout, ASK_TIMEOUT_ACTIONS)
    return cast(LimitFields, drop_unset(**locals()))


def parse_task_options(
    agent_id: Annotated[str | None, _build_option("NAME", "The agent's name or id.", "--agent")] = None,
    files: InputFiles = None,
    fallback_models: FallbackModels = None,
    title: Title = None,
    priority: Priority = None,
    execution_target: Annotated[
        str | None, _build_option("TARGET", f"One of {', '.join(TARGETS)}.", "--target")
    ] = None,
    host_id: Annotated[str | None, _build_option("NAME", "Run file and shell calls on this host.", "--host")] = None,
    workspace: Annotated[str | None, _build_option("DIRECTORY", "The directory to work in.")] = None,
    sandbox: Annotated[str | None, _build_option("JSON", "Run in a sandbox with these options: {} or @FILE.")] = None,
    allow: AllowRules = None,
    deny: DenyRules = None,
    output_schema: Annotated[str | None, _build_option("JSON", "A JSON Schema for the result, or @FILE.")] = None,
    metadata: Annotated[str | None, _build_option("JSON", "Your own data, or @FILE.")] = None,
    group: Group = None,
    notify: Annotated[str | None, _build_option("WHAT", "Messages to send: all, failures or none.")] = None,
    stream_id: Annotated[str | None, _build_option("NAME", "The stream for questions and results.", "--stream")] = None,
    reply_stream_id: Annotated[
        str | None, _build_option("NAME", "Another stream for results.", "--reply-stream")
    ] = None,
    timezone: Annotated[str | None, _build_option("ZONE", "The task's time zone; this machine's if unset.")] = None,
    task_queue: Annotated[str | None, _build_option("NAME", "The Temporal task queue of the workers to use.")] = None,
    platform: Annotated[str | None, _build_option("NAME", "Where the request came from.")] = None,
    isolation: Isolation = None,
    checks: CommandChecks = None,
    judge_checks: JudgeChecks = None,
    tool_checks: ToolChecks = None,
    command_env: Annotated[
        str | None, _build_option("JSON", "PATH and VIRTUAL_ENV for commands, in place of this shell's.")
    ] = None,
) -> TaskFields:
    fields = _parse_isolation(parse_check_options(drop_unset(**locals())))
    implied_target = None if sandbox is None else "managed_sandbox"
    fields |= drop_unset(
        execution_target=parse_choice("--target", execution_target, TARGETS) or implied_target,
        fallback_models=parse_comma_list(fallback_models),
        timezone=timezone or get_local_timezone(),
        notify=parse_choice("--notify", notify, ("all", "failures", "none")),
        workspace=_resolve_workspace(workspace, host_id),
        sandbox=parse_json_option("--sandbox", sandbox),
        output_schema=parse_json_option("--output-schema", output_schema),
        metadata=parse_json_option("--metadata", metadata),
        command_env=parse_json_option("--command-env", command_env),
    )
    return cast(TaskFields, fields)


def parse_run_options(
    name: Annotated[str | None, typer.Option(help="A name to know it by.")] = None,
    prompt: Annotated[str | None, typer.Option(help="What each task should do; - reads stdin.")] = None,
    agent_id: Annotated[str | None, typer.Option("--agent", help="The agent's name or id.")] = None,
    model_override: Annotated[str | None, typer.Option("--model", help="A model instead of the agent's.")] = None,
    fallback_models: FallbackModels = None,
    reasoning_effort: Annotated[str | None, typer.Option("--effort", help="An effort instead of the agent's.")] = None,
    execution_target: Annotated[
        str | None, typer.Option("--target", help="connected_host, managed_sandbox or none.")
    ] = None,
    host_id: Annotated[str | None, typer.Option("--host", help="Always run on this host.")] = None,
    workspace: Annotated[str | None, typer.Option(help="The directory to work in, on --host or here.")] = None,
    sandbox: Annotated[str | None, typer.Option(help="Sandbox options as JSON, or @FILE.")] = None,
    permission_mode: Annotated[str | None, typer.Option(help=f"One of {', '.join(MODES)}.")] = None,
    allow: AllowRules = None,
    deny: DenyRules = None,
    max_cost_usd: Annotated[float | None, typer.Option(help="The most that one task may cost.")] = None,
    monthly_budget_usd: Annotated[float | None, typer.Option(help="The most that a month's tasks may cost.")] = None,
    max_runtime_min: Annotated[float | None, typer.Option(help="The limit on one task's minutes of running.")] = None,
    ask_timeout_min: Annotated[float | None, typer.Option(help="How many minutes a question waits.")] = None,
    on_ask_timeout: Annotated[str | None, typer.Option(help="cancel or continue.")] = None,
    stream_id: Annotated[str | None, typer.Option("--stream", help="The stream for questions and results.")] = None,
    reply_stream_id: Annotated[str | None, typer.Option("--reply-stream", help="Another stream for results.")] = None,
    task_queue: Annotated[str | None, typer.Option(help="The Temporal task queue of its tasks.")] = None,
    isolation: Isolation = None,
    checks: CommandChecks = None,
    judge_checks: JudgeChecks = None,
    tool_checks: ToolChecks = None,
    notifications: Annotated[
        bool | None, typer.Option("--notifications/--no-notifications", help="Whether results are sent.")
    ] = None,
) -> ScheduleFields:
    """The fields of the given options that scheduled tasks and triggers share."""
    raw_values = dict(locals())
    parsed_values = {
        "execution_target": parse_choice("--target", execution_target, TARGETS),
        "allow": parse_rule_options(allow),
        "deny": parse_rule_options(deny),
        "fallback_models": parse_comma_list(fallback_models),
        "prompt": prompt and read_text_argument(prompt),
        "sandbox": parse_json_option("--sandbox", sandbox),
        "permission_mode": parse_choice("--permission-mode", permission_mode, MODES),
        "on_ask_timeout": parse_choice("--on-ask-timeout", on_ask_timeout, ASK_TIMEOUT_ACTIONS),
    }
    return cast(ScheduleFields, _parse_isolation(parse_check_options(drop_unset(**raw_values | parsed_values))))


def _resolve_workspace(workspace: str | None, host_id: str | None) -> str | None:
    """`workspace` as an absolute path. A path on the named host `host_id` cannot be resolved on this machine."""
    return workspace if host_id or not workspace else str(Path(workspace).expanduser().absolute())


def pin_workspace_host[F: RunArguments](fields: F, stored_host_id: str | None = None) -> F:
    """`fields` with their workspace on this machine, unless they or `stored_host_id` name a host."""
    workspace = cast(str | None, fields.get("workspace"))
    if not workspace or fields.get("host_id", stored_host_id):
        return fields
    return cast(F, {**fields, "host_id": LOCAL_HOST, "workspace": _resolve_workspace(workspace, None)})


def _parse_isolation(fields: dict[str, object]) -> dict[str, object]:
    return fields | {"isolation": "worktree" if fields["isolation"] else None} if "isolation" in fields else fields


def parse_rule_options(rules: list[str] | None) -> list[str] | None:
    """`rules` of a repeated option, where `''` alone removes every rule in an update."""
    return [] if rules == [""] else rules


def get_local_timezone() -> str | None:
    """The IANA name of this machine's time zone, or None if it has none."""
    # tzlocal ignores a TZ value that is missing from its own table, and would name the system's zone instead.
    name = os.environ.get("TZ", "").removeprefix(":")
    try:
        return cron.parse_timezone(name if name and not os.path.isabs(name) else tzlocal.get_localzone_name() or "").key
    except InvalidInput, LookupError, ValueError, OSError:
        return None


def target_current_directory(fields: NewTaskArguments, directory: str) -> NewTaskArguments:
    """Default the workspace to `directory` on this machine, unless `fields` name another execution target."""
    if fields.get("execution_target", "connected_host") != "connected_host" or "host_id" in fields:
        return fields
    return default_to_local_host({"workspace": directory, **fields})


def default_to_local_host(fields: NewTaskArguments) -> NewTaskArguments:
    """A workspace with no host is on this machine."""
    return {"host_id": LOCAL_HOST, **fields} if "workspace" in fields else fields
