"""A briefing at seven each morning, on a machine that may be off then. It arrives once, when the machine starts.

After `taskloom service install`:  python examples/morning_briefing.py DIRECTORY
"""

import asyncio
import sys
from pathlib import Path

from tzlocal import get_localzone_name

from taskloom.client import Client

PROMPT = "Read the notes in this directory, and brief me on what is due today in at most five lines."


async def main(directory: Path) -> None:
    async with await Client.connect() as client:
        rule = await client.schedules.convert_rule(every="day", at="07:00")
        scheduled = await client.schedules.create(
            name="Morning briefing",
            prompt=PROMPT,
            rrule=rule.rrule,
            timezone=get_localzone_name(),
            agent_id="default",
            host_id="local",
            workspace=str(directory),
            permission_mode="dontAsk",  # it only reads
            grace_min=7 * 24 * 60,  # it may start late; after several days off, only the newest briefing runs
            max_retries=5,  # the host may still be reconnecting
            stream_id="briefing",
            idempotency_key=f"briefing {directory}",  # running this script again adds nothing
        )
    print(f"{scheduled.id} first runs at {scheduled.next_run_at}")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve()))
