"""Signing in with a token, or with the one-time link that `taskloom open` asks for."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response

from taskloom.domain.account import Account
from taskloom.domain.errors import Unauthorized
from taskloom.server.auth import authenticate_request
from taskloom.server.board import security
from taskloom.server.board.pages import Form, create_board_router, get_backend, redirect_to, render_template
from taskloom.store import accounts, board_sessions

LINK_TTL = timedelta(minutes=2)
COOKIE_TTL = timedelta(days=30)

router = create_board_router()
# Called with a token and no cookie, so it needs none of the board's guards.
link_router = APIRouter(include_in_schema=False)


@link_router.post("/sign-in/link")
async def create_sign_in_link(request: Request) -> dict[str, str]:
    account = (await authenticate_request(request)).account
    code = await board_sessions.create_session(get_backend(request).db, account.id, "link", LINK_TTL)
    return {"path": f"/sign-in/{code}"}


@router.get("/sign-in")
async def show_sign_in(next: str = "/") -> Response:
    return render_template("sign_in.html", back=security.to_local_path(next), error_message=None)


@router.get("/sign-in/{code}")
async def sign_in_by_link(request: Request, code: str, next: str = "/") -> Response:
    if account := await board_sessions.redeem_link(get_backend(request).db, code):
        return await _start_session(request, account, next)
    error_message = "That link has been used or has expired. Run taskloom open again."
    return render_template("sign_in.html", 401, back=security.to_local_path(next), error_message=error_message)


@router.post("/sign-in")
async def sign_in_by_token(request: Request, form: Form) -> Response:
    if account := await accounts.find_by_token(get_backend(request).db, form.get("token", "")):
        return await _start_session(request, account, form.get("back"))
    raise Unauthorized("That token is not valid. Copy it again, or ask an admin for a new one.")


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    name = security.get_cookie_name(request)
    await board_sessions.delete_session(get_backend(request).db, request.cookies.get(name, ""))
    response = redirect_to(request, "/sign-in")
    response.delete_cookie(name)
    return response


async def _start_session(request: Request, account: Account, back: str | None) -> Response:
    response = redirect_to(request, security.to_local_path(back))
    response.set_cookie(
        security.get_cookie_name(request),
        await board_sessions.create_session(get_backend(request).db, account.id, "cookie", COOKIE_TTL),
        max_age=int(COOKIE_TTL.total_seconds()),
        httponly=True,
        samesite="lax",
        secure=security.is_https(request),
    )
    return response
