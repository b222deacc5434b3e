"""Registering hosts, and deciding where a task's file and shell calls run."""

import asyncio
import builtins
from pathlib import PurePosixPath

from taskloom.client.service import Service, route
from taskloom.connections.context import RequestContext
from taskloom.connections.secrets import expand_secrets
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, NotFound, Unavailable
from taskloom.domain.host import (
    LOCAL_HOST,
    LOCAL_SANDBOX_HOST,
    SANDBOX_IS_OFF,
    ExecutionTarget,
    Host,
    Placement,
    SandboxOptions,
)
from taskloom.domain.host_call import AGENTS_FILE, CheckWorkspace, Request
from taskloom.domain.limits import KB, MAX_NAME_BYTES, check_text
from taskloom.domain.task import generate_id
from taskloom.hosts.dispatch import call_host
from taskloom.network import check_public_url
from taskloom.store import hosts as store
from taskloom.store.accounts import generate_token, hash_token

_WORKSPACE_CHECK_TIMEOUT_SECONDS = 5  # for the host to accept the call


class Hosts(Service):
    @route("POST", "/hosts")
    async def create(self, name: str, sandbox: bool = False) -> Host:
        """Register the host `name`. Its `token` is returned only here. A `sandbox` host serves every account."""
        name = " ".join(check_text("name", name, MAX_NAME_BYTES).split())
        if not name.isprintable():
            raise InvalidInput("A host's name cannot hold control characters. Remove them.")
        if sandbox and not self.account.is_admin:
            raise Forbidden("Only an admin may register a sandbox host. Ask one.")
        token = generate_token()
        host = await store.insert_host(self.db, generate_id(), self.account.id, name, hash_token(token), sandbox)
        if host is None:
            raise Conflict(f"You already have a host named {name!r}. Delete it, or choose another name.")
        return host.model_copy(update={"token": token})

    @route("GET", "/hosts", wrap="hosts")
    async def list(self) -> builtins.list[Host]:
        """List your hosts, oldest first."""
        return await store.list_hosts(self.db, self.account.id)

    @route("GET", "/hosts/{host_id}")
    async def get(self, host_id: str) -> Host:
        """Get one of your hosts by `host_id`: its id or name."""
        host = await store.find_host(self.db, self.account.id, host_id.strip())
        if host is None or host.owner != self.account.id:
            raise _create_not_found_error(host_id)
        return host

    @route("DELETE", "/hosts/{host_id}")
    async def delete(self, host_id: str) -> None:
        """Revoke the token of `host_id` and disconnect it. Commands that are running there stop."""
        await store.delete_hosts(self.db, self.account.id, (await self.get(host_id)).id)

    async def delete_all_for_owner(self, owner: str) -> None:
        await store.delete_hosts(self.db, owner)

    async def register_local(self, *, sandbox: bool = False) -> Host:
        """Register this machine's host, or its `sandbox` host, with a new token. Its id is stable across restarts."""
        name, token = LOCAL_SANDBOX_HOST if sandbox else LOCAL_HOST, generate_token()
        host = await store.upsert_host(self.db, generate_id(), self.account.id, name, hash_token(token), sandbox)
        return host.model_copy(update={"token": token})

    async def disable_local_sandboxes(self, reason: str) -> None:
        """Store the `reason` why this machine has no sandboxes, for the error of each task that requests one."""
        await store.upsert_host(self.db, generate_id(), self.account.id, LOCAL_SANDBOX_HOST, None, True, reason)

    async def select_execution_target(
        self,
        execution_target: ExecutionTarget,
        host_id: str | None,
        workspace: str | None,
        sandbox: SandboxOptions | None,
        *,
        need_host: bool = False,
    ) -> Placement:
        """Validate the requested execution target and select the host. With `need_host`, it must be online now.

        An error's `reason`, where it has one, is the error code of a scheduled run that could not start.
        """
        host_id, workspace = (host_id or "").strip(), (workspace or "").strip()
        if execution_target != "connected_host" and (host_id or workspace):
            raise InvalidInput(f"With execution_target {execution_target} there is no host_id or workspace. Remove it.")
        if sandbox and execution_target != "managed_sandbox":
            raise InvalidInput("The sandbox options need execution_target managed_sandbox. Set it, or remove them.")
        if execution_target == "connected_host":
            return await self._place_on_connected_host(host_id, workspace, need_host)
        if execution_target == "managed_sandbox":
            await self._check_sandbox_options(sandbox or SandboxOptions())
            if problem := await self._get_sandbox_error(need_online=need_host):
                raise InvalidInput(f"No sandbox is available. {problem}", reason="managed_sandbox_unavailable")
        return Placement(execution_target=execution_target)

    async def check_confinement(self, placement: Placement) -> None:
        """Raise InvalidInput, with the cause, unless `workspaceWrite` can be enforced at `placement`."""
        if placement.host_id:
            host = await self._get_pinned_host(placement.host_id, need_online=False)
            # A worktree is created, or created again, only when its task starts.
            workspace = placement.worktree.requested_workspace if placement.worktree else placement.workspace
            await self._check_workspace(host, workspace or host.home or "", confined=True)

    async def _get_sandbox_error(self, *, need_online: bool = False) -> str | None:
        """Why a sandboxed task could not run, with the fix."""
        if self.settings.sandbox == "off":
            return SANDBOX_IS_OFF
        if need_online:
            await self._wait_for_heartbeats()
        sandbox_hosts = await store.list_sandbox_hosts(self.db)
        if usable := [online for online, problem in sandbox_hosts if not problem]:
            return None if any(usable) or not need_online else "Every sandbox host is offline. Reconnect one."
        return (
            sandbox_hosts[0][1] if sandbox_hosts else "An admin must connect a machine with `taskloom host --sandbox`."
        )

    async def _wait_for_heartbeats(self) -> None:
        """A suspend advances the clock, so a connected host looks offline until its next heartbeat."""
        while await store.probe_stale_hosts(self.db, self.account.id):
            await asyncio.sleep(0.05)

    async def _find_active_host(self) -> Host | None:
        if host := await store.find_most_recently_active(self.db, self.account.id):
            return host
        await self._wait_for_heartbeats()
        return await store.find_most_recently_active(self.db, self.account.id)

    async def _place_on_connected_host(self, host_id: str, workspace: str, need_host: bool) -> Placement:
        if host_id:
            host = await self._get_pinned_host(host_id, need_host)
        elif latest := await self._find_active_host():
            host = latest
        elif workspace:
            raise InvalidInput("You have no host online to hold that workspace. Run `taskloom host`, or leave it out.")
        elif need_host:
            raise InvalidInput(
                "You have no host online. Run `taskloom host`, or set execution_target to none.",
                reason="no_online_host",
            )
        else:
            return Placement(execution_target="connected_host")
        has_agents_file = await self._check_workspace(host, workspace) if workspace else None
        return Placement(
            execution_target="connected_host",
            host_id=host.id,
            workspace=workspace or host.home,
            has_agents_file=has_agents_file,
        )

    async def _get_pinned_host(self, host_id: str, need_online: bool) -> Host:
        host = await store.find_host(self.db, self.account.id, host_id)
        if host is None:
            raise _create_not_found_error(host_id)
        if host.owner != self.account.id:
            raise Forbidden("That host is someone else's. Use one of your own.", reason="host_not_owned")
        if host.sandbox:
            raise InvalidInput("A sandbox host cannot be pinned. Set execution_target to managed_sandbox instead.")
        if not host.online:
            await self._wait_for_heartbeats()
            host = await self.get(host.id)
        if need_online and not host.online:
            raise InvalidInput(f"The host {host.name} is offline. Reconnect it.", reason="host_offline")
        return host

    async def _check_workspace(self, host: Host, workspace: str, *, confined: bool = False) -> bool:
        """Raise unless `workspace` is a directory on `host`. Returns whether it has an AGENTS.md."""
        if not PurePosixPath(check_text("workspace", workspace, 4 * KB)).is_absolute():
            raise InvalidInput(
                f"The workspace {truncate_text(workspace, 200)!r} is not an absolute path. Begin it with /."
            )
        offline_error = InvalidInput(
            f"The host {host.name} is offline, so the workspace cannot be checked. Reconnect it.", reason="host_offline"
        )
        if not host.online:
            raise offline_error
        request = Request(operation=CheckWorkspace(), workspace=workspace, confined=confined)
        try:
            result = await call_host(
                self.db, self.account.id, host.id, request, offline_timeout=_WORKSPACE_CHECK_TIMEOUT_SECONDS
            )
        except Unavailable as error:
            raise (offline_error if error.reason else error) from None
        return result.text == AGENTS_FILE

    async def _check_sandbox_options(self, options: SandboxOptions) -> None:
        git_url = (await expand_sandbox_secrets(self.context, options)).git_url
        if self.account.is_admin:
            return
        if options.network:
            raise Forbidden("Only an admin may give a sandbox the network. Remove sandbox.network.")
        if git_url and not git_url.lower().startswith(("http://", "https://")):
            raise Forbidden("Only an admin may clone a local path or use ssh. Give a public https:// git_url.")
        if git_url:
            await check_public_url(git_url)


async def expand_sandbox_secrets(owner: RequestContext, options: SandboxOptions) -> SandboxOptions:
    """The options with each `${secret:NAME}` filled in."""
    git_url = options.git_url and await expand_secrets(owner.backend, owner.account, options.git_url)
    env = {name: await expand_secrets(owner.backend, owner.account, value) for name, value in options.env.items()}
    return SandboxOptions.parse(options.model_dump() | {"git_url": git_url, "env": env})


def _create_not_found_error(host_id: str) -> NotFound:
    return NotFound(f"You have no host {truncate_text(host_id, 60)!r}. Check its id or name.", reason="host_not_found")
