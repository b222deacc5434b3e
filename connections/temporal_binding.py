"""Binding a database to one Temporal namespace. With two, each would run a workflow for every open task."""

import uuid
from contextlib import suppress
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, GetClusterInfoRequest
from temporalio.client import Client
from temporalio.service import RPCError

from taskloom.connections.temporal import SETUP_TIMEOUT, explain_rpc_error
from taskloom.domain.errors import Conflict
from taskloom.store.database import Sql
from taskloom.store.temporal_binding import TemporalBinding, get_binding, replace_binding


async def bind_database(db: Sql, client: Client, embedded_home: Path | None = None, *, move: bool = False) -> None:
    """Record the namespace of `client` in `db`. Raises Conflict if `db` has another one, unless `move` is set.

    `embedded_home` is given by the process that started that home's embedded server.
    """
    current = await _describe_temporal(client, embedded_home)
    while True:
        stored = await get_binding(db)
        if stored and stored.namespace_id == current.namespace_id and (not embedded_home or stored == current):
            return
        if stored and not (move or is_same_temporal(stored, current)):
            raise Conflict(
                f"This database belongs to {_format_binding(stored)}, but this process would use "
                f"{_format_binding(current)}, which is a different cluster or namespace. Set TEMPORAL_ADDRESS and "
                "TEMPORAL_NAMESPACE, or TEMPORAL_PROFILE, as the database's other processes do. To move it on purpose, "
                "stop them all and run `taskloom migrate --move-temporal`."
            )
        if await replace_binding(db, stored, current):
            return


def is_same_temporal(stored: TemporalBinding, current: TemporalBinding) -> bool:
    """A namespace keeps its id across address changes and failovers. A server that was rebuilt gives it a new one."""
    if stored.namespace_id == current.namespace_id:
        return True
    if stored.home_id or current.home_id:
        return stored.home_id == current.home_id
    # An in-memory development server keeps only its cluster id across restarts.
    is_same_cluster = bool(stored.cluster_id) and stored.cluster_id == current.cluster_id
    return is_same_cluster and (stored.address, stored.namespace) == (current.address, current.namespace)


async def _describe_temporal(client: Client, embedded_home: Path | None) -> TemporalBinding:
    service, cluster_id = client.workflow_service, ""
    try:
        request = DescribeNamespaceRequest(namespace=client.namespace)
        namespace = await service.describe_namespace(request, retry=True, timeout=SETUP_TIMEOUT)
    except RPCError as error:
        raise explain_rpc_error(client, error) from None
    with suppress(RPCError):  # credentials that are scoped to a namespace may not read this
        cluster_id = (await service.get_cluster_info(GetClusterInfoRequest(), timeout=SETUP_TIMEOUT)).cluster_id
    return TemporalBinding(
        address=str(embedded_home or client.service_client.config.target_host),
        cluster_id=cluster_id,
        namespace=client.namespace,
        namespace_id=namespace.namespace_info.id,
        home_id=_get_home_id(embedded_home) if embedded_home else None,
    )


def _get_home_id(home: Path) -> str:
    """Created on first use, under the home's lock. Paths are no identity: two machines may have the same one."""
    path = home / "home.id"
    if not (path.exists() and path.stat().st_size):
        path.write_text(uuid.uuid4().hex)
    return path.read_text().strip()


def _format_binding(binding: TemporalBinding) -> str:
    server = f"the embedded Temporal of {binding.address}" if binding.home_id else f"Temporal at {binding.address}"
    return f"namespace {binding.namespace!r} on {server}"
