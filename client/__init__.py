"""The one service layer. REST, MCP, chat, the board and the CLI all go through `Client`."""

from taskloom.client.connection import Client
from taskloom.domain.errors import TaskloomError, TaskStatusError
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import TaskRecord

__all__ = ["Client", "TaskRecord", "TaskStatus", "TaskStatusError", "TaskloomError"]
