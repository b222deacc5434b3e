"""`Client`: the services, for one account, on a direct connection to Temporal and Postgres or over HTTP."""

import dataclasses
from contextlib import AsyncExitStack
from typing import Self

lazy from temporalio.client import Client as Temporal

from taskloom.client.service import CallerScope, Service
from taskloom.connections.context import Interface, RequestContext
from taskloom.domain.account import LOCAL_ACCOUNT
from taskloom.domain.errors import InvalidInput, NotFound, Unauthorized
from taskloom.settings import Settings
lazy from taskloom.client.accounts import Accounts
lazy from taskloom.client.agents import Agents
lazy from taskloom.client.chat import Chat
lazy from taskloom.client.events import Events
lazy from taskloom.client.files import Files
lazy from taskloom.client.hosts import Hosts
lazy from taskloom.client.planner import Planner
lazy from taskloom.client.remote import Remote
lazy from taskloom.client.schedules.service import Schedules
lazy from taskloom.client.secrets import Secrets
lazy from taskloom.client.streams import Streams
lazy from taskloom.client.system import System
lazy from taskloom.client.tasks.service import Tasks
lazy from taskloom.client.triggers import Triggers
lazy from taskloom.connections.backend import Backend
lazy from taskloom.domain.task import TaskRecord
lazy from taskloom.store import accounts as account_store


def get_service_classes() -> dict[str, type[Service]]:
    """Every service, by its property's name on `Client`. This imports them all."""
    classes = (Tasks, Schedules, Triggers, Events, Streams, Chat, Accounts, Agents, Hosts, Secrets, Planner, System)
    return {service_class.__name__.lower(): service_class for service_class in classes}


class Client(CallerScope):
    """The entry point of the SDK. Each service is imported on first use, so a command loads only what it calls."""

    _connections: AsyncExitStack | None = None  # set only if this client opened them

    @classmethod
    async def connect(
        cls,
        *,
        account: str | None = None,
        url: str | None = None,
        token: str | None = None,
        settings: Settings | None = None,
        temporal_client: Temporal | None = None,
    ) -> Self:
        """Open a client. Close it with `close()` or `async with`.

        With `url`, it connects over HTTP as the account of `token`. Otherwise it connects directly, as `account`
        (an id or name), as the account of `token`, or else as `local`. `settings` defaults to those of the
        environment and the home, and supplies `url` and `token` unless `account` is given. A direct connection
        uses `temporal_client`, a connected `temporalio.client.Client`, in place of the configured Temporal.
        """
        if url and temporal_client:
            raise InvalidInput("A client over HTTP does not connect to Temporal. Give either url or temporal_client.")
        if account and (url or token):
            raise InvalidInput("A token already names its account. Give either account, or url and token.")
        if not (url and token):
            settings = settings or Settings.load()
            url, token = (None, None) if account else (url or settings.url, token or settings.token)
            url = None if temporal_client else url
        async with AsyncExitStack() as connections:
            if url:
                remote = Remote(url, token)
                connections.push_async_callback(remote.aclose)
                client = cls(remote)
            else:
                opening = Backend.open(settings or Settings.load(), temporal_client=temporal_client)
                backend = await connections.enter_async_context(opening)
                if token:
                    client = await cls.authenticate(backend, token, "python")
                else:
                    client = await cls.for_account(backend, account or LOCAL_ACCOUNT, "python")
            client._connections = connections.pop_all()
        return client

    @classmethod
    async def for_account(
        cls, backend: Backend, account: str, interface: Interface, *, task: TaskRecord | None = None
    ) -> Self:
        """A client for the account with the id or name `account`. The caller keeps ownership of `backend`."""
        if actor := await account_store.find_account(backend.db, account):
            return cls(RequestContext(backend, actor, interface, task))
        raise NotFound(f"There is no account {account!r}. `taskloom account list` shows them.")

    @classmethod
    async def authenticate(
        cls, backend: Backend, token: str, interface: Interface, *, traceparent: str | None = None
    ) -> Self:
        """A client for the account of `token`. The caller keeps ownership of `backend`."""
        if actor := await account_store.find_by_token(backend.db, token):
            return cls(RequestContext(backend, actor, interface, traceparent=traceparent))
        raise Unauthorized("The token is missing or not valid. Send `Authorization: Bearer TOKEN` with a current one.")

    def with_interface(self, interface: Interface) -> Client:
        """A client on the same connections for another `interface`. Over HTTP the server sets the interface."""
        return Client(self.remote or dataclasses.replace(self.context, interface=interface))

    async def close(self) -> None:
        """Close the connections that `connect` opened."""
        if self._connections:
            await self._connections.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def tasks(self) -> Tasks:
        return Tasks(self.caller)

    @property
    def files(self) -> Files:
        return Files(self.caller)

    @property
    def schedules(self) -> Schedules:
        return Schedules(self.caller)

    @property
    def triggers(self) -> Triggers:
        return Triggers(self.caller)

    @property
    def events(self) -> Events:
        return Events(self.caller)

    @property
    def streams(self) -> Streams:
        return Streams(self.caller)

    @property
    def chat(self) -> Chat:
        return Chat(self.caller)

    @property
    def accounts(self) -> Accounts:
        return Accounts(self.caller)

    @property
    def agents(self) -> Agents:
        return Agents(self.caller)

    @property
    def hosts(self) -> Hosts:
        return Hosts(self.caller)

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.caller)

    @property
    def planner(self) -> Planner:
        return Planner(self.caller)

    @property
    def system(self) -> System:
        return System(self.caller)
