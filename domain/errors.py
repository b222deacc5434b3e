"""Every error that taskloom shows to a user. Each message names the cause and the fix."""

from typing import ClassVar, Literal

type ErrorCode = Literal[
    "error",
    "invalid_input",
    "unauthorized",
    "forbidden",
    "not_found",
    "conflict",
    "too_large",
    "unavailable",
    "model_error",
]
type ErrorReason = Literal[
    # A recurrence rule was rejected.
    "malformed",
    "never",
    "once",
    "too_frequent",
    # A task cannot start. A scheduled run stores these as its `error_code`.
    "budget_exceeded",
    "host_not_found",
    "host_not_owned",
    "host_offline",
    "managed_sandbox_unavailable",
    "no_online_host",
    # A reply was rejected.
    "repeated_answer",
    # A thread cannot be continued.
    "no_transcript",
    "not_newest",
    "thread_open",
]


class TaskloomError(Exception):
    """`code` and `status` are those of the REST response. `reason`, if set, is a more specific cause."""

    code: ClassVar[ErrorCode] = "error"
    status: ClassVar[int] = 500

    def __init__(self, message: str, *, reason: ErrorReason | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason


class InvalidInput(TaskloomError):
    code, status = "invalid_input", 400


class WrongShape(InvalidInput):
    """A missing or unknown key, or a value of the wrong type."""

    status = 422


class Unauthorized(TaskloomError):
    code, status = "unauthorized", 401


class Forbidden(TaskloomError):
    code, status = "forbidden", 403


class NotFound(TaskloomError):
    code, status = "not_found", 404


class Conflict(TaskloomError):
    code, status = "conflict", 409


class TaskStatusError(Conflict):
    """A status change that the transition table forbids."""


class TooLarge(TaskloomError):
    code, status = "too_large", 413


class Unavailable(TaskloomError):
    code, status = "unavailable", 503


class OutcomeUnknown(Unavailable):
    """A call was interrupted, so it may or may not have taken effect."""


BY_STATUS: dict[int, type[TaskloomError]] = {
    error_class.status: error_class
    for error_class in (InvalidInput, WrongShape, Unauthorized, Forbidden, NotFound, Conflict, TooLarge, Unavailable)
}
