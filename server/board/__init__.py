"""The board: pages rendered on the server from what `client/` returns."""

from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from taskloom.server.board import live, questions, schedules, sign_in, spend, tasks


class _StaticAssets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"  # revalidate each time, so that an upgrade takes effect at once
        return response


def install_routes(app: FastAPI) -> None:
    app.include_router(sign_in.link_router)
    for module in (sign_in, questions, tasks, schedules, spend, live):
        app.include_router(module.router)
    # An editable install links each file into place.
    app.mount("/static", _StaticAssets(directory=Path(__file__).parent / "static", follow_symlink=True))
