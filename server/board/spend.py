"""Spend by day."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fastapi import Response

from taskloom.domain.errors import InvalidInput
from taskloom.server.board.pages import SignedInClient, create_board_router, render_page

PERIODS = ("7", "30", "90")

router = create_board_router()


@dataclass
class UsageTotal:
    calls: int = 0
    unpriced_calls: int = 0
    tokens: int = 0
    cost_usd: float | None = None


@router.get("/spend")
async def show_spend(client: SignedInClient, days: str = "30") -> Response:
    if days not in PERIODS:
        raise InvalidInput(f"days must be one of {', '.join(PERIODS)}. Choose a period on the page.")
    today = datetime.now(UTC).date()
    by_day = {today - timedelta(days=days_ago): UsageTotal() for days_ago in reversed(range(int(days)))}
    by_model: defaultdict[str, UsageTotal] = defaultdict(UsageTotal)
    period_total = UsageTotal()
    for row in await client.system.usage(days=int(days)):
        for total in (by_day.get(row.day, UsageTotal()), by_model[row.model], period_total):
            total.calls += row.calls
            total.unpriced_calls += row.unpriced_calls
            total.tokens += row.input_tokens + row.output_tokens
            if row.cost_usd is not None:
                total.cost_usd = (total.cost_usd or 0) + row.cost_usd
    # With no price for any model, tokens are the only available metric.
    metric = "cost_usd" if period_total.cost_usd else "tokens"
    axis_max = _round_axis_max(max(getattr(total, metric) or 0 for total in by_day.values()))
    return await render_page(
        client, "spend.html",
        periods=PERIODS, days=days, by_day=by_day, today=by_day[today], by_model=by_model, period_total=period_total,
        metric=metric, axis_max=axis_max,
    )  # fmt: skip


def _round_axis_max(max_value: float) -> float:
    """The top of the chart's axis: a round number whose half is round too."""
    scale = 10.0 ** math.floor(math.log10(max_value or 1))
    return next(step * scale for step in (1, 2, 4, 6, 8, 10, 20) if step * scale >= max_value)
