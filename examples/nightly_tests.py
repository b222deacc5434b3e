"""Every night, run a repository's tests in a new sandbox and attach the report.

With `taskloom up` running:  python examples/nightly_tests.py GIT_URL "make test"
"""

import asyncio
import sys

from taskloom.client import Client

PROMPT = """Run the nightly tests with `({command}) > report.txt 2>&1`, then attach report.txt.
If they passed, say so in one line. If not, read the report and call fail_task with what broke."""


async def main(git_url: str, command: str) -> None:
    async with await Client.connect() as client:
        scheduled = await client.schedules.create(
            name="Nightly tests",
            prompt=PROMPT.format(command=command),
            rrule="FREQ=DAILY;BYHOUR=2",
            agent_id="default",
            execution_target="managed_sandbox",
            sandbox={"git_url": git_url},  # a new clone each night; the tests get no network
            max_runtime_min=30,
            stream_id="nightly",
        )
    print(f"{scheduled.id} first runs at {scheduled.next_run_at}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
