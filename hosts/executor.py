"""Executing one host call, on this machine or in one of its sandboxes."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from taskloom.domain import host_call as calls
from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.domain.worktree import PlanWorktree, WorktreeOperation
from taskloom.hosts import search, shell, worktrees
from taskloom.hosts.change_tracking import ChangeTracker
from taskloom.hosts.confinement import BubblewrapFinder, Confinement, find_system_bubblewrap
from taskloom.hosts.file_versions import FileVersions
from taskloom.hosts.files import Workspace
from taskloom.hosts.inspection import inspect_path
from taskloom.hosts.sandbox import Sandboxes

type _Output = str | bytes | shell.CommandResult


class HostExecutor:
    def __init__(
        self,
        home: Path,
        protected: Sequence[Path] = (),
        sandboxes: Sandboxes | None = None,
        find_bubblewrap: BubblewrapFinder = find_system_bubblewrap,
        find_ripgrep: Callable[[str], Awaitable[Path]] | None = None,
    ) -> None:
        self.home = home
        self.protected_directories = [directory.resolve() for directory in protected]
        self.sandboxes = sandboxes
        self.confinement = Confinement(home, self.protected_directories, find_bubblewrap)
        self._find_ripgrep = find_ripgrep

    async def execute(self, request: calls.Request) -> calls.CallResult:
        """Raises a TaskloomError, whose message is for the model, if `request` is refused or fails."""
        versions, changes = FileVersions(request.file_versions), ChangeTracker(request.run_id)
        try:
            if self.sandboxes and request.sandbox:
                output = await self._execute_in_sandbox(self.sandboxes, request.sandbox, request, changes)
            elif self.sandboxes or request.sandbox:
                raise Forbidden("A sandbox host runs sandboxed calls only, and no other host runs them.")
            else:
                output = await self._execute_on_host(request, versions, changes)
        except OSError as error:
            subject = request.operation.path if isinstance(request.operation, calls.FileOperation) else "The command"
            raise InvalidInput(f"{subject}: {error.strerror or error}.") from None
        has_failed = isinstance(output, shell.CommandResult) and not output.succeeded
        data = output if isinstance(output, bytes) else str(output).encode(errors="replace")
        return calls.CallResult(data, "command_failed" if has_failed else "done", versions.updated, changes.increments)

    async def _execute_on_host(self, request: calls.Request, versions: FileVersions, changes: ChangeTracker) -> _Output:
        root, operation = Path(request.workspace or self.home), request.operation
        if isinstance(operation, WorktreeOperation) and not isinstance(operation, PlanWorktree):
            return (await asyncio.to_thread(worktrees.execute_worktree_operation, operation)).model_dump_json()
        if not (root.is_absolute() and root.is_dir()):
            raise InvalidInput(f"The workspace {root} is not a directory on this host. Create it, or name another.")
        if isinstance(operation, PlanWorktree):
            plan = await asyncio.to_thread(worktrees.plan_worktree, root, operation.id, self.protected_directories)
            return plan.model_dump_json()
        if isinstance(operation, calls.RunCommand):
            arguments, env = shell.build_shell_arguments(operation.command), shell.build_command_environment()
            run_process = self.confinement.run_process if request.confined else shell.run_process
            env.update(request.command_env.items())
            async with versions.track_command(operation.command):
                return await run_process(arguments, cwd=root, env=env, timeout_seconds=operation.timeout_seconds)
        workspace = Workspace(root, request.hidden_allowed, self.protected_directories, versions=versions)
        if request.confined and isinstance(operation, calls.FileOperation):
            async with self.confinement.lock_for_file_operation(root):
                return await self._execute_in_workspace(workspace, request, changes)
        if request.confined:
            await self.confinement.check_workspace(root)
        return await self._execute_in_workspace(workspace, request, changes)

    async def _execute_in_workspace(
        self, workspace: Workspace, request: calls.Request, changes: ChangeTracker
    ) -> str | bytes:
        workspace = replace(
            workspace,
            authorized_path=request.authorized_path,
            denied_paths=request.denied_paths,
            aliases=request.workspace_aliases,
            changes=changes,
        )
        if not isinstance(operation := request.operation, calls.SearchFiles):
            return await asyncio.to_thread(_execute_file_operation, workspace, operation)
        # A confined command could put its own `rg` in an activated virtual environment in its workspace.
        search_path = shell.build_search_path(workspace.real_root if request.confined else None)
        ripgrep = await self._find_ripgrep(search_path) if self._find_ripgrep else Path("rg")
        return await asyncio.to_thread(search.search_files, ripgrep, workspace, operation)

    async def _execute_in_sandbox(
        self, sandboxes: Sandboxes, run: calls.SandboxRun, request: calls.Request, changes: ChangeTracker
    ) -> _Output:
        operation = request.operation
        async with sandboxes.acquire(run) as directory:
            if isinstance(operation, calls.RunCommand):
                bubblewrap = sandboxes.bubblewrap
                return await bubblewrap.run(directory, operation.command, run.options, operation.timeout_seconds)
            workspace = Workspace(directory / "workspace", hidden_allowed=True, mount_point=calls.SANDBOX_WORKSPACE)
            thread_result = asyncio.ensure_future(self._execute_in_workspace(workspace, request, changes))
            try:
                return await asyncio.shield(thread_result)
            finally:
                # A thread cannot be cancelled, so the sandbox stays locked until it ends.
                await asyncio.wait([thread_result])


def _execute_file_operation(workspace: Workspace, operation: calls.Operation) -> str | bytes:
    match operation:
        case calls.InspectPath():
            return inspect_path(workspace, operation).model_dump_json()
        case calls.ReadFile():
            return workspace.read_text(operation.path, operation.start_line, operation.end_line)
        case calls.ReadBytes():
            return workspace.read_bytes(operation.path)
        case calls.WriteFile():
            return workspace.write_file(operation.path, operation.content, operation.convert_to_utf8)
        case calls.EditFile():
            return workspace.edit_file(operation.path, operation.old_text, operation.new_text, operation.replace_all)
        case calls.ListFiles():
            return workspace.list_files(operation.path, operation.pattern)
        case _:
            return calls.AGENTS_FILE if os.path.isfile(workspace.resolve_path(".") / calls.AGENTS_FILE) else ""
