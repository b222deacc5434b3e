"""Assembly of the HTTP server. It is stateless, so any number may run."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from taskloom.connections.backend import Backend
from taskloom.connections.secret_key import check_secret_key
from taskloom.domain.errors import InvalidInput
from taskloom.server import answer_links, board, events, files, health, hooks, hosts, mcp, rest
from taskloom.server.body_limit import BodyLimitMiddleware
from taskloom.server.errors import install_error_handlers
from taskloom.server.telegram import poll_bots

SHUTDOWN_GRACE_SECONDS = 1


def create_app(backend: Backend, host: str, check_disk_space: Callable[[], None] | None = None) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(
        title="taskloom", version=version("taskloom"), docs_url=None, redoc_url=None, lifespan=_run_background_tasks
    )
    app.state.backend, app.state.host, app.state.check_disk_space = backend, host, check_disk_space
    rest.install_routes(app)
    for router in (events.router, files.router, health.router, hooks.router, hosts.router, answer_links.router):
        app.include_router(router)
    mcp.install_routes(app)
    board.install_routes(app)
    install_error_handlers(app)
    app.add_middleware(BodyLimitMiddleware)
    return app


@asynccontextmanager
async def run_server(
    backend: Backend, host: str, port: int, check_disk_space: Callable[[], None] | None = None
) -> AsyncIterator[str]:
    """Serve on `host` until the block exits, and yield the URL. `port` 0 selects a free port.

    `/readyz` is 503 while `check_disk_space` raises Unavailable.
    """
    await check_secret_key(backend.db, backend.cipher)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        raise InvalidInput(f"Cannot listen on {host}:{port} ({error}). Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = _Server(create_app(backend, host, check_disk_space))
    with listener:
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            while not (server.started or server_task.done()):
                await asyncio.sleep(0.01)
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await server_task


class _Server(uvicorn.Server):
    """Ends requests that outlast the grace period, such as event streams, without logging them as errors."""

    def __init__(self, app: ASGIApp) -> None:
        async def run_request(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await app(scope, receive, send)
            except asyncio.CancelledError:
                if not self.should_exit:
                    raise

        config = uvicorn.Config(
            run_request, log_config=None, access_log=False, timeout_graceful_shutdown=5, timeout_keep_alive=75
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        timer = asyncio.get_running_loop().call_later(SHUTDOWN_GRACE_SECONDS, self._abort_requests)
        try:
            await super().shutdown(sockets)
        finally:
            timer.cancel()

    def _abort_requests(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        for task in self.server_state.tasks:
            task.cancel()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals belong to the command that started this server


@asynccontextmanager
async def _run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
    polling_task = asyncio.create_task(poll_bots(app.state.backend))
    try:
        async with mcp.run_endpoint(app):
            yield
    finally:
        polling_task.cancel()
        await asyncio.wait([polling_task])
