"""Maintenance commands: `usage`, `migrate`, `backup` and `restore`."""

from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import format_dollars, print_json, print_result, print_status, print_table
from taskloom.cli.parsing import parse_choice
from taskloom.cli.typer_helpers import async_command
from taskloom.domain.errors import Conflict, InvalidInput
lazy from taskloom.connections import temporal
lazy from taskloom.connections.temporal_binding import bind_database
lazy from taskloom.connections.temporal_config import get_external_temporal_address
lazy from taskloom.embedded.backup import create_backup, restore_backup
lazy from taskloom.embedded.direct import open_database
lazy from taskloom.embedded.on_demand import acquire_start_lock
lazy from taskloom.embedded.servers import is_home_locked, run_missing_servers
lazy from taskloom.settings import Settings
lazy from taskloom.store.database import Database
lazy from taskloom.store.migrate import apply_migrations, list_pending_migrations


@async_command
async def usage(
    days: Annotated[int, typer.Option(metavar="N", help="How many days back, in UTC.")] = 30,
    by: Annotated[str, typer.Option(metavar="WHAT", help="Add up by day, owner or model.")] = "day",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, by day, owner and model.")] = False,
) -> None:
    """Show model calls, tokens and cost."""
    key = parse_choice("--by", by, ("day", "owner", "model")) or by
    async with connect_client(allow_offline=True) as client:
        usage_rows = await client.system.usage(days=days)
    if as_json:
        return print_json(usage_rows)
    names = sorted({str(getattr(row, key)) for row in usage_rows})
    groups = [(name, [row for row in usage_rows if str(getattr(row, key)) == name]) for name in names]
    count_fields = ("calls", "errors", "input_tokens", "output_tokens")
    lines = []
    for name, rows in [*groups, ("total", usage_rows)] if usage_rows else []:
        costs = [row.cost_usd for row in rows if row.cost_usd is not None]
        totals = [f"{sum(getattr(row, count) for row in rows):,}" for count in count_fields]
        lines.append((*totals, format_dollars(sum(costs)) if costs else None, name))
    print_table(("calls", "errors", "tokens in", "tokens out", "cost", key), lines, empty="No model calls.")
    unpriced_calls: Counter[str] = Counter()
    for row in usage_rows:
        unpriced_calls[row.model] += row.unpriced_calls
    if unpriced := [f"{model} ({count:,} of its calls)" for model, count in sorted(unpriced_calls.items()) if count]:
        print_status(f"The cost leaves out {', '.join(unpriced)}: no known price at the time. Set model_prices.")
    return None


@async_command
async def migrate(
    check: Annotated[bool, typer.Option("--check", help="Change nothing; exit with 1 if anything is due.")] = False,
    move_temporal: Annotated[
        bool, typer.Option("--move-temporal", help="Bind the database to the Temporal that is configured now.")
    ] = False,
) -> None:
    """Bring the database and Temporal up to this release."""
    if check and move_temporal:
        raise InvalidInput("--check changes nothing, so it cannot be combined with --move-temporal. Give one of them.")
    settings = Settings.load()
    if move_temporal:
        return await _move_temporal(settings)
    has_external_temporal = get_external_temporal_address(settings) is not None
    async with open_database(settings) as db:
        if check and (pending := await list_pending_migrations(db)):
            raise Conflict(f"The database needs {', '.join(pending)}. Run `taskloom migrate`.")
        await _migrate_database(db)
        if check or not has_external_temporal:  # the embedded server has the attributes from its start
            return None
        client = await temporal.connect(None, settings.temporal_plugins)
        await bind_database(db, client)
    if await temporal.register_search_attributes(client):
        return print_result("Temporal has the search attributes.")
    return print_status(
        "Temporal refused the search attributes. Tasks run without; add TaskStatus and TaskOwner as Keyword."
    )


async def _migrate_database(db: Database) -> None:
    for name in await apply_migrations(db):
        print_result(f"Applied {name}")
    print_result("The database is up to date.")


async def _move_temporal(settings: Settings) -> None:
    """Bind the database to the configured Temporal. Fails while an `up` holds the home's lock."""
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(acquire_start_lock(settings.home))
        if is_home_locked(settings.home):
            raise Conflict(f"taskloom is running on {settings.home}. Stop it, then run this command again.")
        servers = await stack.enter_async_context(run_missing_servers(settings))
        db = await Database.open(settings.database_url or servers.database_url)
        stack.push_async_callback(db.close)
        await _migrate_database(db)
        client = await temporal.connect(servers.temporal_address or None, settings.temporal_plugins)
        await bind_database(db, client, settings.home if servers.temporal_address else None, move=True)
    server = "the embedded Temporal" if servers.temporal_address else client.service_client.config.target_host
    print_result(
        f"The database now uses namespace {client.namespace!r} on {server}. Open tasks continue once a worker starts."
    )


@async_command
async def backup(file: Annotated[Path, typer.Argument(help="The file to write.")]) -> None:
    """Save an embedded home in one file. `up` may be running."""
    await create_backup(Settings.load(), file)
    print_status(
        f"Wrote {file} ({file.stat().st_size:,} bytes). It holds your secrets and their key, so keep it private."
    )


@async_command
async def restore(file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")]) -> None:
    """Fill a new home from a backup, with everything paused."""
    settings = Settings.load()
    await restore_backup(settings, file)
    print_status(
        f"Restored into {settings.home}. Tasks, schedules and triggers are paused: resume them after `taskloom up`."
    )
