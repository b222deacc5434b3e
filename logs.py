"""Logging as text or JSON, with the task's id and without secrets."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

from taskloom.domain.masking import mask_secrets

current_task: ContextVar[str | None] = ContextVar("current_task", default=None)
revealed_secrets: set[str] = set()

# These log every URL that they request, and a URL may hold a token.
_URL_LOGGING_LIBRARIES = (
    "httpx",
    "httpx2",
    "httpcore",
    "httpcore2",
    "openai",
    "mcp",
    "telegram",
    "apprise",
    "websockets",
    "urllib3",
)


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = mask_secrets(super().format(record), revealed_secrets)
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, task_id = record.levelname.lower(), current_task.get()
        if self._as_json:
            return json.dumps(
                {"time": timestamp, "level": level, "logger": record.name, "task_id": task_id, "message": message}
            )
        return " ".join(filter(None, (timestamp, level, task_id and f"task={task_id}", message)))


def configure_logging(level: str, log_format: Literal["text", "json"]) -> None:
    """Log to stderr. `level` applies to taskloom's loggers; libraries log only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=log_format == "json"))
    logging.basicConfig(
        level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]), handlers=[handler], force=True
    )
    logging.getLogger("taskloom").setLevel(level.upper())
    for name in (*_URL_LOGGING_LIBRARIES, "temporalio.activity"):
        logging.getLogger(name).setLevel(logging.ERROR)
