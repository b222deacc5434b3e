"""A function's parameters as a JSON Schema for the model, and validation of the arguments that it sends."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import WithDefaultSchema

from taskloom.domain.base import format_validation_errors, truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.tool_defaults import Arguments, JsonObject, ResolvedArguments, add_model_defaults


class _CompactSchemaGenerator(GenerateJsonSchema):
    """Omits titles, and `null` for a parameter whose default is None, because schemas cost tokens in every round."""

    def default_schema(self, schema: WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default", ...) is None and schema["schema"]["type"] == "nullable":
            return self.generate_inner(schema["schema"]["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class ToolParameters:
    """The parameters of `function` except `skip`, plus the fields of `base`, which models its `**kwargs`.

    The return annotation and that of `skip` may use names that are undefined at run time.
    """

    def __init__(self, function: Callable[..., object], skip: str | None = None, base: type[BaseModel] | None = None):
        parameters = {
            name: parameter
            for name, parameter in inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.items()
            if name != skip and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        }
        hints = get_type_hints(function, include_extras=True, format=Format.FORWARDREF)
        used_hints = SimpleNamespace(__annotations__={name: hints.get(name, Any) for name in parameters})
        hints = get_type_hints(used_hints, include_extras=True)  # raises NameError for an undefined name
        self._name, self._base = function.__name__, base
        self._fields: dict[str, Any] = {
            name: (hints[name], ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in parameters.items()
        }

    @functools.cached_property
    def _model(self) -> type[BaseModel]:
        if self._base:
            return create_model(self._name, __base__=self._base, **self._fields)
        # Fields go under aliases, so that a parameter may be called `json` or `schema`.
        fields = {f"p_{name}": field for name, field in self._fields.items()}
        config = ConfigDict(extra="forbid", alias_generator=lambda name: name.removeprefix("p_"))
        return create_model(self._name, __config__=config, **fields)

    @functools.cached_property
    def schema(self) -> JsonObject:
        schema = self._model.model_json_schema(schema_generator=_CompactSchemaGenerator)
        return {key: value for key, value in schema.items() if key not in ("title", "description")}

    def validate_arguments(self, arguments: JsonObject) -> Arguments:
        """Convert `arguments` to the types that the function declares. Raises InvalidInput."""
        return self._get_values(self._validate_model(arguments))

    def resolve_arguments(self, arguments: JsonObject) -> ResolvedArguments:
        """One validation gives both parts, so that a `default_factory` yields the same value in each."""
        validated = self._validate_model(arguments)
        return ResolvedArguments(
            self._get_values(validated), cast(JsonObject, add_model_defaults(arguments, validated))
        )

    def _validate_model(self, arguments: JsonObject) -> BaseModel:
        try:
            return self._model.model_validate(arguments)
        except ValidationError as error:
            problem = format_validation_errors(error.errors())
        except Exception as error:  # raised by a validator or a default_factory of the tool's own
            problem = truncate_text(f"{type(error).__name__}: {error}", 1000)
        raise InvalidInput(f"Bad arguments: {problem}. Fix them and call again.")

    def _get_values(self, validated: BaseModel) -> Arguments:
        """Python applies a plain default by itself, but not one that `Field` declares."""
        if self._base:
            return {name: getattr(validated, name) for name in validated.model_fields_set}
        return {
            name: getattr(validated, f"p_{name}")
            for name, (_, default) in self._fields.items()
            if f"p_{name}" in validated.model_fields_set or default is ... or isinstance(default, FieldInfo)
        }
