"""A new GitHub issue starts a task that pushes a fix, waits for CI without holding a slot, and then reports.

With `taskloom up` running:  python examples/github_issue.py CHECKOUT
Add the two printed webhooks to the repository: the first for "Issues", and the second for "Workflow runs".
"""

import asyncio
import sys
from pathlib import Path

from taskloom.client import Client

PROMPT = """Fix the GitHub issue below on a new branch named issue-NUMBER, and push that branch.
Then wait for the event ci-issue-NUMBER, and report what you changed and whether CI passed, with the run's link."""


async def main(checkout: Path) -> None:
    async with await Client.connect() as client:
        issues = await client.triggers.create(
            name="GitHub issues",
            auth_scheme="github",
            filter="headers.\"x-github-event\" == 'issues' && contains(['opened', 'edited'], body.action)",
            thread_key_expression="body.issue.id",  # an edit reaches the issue's own thread
            prompt=PROMPT,
            host_id="local",
            workspace=str(checkout),
            permission_mode="default",  # anyone can write an issue, so each change and command waits for approval
            max_per_hour=10,
            stream_id="issues",
        )
        ci_runs = await client.triggers.create(
            name="GitHub CI runs",
            auth_scheme="github",
            filter="headers.\"x-github-event\" == 'workflow_run' && body.action == 'completed'",
            event_name_expression="join('-', ['ci', body.workflow_run.head_branch])",
        )
    for trigger in (issues, ci_runs):
        print(trigger.public_url or trigger.url, trigger.secret)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve()))
