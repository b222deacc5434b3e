"""Authenticating a request, and ending a long one when its credential is revoked."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from taskloom.client import Client
from taskloom.connections.backend import Backend
from taskloom.connections.context import Interface, parse_traceparent
from taskloom.domain.errors import Unauthorized
from taskloom.store import channels


async def authenticate_request(request: HTTPConnection, interface: Interface = "rest") -> Client:
    backend: Backend = request.app.state.backend
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    traceparent = parse_traceparent(request.headers.get("traceparent"))
    return await Client.authenticate(
        backend, token if scheme.lower() == "bearer" else "", interface, traceparent=traceparent
    )


@dataclass
class CredentialWatch:
    """An authenticated `client`, and a task that fails once its credential is no longer valid."""

    client: Client
    revocation: asyncio.Task[None]

    async def run_until_revoked[T](self, operation: Awaitable[T]) -> T:
        """Await `operation`. On revocation, cancel it and raise `Unauthorized`."""
        pending = asyncio.ensure_future(operation)
        try:
            await asyncio.wait([pending, self.revocation], return_when=asyncio.FIRST_COMPLETED)
            if self.revocation.done():
                self.revocation.result()
            return pending.result()
        finally:
            pending.cancel()

    async def stream_until_revoked[T](self, events: AsyncIterator[T]) -> AsyncIterator[T]:
        """Yield from `events`, and end on revocation. The response has begun, so a 401 cannot be sent."""
        with suppress(Unauthorized):
            while (event := await self.run_until_revoked(anext(events, None))) is not None:
                yield event


@asynccontextmanager
async def watch_credential[R: HTTPConnection](
    request: R, authenticate: Callable[[R], Awaitable[Client]]
) -> AsyncIterator[CredentialWatch]:
    """Call `authenticate` now, and again whenever any process changes a credential of that account."""

    async def wait_for_revocation(account_id: str) -> None:
        while True:
            change = await changes.get()
            if change.is_gap or change.key == account_id:
                await authenticate(request)

    backend: Backend = request.app.state.backend
    async with backend.db.subscribe(channels.CREDENTIALS) as changes:  # first, so that no revocation is missed
        client = await authenticate(request)
        revocation = asyncio.create_task(wait_for_revocation(client.account.id))
        try:
            yield CredentialWatch(client, revocation)
        finally:
            revocation.cancel()


def watch_token(request: HTTPConnection, interface: Interface = "rest") -> AbstractAsyncContextManager[CredentialWatch]:
    return watch_credential(request, lambda request: authenticate_request(request, interface))
