"""Model usage, cost and rate limits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypedDict, cast

lazy from taskloom.domain.journal import Usage
lazy from taskloom.store.database import Sql


@dataclass(frozen=True)
class SubtaskCost:
    id: str
    parent_id: str
    depth: int
    title: str
    status: str
    model: str | None
    rounds: int
    cost_usd: float | None  # its own; None when its model has no known price


class DailyUsageRow(TypedDict):
    day: date
    owner: str
    model: str
    calls: int
    errors: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    unpriced_calls: int


async def list_tree_members(db: Sql, task_ids: Sequence[str]) -> dict[str, list[SubtaskCost]]:
    """For each of `task_ids`, every subtask under the same top-level task, oldest first."""
    rows = await db.fetch(
        """select own.id, member.id, member.parent_id, (member.spec -> 'depth')::integer, member.title, member.status,
               member.model, member.rounds, member.cost_usd
           from taskloom.tasks own join taskloom.tasks member
               on member.family = coalesce(own.family, own.id || ':' || own.firing) collate "default"
           where own.id = any($1) order by member.serial""",
        task_ids,
    )
    members = defaultdict(list)
    for task_id, *columns in rows:
        members[task_id].append(SubtaskCost(*columns))
    return members


async def get_task_tree_usage(db: Sql, task_id: str) -> tuple[int, float]:
    """Tokens and dollars of a top-level task and all its subtasks, given any one of them."""
    row = await db.fetchrow(
        """with own as (select coalesce(family, id || ':' || firing) as family from taskloom.tasks where id = $1)
           select coalesce(sum(input_tokens + output_tokens), 0)::bigint, coalesce(sum(cost_usd), 0)
           from taskloom.tasks
           where family = (select family from own) collate "default"
               or id = (select split_part(family, ':', 1) from own)""",
        task_id,
    )
    return row[0], row[1]


async def add_usage(db: Sql, owner: str, model: str, usage: Usage) -> None:
    """Record a model call that is not a round, such as one that generates a title."""
    query = "select taskloom.add_spend($1, $2, 0, false, $3, $4, $5)"
    await db.execute(query, owner, model, usage.input_tokens, usage.output_tokens, usage.cost_usd)


async def list_daily_usage(db: Sql, owner: str | None, days: int) -> list[DailyUsageRow]:
    rows = await db.fetch(
        """select day, coalesce(accounts.name, owner) as owner, model, sum(calls)::bigint as calls,
               sum(errors)::bigint as errors, sum(input_tokens)::bigint as input_tokens,
               sum(output_tokens)::bigint as output_tokens, sum(cost_usd) as cost_usd,
               sum(unpriced_calls)::bigint as unpriced_calls
           from taskloom.spend left join taskloom.accounts on accounts.id = owner
           where day > (now() at time zone 'utc')::date - $2::integer and owner = coalesce($1, owner)
           group by 1, 2, 3 order by 1, 2, 3""",
        *(owner, days),
    )
    return [cast(DailyUsageRow, dict(row)) for row in rows]


async def throttle_model(db: Sql, model: str, seconds: float) -> None:
    await db.execute(
        """insert into taskloom.model_gates as gate (model, held_until) values ($1, now() + make_interval(secs => $2))
           on conflict (model) do update set held_until = greatest(gate.held_until, excluded.held_until)""",
        *(model, seconds),
    )


async def reserve_request_time(db: Sql, model: str, interval_seconds: float) -> float:
    """Reserve a request time `interval_seconds` after the last reservation, and return the seconds until it."""
    wait_seconds: float = await db.fetchval(
        """insert into taskloom.model_gates as gate (model, next_turn) values ($1, now() + make_interval(secs => $2))
           on conflict (model) do update
           set next_turn = greatest(gate.next_turn, gate.held_until, now()) + make_interval(secs => $2)
           returning extract(epoch from next_turn - now())::float - $2""",
        *(model, interval_seconds),
    )
    return wait_seconds


async def get_throttle_seconds(db: Sql, model: str) -> float:
    query = """select extract(epoch from greatest(held_until, now()) - now())::float
               from taskloom.model_gates where model = $1"""
    return await db.fetchval(query, model) or 0.0
