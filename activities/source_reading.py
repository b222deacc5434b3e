"""Reading the source of a scheduled task's change detection: a command's output, or a URL's text."""

import hashlib
from datetime import timedelta

import aiohttp

from taskloom import network
from taskloom.connections.context import RequestContext
from taskloom.documents import detection
from taskloom.documents.conversion import convert_file
from taskloom.domain import host_call as calls
from taskloom.domain.awake import awake_timeout
from taskloom.domain.change_detection import MAX_SOURCE_BYTES, ChangeDetection
from taskloom.domain.errors import InvalidInput, TaskloomError, TooLarge, Unavailable
from taskloom.domain.host import SandboxOptions
from taskloom.domain.limits import MB
from taskloom.domain.task import TaskRecord
from taskloom.hosts.dispatch import call_host
from taskloom.store import source_texts
from taskloom.store.database import DatabaseUnavailableError
from taskloom.tools.page_text import Page, convert_to_text

READ_TIMEOUT = timedelta(minutes=5)  # includes waiting for a host, and setting up a sandbox
_COMMAND_TIMEOUT_SECONDS = 120
_FETCH_TIMEOUT = aiohttp.ClientTimeout(total=30)
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; taskloom)"}
_SUCCESS_SUFFIX = "[exit code 0]"  # a host appends it to a command's output


class SourceReadError(TaskloomError):
    """The source could not be read. The message may quote a command's output."""


async def read_source(owner: RequestContext, source: ChangeDetection, task: TaskRecord) -> str:
    """The text of `source`. A command runs on the execution target of `task`, which is not stored yet."""
    try:
        async with awake_timeout(READ_TIMEOUT.total_seconds()):
            return await (_fetch_text(source.url) if source.url else _run_command(owner, source.command or "", task))
    except DatabaseUnavailableError:
        raise
    except TimeoutError:
        raise SourceReadError("It timed out.") from None
    except TaskloomError as error:
        raise SourceReadError(error.message, reason=error.reason) from None


async def _run_command(owner: RequestContext, command: str, task: TaskRecord) -> str:
    operation = calls.RunCommand(command=command, timeout_seconds=_COMMAND_TIMEOUT_SECONDS)
    workspace = task.worktree.requested_workspace if task.worktree else task.workspace  # a worktree is made later
    request, host_id = calls.Request(operation=operation, workspace=workspace), task.host_id
    if task.execution_target == "managed_sandbox":
        # No task has this sandbox's id, so its host removes it after the call.
        sandbox_id = f"{hashlib.sha256(task.id.encode()).hexdigest()[:32]}-0"
        options = task.sandbox or SandboxOptions()
        request.sandbox = calls.SandboxRun(id=sandbox_id, options=options, trusted=owner.account.is_admin)
        host_id = await source_texts.find_sandbox_host(owner.backend.db)
    else:  # a confined run may have edited the script that the command calls
        request.confined = task.permission_mode == "workspaceWrite"
    if not host_id:
        raise Unavailable("Every sandbox host is offline. Reconnect one.", reason="managed_sandbox_unavailable")
    result = await call_host(owner.backend.db, task.owner, host_id, request)
    if result.status != "done":
        raise InvalidInput(f"Its command did not exit with code 0:\n{result.text}")
    _check_size(len(result.output))
    return result.text.removesuffix(_SUCCESS_SUFFIX)


async def _fetch_text(url: str) -> str:
    try:
        async with (
            network.create_http_session(headers=_HEADERS, timeout=_FETCH_TIMEOUT) as session,
            session.get(url) as response,
        ):
            if not 200 <= response.status < 300:
                raise Unavailable(f"The server answered {response.status} {response.reason}.")
            body = bytearray()
            async for chunk in response.content.iter_chunked(MB):
                body += chunk
                _check_size(len(body))
    except (aiohttp.ClientError, ValueError) as error:
        # The text of some errors holds the URL, which may hold a key.
        cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise Unavailable(f"Could not fetch from {network.parse_host(url)} ({cause}).") from None
    content, name = bytes(body), response.url.name
    if not (detection.is_pdf(name, content) or detection.is_binary(content)):
        return await convert_to_text(Page(str(response.url), response.content_type, response.charset, content))
    document = await convert_file(name, content)
    if document.text.strip() and not (document.images or document.warnings):  # the text shows every change
        return document.text
    digest = hashlib.sha256(content).hexdigest()
    return f"A binary file ({response.content_type}) of {len(content):,} bytes, with SHA-256 {digest}."


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_SOURCE_BYTES:
        raise TooLarge(f"It is over the limit of {MAX_SOURCE_BYTES // MB} MB. Monitor a part of it, or its checksum.")
