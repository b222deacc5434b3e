"""What a run does in its workspace besides tool calls: opening and committing a worktree, and reading AGENTS.md."""

import dataclasses
from collections.abc import Callable

from taskloom.agent.approvals import authorize_call
from taskloom.agent.session import Session
from taskloom.domain.base import sanitize_text
from taskloom.domain.errors import Forbidden, InvalidInput, TaskloomError, Unavailable
from taskloom.domain.host_call import AGENTS_FILE, CheckWorkspace, Request
from taskloom.domain.journal import ToolCall, WorkspaceEntry
from taskloom.domain.limits import KB
from taskloom.domain.wait import WaitCondition
from taskloom.hosts import worktree_calls
from taskloom.hosts.dispatch import call_host
from taskloom.store import journal
from taskloom.store.database import DatabaseUnavailableError
from taskloom.tools.host_tools import read_file

MAX_AGENTS_FILE_CHARS = 32 * KB
_OFFLINE_TIMEOUT_SECONDS = 5  # the task may not need its host


async def prepare_workspace(session: Session, mask_secrets: Callable[[str], str]) -> None:
    """Once a run, open its worktree. Before a thread's first turn, read AGENTS.md, which then never changes.

    Raises InvalidInput, which fails the task, if the worktree cannot be opened.
    """
    task = session.task
    has_clone = bool(task.sandbox and task.sandbox.git_url)
    is_first_turn = session.turn is None and session.workspace_entry is None
    must_read = is_first_turn and (has_clone or await _has_agents_file(session))
    must_open = task.worktree and not (session.workspace_entry and session.workspace_entry.task_id == task.id)
    if must_open:
        try:
            await worktree_calls.open_worktree(session.backend.db, task)
        except DatabaseUnavailableError:
            raise
        except Unavailable as error:
            raise InvalidInput(f"The task's worktree could not be opened. {error.message}") from None
    if must_open or must_read:
        entry = WorkspaceEntry(task_id=task.id)
        if must_read:
            await _read_agents_file(session, entry, mask_secrets)
        await session.append(entry)


async def commit_worktree(session: Session) -> None:
    """Commit the run's work. A failure loses no file and is retried later, so it only adds a warning."""
    db, task = session.backend.db, session.task
    try:
        await worktree_calls.commit_run(db, task)
    except DatabaseUnavailableError:
        raise
    except TaskloomError as error:
        await journal.add_warnings(
            db, task.id, [f"The worktree was not committed when the task ended. {error.message}"]
        )


async def _has_agents_file(session: Session) -> bool:
    """The answer from the task's creation, which the host renews for a task that starts later."""
    task = session.task
    starts_later = bool(task.cron_expr or task.delay_seconds)
    if not (starts_later and task.host_id) or task.has_agents_file is None or task.worktree:
        return bool(task.has_agents_file)
    request = Request(operation=CheckWorkspace(), workspace=task.workspace)
    try:
        result = await call_host(
            session.backend.db, task.owner, task.host_id, request, offline_timeout=_OFFLINE_TIMEOUT_SECONDS
        )
    except DatabaseUnavailableError:
        raise
    except TaskloomError:
        return task.has_agents_file
    return result.text == AGENTS_FILE


async def _read_agents_file(session: Session, entry: WorkspaceEntry, mask_secrets: Callable[[str], str]) -> None:
    """Set the `agents_file` of `entry` as `read_file` would read it, or set a warning."""
    call = ToolCall(id=AGENTS_FILE, name=read_file.name, arguments={"path": AGENTS_FILE})
    context = dataclasses.replace(session.context)  # authorizing a call changes its context
    try:
        arguments = await authorize_call(read_file, call, context)
        text = None if isinstance(arguments, WaitCondition) else await read_file.run(context, arguments)
    except Forbidden:  # by a `deny` rule
        return
    except DatabaseUnavailableError:
        raise
    except TaskloomError as error:
        if not session.task.sandbox:  # a clone need not have one
            entry.warnings = [f"The model could not see {AGENTS_FILE}: {mask_secrets(error.message)}"]
        return
    if isinstance(text, str):
        entry.agents_file = sanitize_text(mask_secrets(text)).strip()
        if len(entry.agents_file) > MAX_AGENTS_FILE_CHARS:
            entry.agents_file = f"{entry.agents_file[:MAX_AGENTS_FILE_CHARS]}\n[Use read_file for the rest.]"
            entry.warnings = [
                f"The model was given only the first {MAX_AGENTS_FILE_CHARS:,} characters of {AGENTS_FILE}."
            ]
