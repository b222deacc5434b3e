"""Giving a run's task the text that change detection read, with its diff from the last successful run's."""

from dataclasses import dataclass

from taskloom.domain.change_detection import build_diff, format_change_message
from taskloom.domain.limits import MB
from taskloom.store import journal, source_texts
from taskloom.subprocess_pool import ResourceLimitExceeded, ResourceLimits, SubprocessPool
lazy from taskloom.store.database import Sql

_DIFF_POOL = SubprocessPool(ResourceLimits(cpu_seconds=5, memory_bytes=512 * MB))


@dataclass
class SourceChange:
    text: str
    diff: str | None  # None if no earlier run has succeeded

    @staticmethod
    async def compare(previous_text: str | None, text: str) -> SourceChange:
        if previous_text is None:
            return SourceChange(text, None)
        try:
            return SourceChange(text, await _DIFF_POOL.run(build_diff, previous_text, text))
        except ResourceLimitExceeded:
            return SourceChange(text, "[The texts differ in too many lines to compute a diff.]")

    async def add_to_task(self, sql: Sql, task_id: str, max_length: int) -> None:
        """Add the message to the new task `task_id`. A text or diff over `max_length` is stored for `read_output`."""

        async def shorten_text(name: str, text: str) -> str:
            if len(text) <= max_length:
                return text
            await journal.put_output(sql, task_id, output_id := f"{name}-{task_id[:8]}", text)
            return (
                f"{text[:max_length]}\n[The rest of these {len(text):,} characters is left out. "
                f'To read on, call read_output with output_id "{output_id}" and offset {max_length}.]'
            )

        diff = None if self.diff is None else await shorten_text("diff", self.diff)
        await journal.add_instruction(sql, task_id, format_change_message(await shorten_text("text", self.text), diff))


async def repeat_change(sql: Sql, failed_task_id: str, retry_id: str, run_id: str, max_length: int) -> None:
    """Give the fresh retry `retry_id`, of the run `run_id`, the change that `failed_task_id` got, if there was one."""
    if texts := await source_texts.get_unseen_change(sql, failed_task_id):
        change = await SourceChange.compare(*texts)
        await change.add_to_task(sql, retry_id, max_length)
        await source_texts.save_text(sql, run_id, change.text)
