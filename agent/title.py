"""Asking the model for a task's title."""

from taskloom.agent import prompt
from taskloom.agent.rate_limit import acquire_rate_limit
from taskloom.connections.backend import Backend
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import TaskloomError
from taskloom.domain.task import TaskRecord
from taskloom.llm.endpoint import Endpoint
from taskloom.store import spend, tasks


async def generate_title(backend: Backend, endpoint: Endpoint, task: TaskRecord) -> str:
    """Store and return a title for `task`. Returns `task.title` if the model call fails or its reply is blank."""
    try:
        model = task.model or await endpoint.get_default_model()
        await acquire_rate_limit(backend, model, await spend.get_throttle_seconds(backend.db, model))
        turn = await endpoint.ask(model, prompt.TITLE_PROMPT, truncate_text(task.intent, 4000))
    except TaskloomError:
        return task.title
    await spend.add_usage(backend.db, task.owner, model, turn.usage)
    first_line = turn.text.strip().partition("\n")[0]
    if title := truncate_text(" ".join(first_line.strip("\"'*#` ").split()), 80):
        await tasks.suggest_title(backend.db, task.id, title)
    return title or task.title
