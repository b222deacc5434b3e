"""Exceptions as JSON error responses."""

from fastapi import FastAPI, Request, Response, status
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from temporalio.service import RPCError

from taskloom.domain.base import Model, format_validation_errors, sanitize_text
from taskloom.domain.errors import BY_STATUS, InvalidInput, TaskloomError, Unavailable, WrongShape
from taskloom.server.body_limit import build_too_large_error


class ErrorDetail(Model):
    code: str
    message: str
    reason: str | None = None


class ErrorResponse(Model):
    error: ErrorDetail


def install_error_handlers(app: FastAPI) -> None:
    for error_type in (TaskloomError, HTTPException, RequestValidationError, RPCError):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(request: Request, exception: Exception) -> Response:
    error = _to_taskloom_error(request, exception)
    status_code, headers = error.status, None
    if isinstance(exception, HTTPException):
        status_code, headers = exception.status_code, exception.headers
    if error.status == status.HTTP_401_UNAUTHORIZED:
        headers = {"WWW-Authenticate": "Bearer"}
    detail = ErrorDetail(code=error.code, message=sanitize_text(error.message), reason=error.reason)
    body = ErrorResponse(error=detail).model_dump_json(exclude_none=True)
    return Response(body, status_code, headers, media_type="application/json")


def _to_taskloom_error(request: Request, exception: Exception) -> TaskloomError:
    match exception:
        case TaskloomError():
            return exception
        case HTTPException(status_code=status.HTTP_413_CONTENT_TOO_LARGE):
            return build_too_large_error(request.scope)
        case HTTPException(status_code=status_code, detail=detail):
            return BY_STATUS.get(status_code, InvalidInput)(f"{detail}. /openapi.json lists the routes.")
        case RequestValidationError():
            return WrongShape(format_validation_errors(exception.errors()))
    return Unavailable(f"Temporal is not answering ({exception}). Try again shortly.")
