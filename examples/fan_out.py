"""Classify 200 reviews, one task each, under the model's rate limit.

The limit holds across all workers:  TASKLOOM_MODEL_RPM=120 taskloom up
Then:  python examples/fan_out.py [COUNT]
"""

import asyncio
import itertools
import sys
import uuid
from collections import Counter

from taskloom.client import Client

REVIEWS = ["Arrived early and works well.", "It broke within a day.", "Does what it says, nothing more."]


async def main(count: int) -> None:
    group = f"reviews-{uuid.uuid4().hex[:8]}"
    async with await Client.connect() as client:
        for number, review in zip(range(count), itertools.cycle(REVIEWS)):
            await client.tasks.create(
                f"Is this review positive, negative or neutral? Answer in one word.\n\n{review}",
                title=f"Review {number}",  # saves the model call that would write one
                group=group,
                notify="failures",
                execution_target="none",
            )
        print(f"To stop them: taskloom task cancel --group {group}", file=sys.stderr)
        verdicts = Counter([task.result or task.status async for task in client.tasks.as_completed(group=group)])
    for verdict, times in verdicts.most_common():
        print(times, verdict)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 200))
