"""Files that are sent in a chat. They go with the sender's next task or follow-up in that stream."""

from collections.abc import Awaitable, Callable, Sequence

from taskloom.client.files import Files
from taskloom.connections.context import RequestContext
from taskloom.connections.streams import resolve_stream
from taskloom.domain.chat import ChatAnswer
from taskloom.domain.file import check_file_count
from taskloom.store import files as store
from taskloom.store.streams import StreamKey


async def handle_with_files(
    context: RequestContext,
    stream_id: str,
    file_ids: Sequence[str],
    handle_line: Callable[[], Awaitable[ChatAnswer]] | None,
) -> ChatAnswer:
    """Make `file_ids` pending in `stream_id`, and call `handle_line`. The reply names the files that stay pending."""
    stream = await resolve_stream(context.backend, context.account, stream_id)
    await Files(context).get_names(file_ids)
    check_file_count(len({*await list_pending_ids(context, stream), *file_ids}))
    await store.hold_for_stream(context.backend.db, stream, file_ids)
    answer = await handle_line() if handle_line else ChatAnswer()
    if names := await Files(context).get_names(await list_pending_ids(context, stream)):
        note = f"No task has {', '.join(names)} yet: your next new task or follow-up here gets it."
        answer.reply = "\n".join(filter(None, (answer.reply, note)))
    return answer


async def list_pending_ids(context: RequestContext, stream: StreamKey) -> list[str]:
    """The files for a task that the caller starts in `stream`. Storing that task ends their pending state."""
    return await store.list_pending_ids(context.backend.db, context.account.id, stream)
