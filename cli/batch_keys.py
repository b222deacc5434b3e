"""The idempotency key of each line of a batch, and the lines that already have a task."""

import hashlib
import json
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress

from taskloom.cli.batch_file import BatchLine
from taskloom.cli.pagination import list_newest_tasks
from taskloom.domain.errors import Conflict, NotFound
from taskloom.domain.task import TaskRecord
lazy from taskloom.client import Client

# The fields that a task stores as they were sent and that tell lines with one intent apart, most specific first.
_MATCHED_FIELDS = [
    ("intent", "workspace", "metadata"),
    *(("intent", name) for name in ("workspace", "metadata", "title", "model")),
    ("intent",),
]


def derive_line_keys(batch_key: str, lines: Sequence[BatchLine]) -> dict[int, str]:
    """By line number. A key depends on the line's content and how often that content came before, not its position."""
    occurrences: Counter[str] = Counter()
    keys = {}
    for line in lines:
        digest = _hash_text(json.dumps(line.identity or line.fields, sort_keys=True))
        occurrences[digest] += 1
        keys[line.number] = f"{batch_key}:{digest}:{occurrences[digest]}"
    return keys


async def find_existing_tasks(
    client: Client, group: str, batch_key: str, lines: Sequence[BatchLine]
) -> dict[int, TaskRecord]:
    """By line number, the tasks that earlier commands with `batch_key` created, whatever their options were."""
    owner_id = (await client.accounts.whoami()).id

    def derive_task_id(key: str) -> str:
        return _hash_text(f"task {owner_id} {key}")  # as `Service.derive_id_and_digest`; it is stored

    task_by_id = {task.id: task for task in await list_newest_tasks(client, group=group, mine=True)}
    ids = {number: derive_task_id(key) for number, key in derive_line_keys(batch_key, lines).items()}
    existing = {number: task_by_id[task_id] for number, task_id in ids.items() if task_id in task_by_id}
    if len(existing) < len(task_by_id):
        # Version 1 keyed a task by its line number, in a file that may have had more blank lines than this one.
        numbers = {*range(1, 4 * len(task_by_id) + 10_000), *(line.number for line in lines)}
        numbered_ids = (derive_task_id(f"{batch_key}:{number}") for number in sorted(numbers))
        numbered_tasks = [task_by_id[task_id] for task_id in numbered_ids if task_id in task_by_id]
        existing |= _match_by_content([line for line in lines if line.number not in existing], numbered_tasks)
    if not existing:
        for line in (lines[0], lines[-1]):
            for task_id in (ids[line.number], derive_task_id(f"{batch_key}:{line.number}")):
                await _check_same_group(client, task_id, task_by_id)
    return existing


async def _check_same_group(client: Client, task_id: str, task_by_id: dict[str, TaskRecord]) -> None:
    if task_id not in task_by_id:
        with suppress(NotFound):
            task = await client.tasks.get(task_id)
            raise Conflict(f"This --idempotency-key belongs to the group {task.group!r}. Pass that as --group.")


def _match_by_content(lines: Sequence[BatchLine], tasks: Sequence[TaskRecord]) -> dict[int, TaskRecord]:
    """Pair lines with tasks in order. Of the lines with one intent, those whose other fields match are paired first."""
    matched: dict[int, TaskRecord] = {}
    for names in _MATCHED_FIELDS:
        matched_ids = {task.id for task in matched.values()}
        candidates: defaultdict[str, deque[TaskRecord]] = defaultdict(deque)
        for task in tasks:
            if task.id not in matched_ids:
                candidates[_select_fields(dict(task), names)].append(task)
        for line in lines:
            if line.number not in matched and (queue := candidates.get(_select_fields(line.fields, names))):
                matched[line.number] = queue.popleft()
    return matched


def _select_fields(fields: dict[str, object], names: Sequence[str]) -> str:
    return json.dumps([fields.get(name) for name in names], sort_keys=True)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
