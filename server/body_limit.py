"""The limit on a request's body, which is higher for the routes that take files."""

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitResponder
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskloom.domain.errors import TooLarge
from taskloom.domain.file import MAX_FILE_BYTES
from taskloom.domain.limits import MAX_REQUEST_BYTES

MAX_UPLOAD_FORM_BYTES = 4 * MAX_FILE_BYTES


class BodyLimitMiddleware:
    """Reading an oversized body raises `HTTPException(413)`, and the application's handlers write the response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = _Responder(self._app, _get_max_body_size(scope)) if scope["type"] == "http" else self._app
        await app(scope, receive, send)


class _Responder(RequestBodyLimitResponder):
    async def send_with_limit(self, message: Message) -> None:
        await self.send(message)  # the base class would replace the JSON error with plain text


def build_too_large_error(scope: Scope) -> TooLarge:
    return TooLarge(f"The request is over the limit of {_get_max_body_size(scope):,} bytes. Send less.")


def _get_max_body_size(scope: Scope) -> int:
    match scope["method"], scope["path"].split("/")[1:]:
        case "PUT", ["v1", "files"]:
            return MAX_FILE_BYTES
        case "POST", ["tasks"] | ["tasks", _, "follow-up"] if _is_multipart(scope):
            return MAX_UPLOAD_FORM_BYTES
    return MAX_REQUEST_BYTES


def _is_multipart(scope: Scope) -> bool:
    return Headers(scope=scope).get("content-type", "").startswith("multipart/")
