"""The codes that say why a task failed or was cancelled."""

from typing import Annotated, Literal

from pydantic import GetPydanticSchema

type KnownTaskErrorCode = Literal[
    "agent_failed",
    "ask_timeout",
    "blank_answer",
    "budget_exceeded",
    "cancelled",
    "check_failed",
    "finish_not_called",
    "internal_error",
    "invalid_input",
    "invalid_output",
    "model_error",
    "round_limit",
    "runtime_limit",
    "tool_call_loop",
]

# A type checker accepts only the known codes. Pydantic accepts any string, so a code from another release still loads.
TaskErrorCode = Annotated[KnownTaskErrorCode, GetPydanticSchema(lambda _, handler: handler(str))]
