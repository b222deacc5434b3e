"""Assigning each reconciliation pass of a task queue to one worker."""

from datetime import timedelta
from typing import NamedTuple

lazy from taskloom.store.database import Sql


class PassClaim(NamedTuple):
    is_granted: bool
    seconds_until_next: float


async def claim_pass(db: Sql, task_queue: str, interval: timedelta) -> PassClaim | None:
    """Claim the pass of `task_queue` if `interval` has passed since the last claim. None before its first pass."""
    row = await db.fetchrow(
        """with claimed as (
               update taskloom.upkeep_passes set claimed_at = now()
               where task_queue = $1 and claimed_at not between now() - $2::interval and now() + $2 returning claimed_at
           ) select exists (select from claimed),
               extract(epoch from coalesce((select claimed_at from claimed), claimed_at) + $2 - now())::float
           from taskloom.upkeep_passes where task_queue = $1""",
        *(task_queue, interval),
    )
    return PassClaim(*row) if row else None
