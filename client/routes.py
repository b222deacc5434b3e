"""The description of a use case as a REST route, derived from its method's signature."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, get_type_hints

from pydantic import TypeAdapter, create_model

from taskloom.domain.account import Role
from taskloom.domain.base import Model
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import sanitize_json

type HttpMethod = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]

IDEMPOTENCY_KEY = "idempotency_key"  # a parameter of this name is sent as the Idempotency-Key header


@dataclass
class Route[R = Any]:
    method: HttpMethod
    path: str
    function: Callable[..., Awaitable[R]]
    role: Role
    fields: type[Model] | None
    wrap: str | None
    status: int

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @functools.cached_property
    def path_names(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @property
    def return_type(self) -> Any:
        return self.hints["return"]

    @functools.cached_property
    def response_adapter(self) -> TypeAdapter[R]:
        return TypeAdapter(self.return_type)

    @property
    def in_query(self) -> bool:
        return self.method in ("GET", "DELETE")

    @functools.cached_property
    def model(self) -> type[Model]:
        """The body, or for GET and DELETE the query: every parameter that is not in the path or a header."""
        excluded = {"self", IDEMPOTENCY_KEY, *self.path_names}
        declared: dict[str, Any] = {
            name: (self.hints[name], ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in self.signature.parameters.items()
            if name not in excluded and parameter.kind is not parameter.VAR_KEYWORD
        }
        if self.fields and not declared:
            return self.fields
        name = self.function.__qualname__.title().replace(".", "").replace("_", "")
        return create_model(name, __base__=self.fields or Model, **declared)

    def parse_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Model]:
        """Split a call's arguments into its path and header values, and the rest, validated as `model`."""
        if len(args) >= len(self.signature.parameters):
            raise TypeError(f"{self.function.__qualname__}() was given too many positional arguments")
        names = list(self.signature.parameters)[1 : len(args) + 1]
        arguments = sanitize_json(dict(zip(names, args, strict=True)) | kwargs)
        parameters = {name: arguments.pop(name) for name in (*self.path_names, IDEMPOTENCY_KEY) if name in arguments}
        if blank := [
            name
            for name in self.path_names
            if not isinstance(parameters.get(name), str) or not parameters[name].strip()
        ]:
            raise InvalidInput(f"{blank[0]} is missing. Give it as text.")
        return parameters, self.model.parse(arguments)
