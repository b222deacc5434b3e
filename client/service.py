"""One definition for each use case, from which come the direct call, the REST route and the remote call."""

import functools
import hashlib
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate

from pydantic_core import to_jsonable_python
lazy from temporalio.client import Client as Temporal

from taskloom.client.routes import HttpMethod, Route
from taskloom.connections.context import RequestContext
from taskloom.domain.account import ROLE_RANKS, Account, Role
from taskloom.domain.base import Model
from taskloom.domain.errors import Forbidden
from taskloom.domain.task import generate_id
lazy from taskloom.client.remote import Remote
lazy from taskloom.connections.backend import Backend
lazy from taskloom.settings import Settings
lazy from taskloom.store.database import Database

type Caller = RequestContext | Remote  # a direct connection, or a server that builds the context from the token


class CallerScope:
    """Holds a `caller`. All properties but `remote` need a direct connection."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    @property
    def remote(self) -> Remote | None:
        return None if isinstance(self.caller, RequestContext) else self.caller

    @property
    def context(self) -> RequestContext:
        if not isinstance(self.caller, RequestContext):
            raise AttributeError("This operation needs a direct connection. Connect without url.")
        return self.caller

    @property
    def backend(self) -> Backend:
        return self.context.backend

    @property
    def account(self) -> Account:
        return self.context.account


class Service(CallerScope):
    """A group of use cases. Over HTTP only its routes work. It builds a sibling directly: `Agents(self.context)`."""

    @property
    def db(self) -> Database:
        return self.backend.db

    @property
    def temporal(self) -> Temporal:
        return self.backend.temporal

    @property
    def settings(self) -> Settings:
        return self.backend.settings

    def derive_id_and_digest(self, kind: str, idempotency_key: str | None, request: object) -> tuple[str, str | None]:
        """The id for a new `kind` of object, and a digest of `request`. With no key: a random id, and None."""
        if not idempotency_key:
            return generate_id(), None
        request_json = json.dumps(to_jsonable_python(request, serialize_unknown=True), sort_keys=True)
        return _hash_text(f"{kind} {self.account.id} {idempotency_key}"), _hash_text(request_json)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


ROUTES: dict[Callable[..., object], Route] = {}


def route[S: Service, **P, R](
    method: HttpMethod,
    path: str,
    *,
    role: Role | None = None,
    fields: type[Model] | None = None,
    wrap: str | None = None,
    status: int = 200,
) -> Callable[[Callable[Concatenate[S, P], Awaitable[R]]], Callable[Concatenate[S, P], Coroutine[Any, Any, R]]]:
    """Make a method of a Service a use case, served at `/v1` + path.

    Parameters named in the path come from it; the others are the query (GET, DELETE) or the JSON body.
    `fields` is the model of the method's `**fields`, which holds only the keys that the caller sent,
    already validated. `role` is the lowest role that may call it: by default a guest may only GET.
    `wrap` names the key under which REST returns a list. The return annotation is the response's model;
    `bytes` is sent as a file, and `None` as `{}`.
    """

    def decorate(
        function: Callable[Concatenate[S, P], Awaitable[R]],
    ) -> Callable[Concatenate[S, P], Coroutine[Any, Any, R]]:
        spec = Route(method, path, function, role or ("guest" if method == "GET" else "user"), fields, wrap, status)

        @functools.wraps(function)
        async def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
            remote = self.remote
            if not remote and ROLE_RANKS[self.account.role] < ROLE_RANKS[spec.role]:
                raise Forbidden(f"This needs the {spec.role} role, and you are a {self.account.role}. Ask an admin.")
            parameters, body = spec.parse_arguments(args, kwargs)
            body_fields = {name: getattr(body, name) for name in body.model_fields_set}
            return await (
                remote.call(spec, parameters, body) if remote else spec.function(self, **parameters, **body_fields)
            )

        ROUTES[call] = spec
        return call

    return decorate
