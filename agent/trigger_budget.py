"""A trigger's monthly budget. Its tasks run concurrently, so each checks the shared total before every model call."""

from datetime import UTC, datetime

from taskloom.agent.session import Session
from taskloom.domain.cron import parse_timezone
from taskloom.domain.journal import TaskOutcome
from taskloom.domain.run_options import get_month_start
from taskloom.llm import prices
from taskloom.store import triggers


async def check_trigger_budget(session: Session) -> TaskOutcome | None:
    """The failure of the task of `session`, if it belongs to a trigger whose `monthly_budget_usd` is spent."""
    backend, trigger_id = session.backend, session.task.trigger_id
    trigger = await triggers.get_trigger(backend.db, trigger_id) if trigger_id else None
    if trigger is None or (budget := trigger.definition.monthly_budget_usd) is None:
        return None
    month_start = get_month_start(datetime.now(UTC), parse_timezone(trigger.definition.timezone))
    if await triggers.get_cost_since(backend.db, trigger.id, month_start) >= budget:
        reason = f"Its trigger has spent this month's budget of ${budget:,.10g}. Raise monthly_budget_usd."
    elif not prices.has_price(backend.settings, session.model):
        reason = f"Its trigger's budget cannot be kept: {session.model} has no price. Add one to model_prices."
    else:
        return None
    return TaskOutcome(result=reason, error_code="budget_exceeded")
