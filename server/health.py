"""Probes and Prometheus metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from taskloom.client.readiness import check_readiness
from taskloom.connections.backend import Backend
from taskloom.domain.errors import Unavailable
from taskloom.server.auth import authenticate_request

router = APIRouter(tags=["health"])


@router.get("/healthz", name="alive")
async def get_liveness() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz", name="ready")
async def get_readiness(request: Request) -> dict[str, str]:
    """The disk has space, Postgres and Temporal answer, and reconciliation is running."""
    backend: Backend = request.app.state.backend
    if check_disk_space := request.app.state.check_disk_space:
        try:
            check_disk_space()
        except Unavailable:  # this route needs no token, so the response omits the path
            raise Unavailable("The disk that holds the server's home is full. Free some space.") from None
    await check_readiness(backend)
    return {"status": "ok"}


@dataclass(eq=False)
class _SnapshotCollector(Collector):
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


@router.get("/metrics", response_class=Response, name="metrics")
async def get_metrics(request: Request) -> Response:
    """For Prometheus, with an admin's token."""
    client = await authenticate_request(request)
    values = await client.system.figures()
    by_status = GaugeMetricFamily("taskloom_tasks", "Tasks in each state.", labels=["status"])
    for status, count in (await client.tasks.counts()).items():
        by_status.add_metric([status], count)
    families: list[Metric] = [by_status]
    for name, field in type(values).model_fields.items():
        family = CounterMetricFamily if name in ("model_errors", "cost_usd") else GaugeMetricFamily
        families.append(family(f"taskloom_{name}", field.description or "", getattr(values, name)))
    registry = CollectorRegistry()
    registry.register(_SnapshotCollector(families))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
