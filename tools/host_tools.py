"""The file and shell tools, which run on the task's host or in its sandbox."""

import asyncio
import contextlib
import posixpath
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field

from taskloom.documents.document import Document
from taskloom.domain import host_call as calls
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.domain.host import SandboxOptions
from taskloom.domain.limits import KB, MB, check_text
from taskloom.domain.permissions import HostCapability, PermissionRequest, decide_permission
from taskloom.domain.task import TaskRecord
from taskloom.domain.text_encoding import decode_text
from taskloom.domain.tool_defaults import Arguments
from taskloom.hosts.dispatch import call_host
from taskloom.store import artifacts, hosts, taint
from taskloom.tools import masked_writes
from taskloom.tools.binary_files import convert_if_binary
from taskloom.tools.permissions import list_denied_paths
from taskloom.tools.tool import BuiltinToolContext, Tool, ToolDecorator, ToolFailure, builtin_tool

# Their results contain data from the host. An edit reveals whether `old_text` is in the file.
_TAINTING_OPERATIONS = (calls.ReadFile, calls.ListFiles, calls.SearchFiles, calls.EditFile, calls.RunCommand)
_MAX_MATCH_CHARS = 500

FilePath = Annotated[str, Field(min_length=1, max_length=4 * KB)]
Content = Annotated[str, Field(max_length=4 * MB)]


def has_host_tools(task: TaskRecord) -> bool:
    return task.execution_target == "managed_sandbox" or task.host_id is not None


def _host_tool(capability: HostCapability, *, may_ask: bool = True, read_only: bool = False) -> ToolDecorator:
    async def describe_call(context: BuiltinToolContext, arguments: Arguments) -> PermissionRequest:
        request = PermissionRequest(
            capability=capability,
            is_sandboxed=context.task.execution_target == "managed_sandbox",
            is_hidden_path=calls.is_hidden_path(arguments.get("path", ""), context.task.workspace),
        )
        if not may_ask and decide_permission(request, context.task.permission_mode).effect != "allow":
            raise InvalidInput("This tool skips hidden paths. Use read_file or list_files, which can ask for them.")
        return request

    return builtin_tool(
        read_only=read_only,
        repeatable=capability == "read",
        timeout=None,  # a command has its own timeout, and a call ends when its host stays disconnected
        uses_host=True,
        is_available=has_host_tools,
        describe_call=describe_call,
    )


@_host_tool("read", read_only=True)
async def read_file(
    context: BuiltinToolContext, path: FilePath, start_line: int | None = None, end_line: int | None = None
) -> str | Document:
    """Read text, an image, a PDF or a spreadsheet: all, or from start_line to end_line (counted from 1, inclusive)."""

    async def read_bytes() -> bytes:
        return (await _run_operation(context, calls.ReadBytes(path=path))).output

    text = (await _run_operation(context, calls.ReadFile(path=path, start_line=start_line, end_line=end_line))).text
    return await convert_if_binary(path, text, start_line, end_line, read_bytes)


@_host_tool("write")
async def write_file(
    context: BuiltinToolContext, path: FilePath, content: Content, convert_to_utf8: bool = False
) -> str:
    """Create or replace a file in the workspace, making its directories as needed."""
    return await _change_file(context, calls.WriteFile(path=path, content=content, convert_to_utf8=convert_to_utf8))


@_host_tool("write")
async def edit_file(
    context: BuiltinToolContext, path: FilePath, old_text: Content, new_text: Content, replace_all: bool = False
) -> str:
    """Replace old_text in a file. It must match exactly, and in one place only unless replace_all is set."""
    change = calls.EditFile(path=path, old_text=old_text, new_text=new_text, replace_all=replace_all)
    return await _change_file(context, change)


@_host_tool("read", read_only=True)
async def list_files(
    context: BuiltinToolContext, path: str = ".", pattern: Annotated[str | None, Field(max_length=200)] = None
) -> str:
    """List a directory in the workspace. With a pattern such as *.py, find the matches at any depth below it."""
    return (await _run_operation(context, calls.ListFiles(path=path or ".", pattern=pattern))).text


@_host_tool("read", may_ask=False, read_only=True)
async def search_files(
    context: BuiltinToolContext,
    pattern: Annotated[str, Field(min_length=1, max_length=4 * KB)],
    path: str = ".",
    glob: Annotated[str | None, Field(max_length=200)] = None,
) -> str:
    """Find the lines that match a regular expression, in files below path. glob, such as *.py, selects files."""
    text = (await _run_operation(context, calls.SearchFiles(path=path or ".", pattern=pattern, glob=glob))).text
    # Masked first, since part of a secret would not be recognised.
    return "\n".join(truncate_text(line, _MAX_MATCH_CHARS) for line in context.mask_secrets(text).split("\n"))


@_host_tool("shell")
async def run_command(
    context: BuiltinToolContext, command: str, timeout_seconds: Annotated[float, Field(gt=0, le=86_400)] = 300
) -> str | ToolFailure:
    """Run a shell command in the workspace and get its output and exit code.

    Each call is a new shell with no input, and background jobs end with it.
    """
    if "\x00" in check_text("command", command, 100 * KB):
        raise InvalidInput("A command cannot hold a NUL character.")
    result = await _run_operation(context, calls.RunCommand(command=command, timeout_seconds=timeout_seconds))
    return result.text if result.status == "done" else ToolFailure(result.text)


@_host_tool("read")
async def attach_file(context: BuiltinToolContext, path: FilePath) -> str:
    """Hand a file of up to 25 MB to the user with the result. Attaching the same path again replaces it."""
    content = (await _run_operation(context, calls.ReadBytes(path=path))).output
    name = "".join(char if char.isprintable() and char != "\\" else "_" for char in PurePosixPath(path).name)
    source_path = posixpath.normpath(posixpath.join(context.task.workspace or calls.SANDBOX_WORKSPACE, path))
    name = await artifacts.put_artifact(context.client.backend.db, context.task_id, source_path, name, content)
    return f"Attached {name} ({len(content):,} bytes)."


async def inspect_path(context: BuiltinToolContext, operation: calls.InspectPath) -> calls.PathInspection:
    """Run `operation` on the execution target of the task of `context`."""
    return calls.PathInspection.model_validate_json((await _run_operation(context, operation)).output)


async def _change_file(context: BuiltinToolContext, change: calls.WriteFile | calls.EditFile) -> str:
    note = ""
    if masked_writes.contains_mask(change):
        file_text = ""
        with contextlib.suppress(InvalidInput):  # a new file, or a problem that the change itself will report
            data = (await _run_operation(context, calls.ReadBytes(path=change.path))).output
            file_text = (await asyncio.to_thread(decode_text, data)).text
        if masked_writes.adds_mask(change, file_text):
            if await asyncio.to_thread(context.mask_secrets, file_text) != file_text:
                raise masked_writes.build_refusal(change.path)
            note = masked_writes.LITERAL_MASK_NOTE
    return (await _run_operation(context, change)).text + note


async def _run_operation(context: BuiltinToolContext, operation: calls.Operation) -> calls.CallResult:
    task, db = context.task, context.client.backend.db
    request, host_id = calls.Request(operation=operation, workspace=task.workspace), task.host_id
    request.authorized_path = context.authorized_path
    request.workspace_aliases = task.worktree.workspace_aliases if task.worktree else []
    if isinstance(operation, calls.ListFiles | calls.SearchFiles):
        tool = list_files if isinstance(operation, calls.ListFiles) else search_files
        request.denied_paths = list_denied_paths(context, tool.name)
    elif isinstance(operation, calls.WriteFile | calls.EditFile):
        request.run_id = f"{task.id}-{task.firing}"
    if task.execution_target == "managed_sandbox":
        previous_id = await hosts.find_previous_sandbox_task(db, task.id) if task.previous_task_id else None
        host_id = await hosts.assign_sandbox_host(db, task.id, previous_id)
        request.sandbox = calls.SandboxRun(
            id=f"{task.id}-{task.firing}",
            options=task.sandbox or SandboxOptions(),
            trusted=context.client.account.is_admin,
            continues=previous_id,
        )
    elif isinstance(operation, calls.FileOperation):
        # A path that is hidden as written has been authorized. One that resolves to a hidden path on the host has not.
        is_authorized = calls.is_hidden_path(operation.path, task.workspace)
        decision = decide_permission(PermissionRequest(is_hidden_path=True), task.permission_mode)
        request.hidden_allowed = is_authorized or decision.effect == "allow"
    elif isinstance(operation, calls.RunCommand):
        request.command_env = task.command_env
    request.confined = task.permission_mode == "workspaceWrite" and not request.sandbox
    if not host_id:
        raise Unavailable("No sandbox host is registered any more, so nothing was done.")
    if not request.sandbox and isinstance(operation, _TAINTING_OPERATIONS):
        await taint.mark_read(db, task.id)
    return await call_host(db, task.owner, host_id, request, task.id)


TOOLS: list[Tool] = [read_file, write_file, edit_file, list_files, search_files, run_command, attach_file]
