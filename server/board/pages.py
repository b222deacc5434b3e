"""What every page shares: templates, request checks, the error page and the signed-in account."""

import hashlib
import re
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from taskloom.client import Client
from taskloom.connections.backend import Backend
from taskloom.connections.context import RequestContext
from taskloom.domain.base import format_validation_errors, sanitize_text
from taskloom.domain.errors import InvalidInput, TaskloomError, Unauthorized
from taskloom.domain.task import generate_id
from taskloom.server.board import security
from taskloom.server.board.filters import FILTERS
from taskloom.server.body_limit import build_too_large_error
from taskloom.store import board_sessions

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(FILTERS)
_templates.globals["generate_id"] = generate_id


def render_template(template: str, status_code: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(sanitize_text(_templates.get_template(template).render(values)), status_code)


async def render_page(client: Client, template: str, **values: object) -> HTMLResponse:
    """Render `template` with the navigation of the signed-in account."""
    return render_template(template, account=client.account, inbox_size=await client.tasks.inbox_size(), **values)


def redirect_to(request: Request, location: str) -> Response:
    """The response to a form. board.js gets `location` as JSON, so that it can stay on the same page."""
    return JSONResponse({"location": location}) if accepts_json(request) else RedirectResponse(location, 303)


def accepts_json(request: Request) -> bool:
    return request.headers.get("accept", "").startswith("application/json")


class PageRoute(APIRoute):
    """Adds the security headers, and renders an error as a page."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            try:
                response = await handler(request)
            except TaskloomError as error:
                response = _to_error_response(request, error)
            except RequestValidationError as error:
                response = _to_error_response(
                    request, InvalidInput(f"{format_validation_errors(error.errors())}. Check the address.")
                )
            response.headers.update(security.HEADERS)
            return response

        return handle_request


def _to_error_response(request: Request, error: TaskloomError) -> Response:
    if accepts_json(request):
        return JSONResponse({"error": {"code": error.code, "message": error.message}}, error.status)
    if isinstance(error, Unauthorized) and request.method == "GET":
        path = request.url.path
        return RedirectResponse("/sign-in" if path == "/" else f"/sign-in?{urlencode({'next': path})}", 303)
    return render_template("error.html", error.status, error=error)


def create_board_router() -> APIRouter:
    return APIRouter(route_class=PageRoute, include_in_schema=False, dependencies=[Depends(security.check_request)])


def get_backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def require_sign_in(request: Request) -> Client:
    backend = get_backend(request)
    account = await board_sessions.find_by_cookie(
        backend.db, request.cookies.get(security.get_cookie_name(request), "")
    )
    if account is None:
        raise Unauthorized("You are signed out. Reload the page to sign in.")
    return Client(RequestContext(backend, account, "board"))


def normalize_field(value: str) -> str:
    """Browsers send every line end as CR LF."""
    return re.sub(r"\r\n?", "\n", sanitize_text(value)).strip()


@asynccontextmanager
async def open_form(request: Request, max_files: int = 0) -> AsyncIterator[FormData]:
    try:
        async with request.form(max_files=max_files, max_fields=50) as form:
            yield form
    except HTTPException as error:
        if error.status_code == 413:
            raise build_too_large_error(request.scope) from None
        raise InvalidInput(f"The form cannot be read: {error.detail} Shorten it, or reload the page.") from None


def get_text_fields(form: FormData) -> dict[str, str]:
    return {name: normalize_field(value) for name, value in form.items() if isinstance(value, str)}


async def _read_form(request: Request) -> dict[str, str]:
    async with open_form(request) as form:
        return get_text_fields(form)


SignedInClient = Annotated[Client, Depends(require_sign_in)]
Form = Annotated[dict[str, str], Depends(_read_form)]


def get_filled_fields(form: dict[str, str], *names: str) -> dict[str, str]:
    """The named fields that are not blank. The client checks and converts them."""
    return {name: form[name] for name in names if form.get(name)}


def get_form_key(form: dict[str, str]) -> str | None:
    """An idempotency key: resending the same form after a lost response creates nothing new."""
    return hashlib.sha256(urlencode(form).encode()).hexdigest() if form.get("form_id") else None


async def list_agent_choices(client: Client) -> list[tuple[str, str]]:
    return [(agent.id, agent.name) for agent in await client.agents.list()]
