"""Model usage and system metrics."""

from datetime import date
from typing import Annotated

from pydantic import Field

from taskloom.client.service import Service, route
from taskloom.domain.base import Model
from taskloom.store import reconciliation, spend


class DailyUsage(Model):
    day: date  # in UTC
    owner: str
    model: str
    calls: int
    errors: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None: no call had a known price
    unpriced_calls: int = 0  # calls made while the model had no price, which `cost_usd` leaves out


class Figures(Model):
    workers: int = Field(description="Workers that have asked for work in the last 70 seconds.")
    oldest_pending_seconds: float = Field(description="How long the oldest pending task has waited.")
    undelivered_messages: float = Field(description="Messages that are being retried or were given up.")
    model_errors: float = Field(description="Model calls that failed.")
    cost_usd: float = Field(description="What priced models have cost.")
    upkeep_age_seconds: float = Field(0, description="Seconds since upkeep last completed a pass.")


class System(Service):
    @route("GET", "/usage", wrap="usage")
    async def usage(self, days: Annotated[int, Field(ge=1, le=3660)] = 30) -> list[DailyUsage]:
        """List calls, tokens and cost for the last `days`, by day, owner and model. An admin gets every account's."""
        rows = await spend.list_daily_usage(self.db, None if self.account.is_admin else self.account.id, days)
        return [DailyUsage(**row) for row in rows]

    @route("GET", "/system", role="admin")
    async def figures(self) -> Figures:
        """Get the metrics that /metrics exports."""
        return Figures(workers=await self.backend.count_live_workers(), **await reconciliation.get_metrics(self.db))
