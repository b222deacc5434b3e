"""The `/v1` routes and their OpenAPI description, both made from the client's use cases."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any

from fastapi import Body, FastAPI, Header, Query, Request, Response, Security
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import create_model
from pydantic_core import to_json

from taskloom.client.connection import Client, get_service_classes
from taskloom.client.routes import IDEMPOTENCY_KEY, Route
from taskloom.client.service import ROUTES
from taskloom.domain.errors import InvalidInput, WrongShape
from taskloom.server.auth import authenticate_request, watch_token
from taskloom.server.downloads import to_download_response
from taskloom.server.errors import ErrorResponse

type UseCase = Callable[..., Awaitable[object]]


def install_routes(app: FastAPI) -> None:
    # A literal path must be matched before a path with a parameter in the same position.
    for service, use_case, route in sorted(_iter_use_cases(), key=lambda case: len(case[2].path_names)):
        app.add_route(
            f"/v1{route.path}", _build_handler(service, use_case, route), [route.method], include_in_schema=False
        )

    def get_openapi_schema() -> dict[str, object]:
        if app.openapi_schema is None:
            routes = [*(_build_openapi_route(service, route) for service, _, route in _iter_use_cases()), *app.routes]
            app.openapi_schema = get_openapi(title=app.title, version=app.version, routes=routes)
        return app.openapi_schema

    app.openapi = get_openapi_schema  # type: ignore[method-assign]


def _iter_use_cases() -> Iterator[tuple[str, UseCase, Route]]:
    for service, service_class in get_service_classes().items():
        for _, use_case in inspect.getmembers(service_class, inspect.isfunction):
            if use_case in ROUTES:
                yield service, use_case, ROUTES[use_case]


def _build_handler(service: str, use_case: UseCase, route: Route) -> Callable[[Request], Awaitable[Response]]:
    async def handle_request(request: Request) -> Response:
        if "seconds" not in route.signature.parameters:
            return await call_use_case(request, await authenticate_request(request))
        async with watch_token(request) as watch:  # a long poll
            return await watch.run_until_revoked(call_use_case(request, watch.client))

    async def call_use_case(request: Request, client: Client) -> Response:
        query = {name: value for name, value in request.query_params.items() if value}
        arguments = query if route.in_query else _parse_json_object(await request.body())
        path_and_headers: dict[str, str] = dict(request.path_params)
        if misplaced := arguments.keys() & {*path_and_headers, IDEMPOTENCY_KEY}:
            raise WrongShape(f"{misplaced.pop()}: unknown key; it belongs in the path or a header")
        if IDEMPOTENCY_KEY in route.signature.parameters and (key := request.headers.get("idempotency-key")):
            path_and_headers[IDEMPOTENCY_KEY] = key.encode("latin-1").decode(
                errors="replace"
            )  # headers arrive as Latin-1
        result = await use_case(getattr(client, service), **path_and_headers, **arguments)
        if isinstance(result, bytes):
            return to_download_response(request.url.path.rpartition("/")[2], result)
        body = {route.wrap: result} if route.wrap else {} if result is None else result
        return Response(to_json(body), route.status, media_type="application/json")

    return handle_request


def _parse_json_object(body: bytes) -> dict[str, object]:
    try:
        arguments = json.loads(body.strip() or b"{}")
    except ValueError as error:
        raise WrongShape(f"The body is not JSON ({error}). Send a JSON object.") from None
    except RecursionError:
        raise InvalidInput("The body is nested too deeply. Flatten it.") from None
    if not isinstance(arguments, dict):
        raise WrongShape("The body must be a JSON object.")
    return arguments


def _build_openapi_route(service: str, route: Route) -> APIRoute:
    """A route used only to generate the OpenAPI schema. Building these is slow, so the first request for it does."""
    name = f"{service}_{route.function.__name__}"
    hints: dict[str, object] = dict.fromkeys(route.path_names, str)
    if route.model.model_fields:
        # Our models set `defer_build`, which FastAPI does not support for a body.
        body = create_model(route.model.__name__, __base__=route.model, __cls_kwargs__={"defer_build": False})
        hints["sent"] = Annotated[body, Query() if route.in_query else Body()]
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(key, keyword, annotation=hint) for key, hint in hints.items()]
    if IDEMPOTENCY_KEY in route.signature.parameters:
        header = Annotated[str | None, Header(alias="Idempotency-Key")]
        parameters.append(inspect.Parameter(IDEMPOTENCY_KEY, keyword, annotation=header, default=None))

    def endpoint() -> None: ...

    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper_fields: dict[str, Any] = {route.wrap or "": (route.return_type, ...)}
    response_model = (
        create_model(name.title().replace("_", "") + "Answer", **wrapper_fields) if route.wrap else route.return_type
    )
    return APIRoute(
        f"/v1{route.path}",
        endpoint,
        methods=[route.method],
        name=name,
        operation_id=name,
        tags=[service],
        description=inspect.getdoc(route.function),
        status_code=route.status,
        response_model=None if response_model in (bytes, type(None)) else response_model,
        responses={"4XX": {"model": ErrorResponse}, 503: {"model": ErrorResponse}},
        dependencies=[Security(HTTPBearer())],
    )
