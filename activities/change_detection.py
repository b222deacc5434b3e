"""Change detection: comparing a run's source with what the last successful run saw."""

import asyncio

from taskloom.activities.source_reading import READ_TIMEOUT, SourceReadError, read_source
from taskloom.connections.context import RequestContext
from taskloom.connections.secrets import list_masked_values
from taskloom.domain.base import sanitize_text
from taskloom.domain.change_detection import ChangeDetection
from taskloom.domain.faults import fault_point
from taskloom.domain.masking import mask_secrets
from taskloom.domain.task import TaskRecord
from taskloom.scheduling.source_change import SourceChange
from taskloom.store import secrets, source_texts

_MAX_ERROR_CHARS = 1000


async def detect_change(
    owner: RequestContext, source: ChangeDetection, run_id: str, task: TaskRecord
) -> SourceChange | None:
    """Read `source` for the run `run_id`, whose task will be `task`. None if it is unchanged.

    Raises SourceReadError if it cannot be read. Secrets are masked in the text and in the error.
    """
    backend = owner.backend
    masked_values = list_masked_values(backend, (await secrets.list_secrets(backend.db, task.owner)).values())

    def clean_text(text: str) -> str:
        return sanitize_text(mask_secrets(text, masked_values)).replace("\r\n", "\n").rstrip()

    previous_text = await source_texts.begin_read(backend.db, run_id, READ_TIMEOUT)
    try:
        text = await asyncio.to_thread(clean_text, await read_source(owner, source, task))
    except SourceReadError as error:
        cause = await asyncio.to_thread(clean_text, error.message)
        if len(cause) > _MAX_ERROR_CHARS:
            cause = f"{cause[: _MAX_ERROR_CHARS // 4]}\n…\n{cause[-_MAX_ERROR_CHARS * 3 // 4 :]}"
        message = f"Its change_detection source could not be read. {cause}"
        raise SourceReadError(message, reason=error.reason) from None
    fault_point("source_read")
    if text == previous_text:
        return None
    return await SourceChange.compare(previous_text, text)
