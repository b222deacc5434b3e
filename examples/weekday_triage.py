"""Every weekday at nine, triage a directory of reports. It asks before it writes, and is quiet when nothing is new.

With `taskloom up` running:  python examples/weekday_triage.py DIRECTORY
"""

import asyncio
import sys
from pathlib import Path

from tzlocal import get_localzone_name

from taskloom.client import Client

PROMPT = """Triage the reports in this directory. Your notes from the last run name those that you have seen.
If none is new, call finish_quietly. Otherwise read the new ones, add each to TRIAGE.md with a severity,
call remember with the names of all the reports seen so far, and answer with one line for each new report."""


async def main(directory: Path) -> None:
    async with await Client.connect() as client:
        scheduled = await client.schedules.create(
            name="Weekday triage",
            prompt=PROMPT,
            rrule="FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9",
            timezone=get_localzone_name(),
            agent_id="default",
            host_id="local",
            workspace=str(directory),
            permission_mode="default",  # it reads freely, and each write waits in `taskloom inbox`
            stream_id="triage",
            idempotency_key=f"triage {directory}",  # running this script again adds nothing
        )
    print(f"{scheduled.id} first runs at {scheduled.next_run_at}")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve()))
