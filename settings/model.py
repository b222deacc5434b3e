"""The Settings model. A new setting needs a field in both Settings and StackSettingValues."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict, Unpack

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator
lazy import platformdirs

from taskloom.domain.agent import ModelNames, normalize_model_name
from taskloom.domain.base import Model
from taskloom.domain.errors import InvalidInput, WrongShape
from taskloom.domain.limits import MAX_MINUTES
from taskloom.settings.config_file import read_config_file
from taskloom.settings.providers import (
    OPENAI_URL,
    ApiName,
    Lowercase,
    ProviderName,
    ProviderTable,
    ProviderTableValues,
    ResolvedModel,
    check_provider_tables,
    get_url_password,
    list_provider_keys,
    remove_userinfo,
    resolve_model,
)
from taskloom.settings.runtime import SHARED_WITH_CLIENTS, Runtime
lazy from taskloom.settings.user_modules import resolve_factory_reference

DEFAULT_MODEL = "gpt-6.2-sol"


class Price(Model):
    """Prices in US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class StackSettingValues(TypedDict, total=False):
    """SettingValues without `model`, which is the name of the first parameter of `testing.Stack`."""

    home: Path | str
    model_api: ApiName | None
    fallback_models: list[str] | str
    providers: Mapping[str, ProviderTableValues] | str
    max_concurrent_tasks: int
    max_concurrent_per_owner: int
    max_runtime_min: float
    default_timeout_min: float
    persist_history: bool
    require_finish: bool
    max_rounds: int
    model_retry_min: float
    model_rpm: float
    model_prices: Mapping[str, Mapping[str, float]] | str
    context_tokens: int | None
    max_tool_output_chars: int
    tools: list[str] | str
    sandbox: Literal["bubblewrap", "off"] | None
    sandbox_idle_min: float
    task_queue: str
    temporal_start_account: str | None
    temporal_plugins: list[str] | str
    database_url: str | None
    url: str | None
    token: str | None
    public_url: str | None
    temporal_ui_url: str | None
    telegram_api_url: str
    secret_key: str | None
    retention_days: float | None
    log_level: Literal["debug", "info", "warning", "error"]
    log_format: Literal["text", "json"]


class SettingValues(StackSettingValues, total=False):
    """The fields of Settings as keyword arguments, before validation."""

    model: str | None


class Settings(Model):
    """One process's configuration. docs/settings.md describes each field."""

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("taskloom"))
    model: str | None = None
    model_api: Annotated[ApiName | None, Lowercase] = None
    fallback_models: ModelNames = []
    providers: dict[ProviderName, ProviderTable] = {}
    max_concurrent_tasks: int = Field(4, ge=1, le=100_000)
    max_concurrent_per_owner: int = Field(0, ge=0, le=100_000)
    max_runtime_min: float = Field(0, ge=0, le=MAX_MINUTES)
    default_timeout_min: float = Field(10, gt=0, le=MAX_MINUTES)
    persist_history: bool = True
    require_finish: bool = True
    max_rounds: int = Field(30, ge=1, le=100_000)
    model_retry_min: float = Field(30, ge=0, le=MAX_MINUTES)
    model_rpm: float = Field(0, ge=0)
    model_prices: dict[str, Price] = {}
    context_tokens: int | None = Field(None, ge=256)
    max_tool_output_chars: int = Field(20_000, ge=500)
    tools: list[str] = []
    sandbox: Annotated[Literal["bubblewrap", "off"] | None, Lowercase] = None
    sandbox_idle_min: float = Field(60, ge=0, le=MAX_MINUTES)
    task_queue: str = "taskloom"
    temporal_start_account: str | None = None
    temporal_plugins: list[str] = []
    database_url: str | None = Field(None, repr=False)
    url: str | None = None
    token: str | None = Field(None, repr=False)
    public_url: str | None = None
    temporal_ui_url: str | None = None
    telegram_api_url: str = "https://api.telegram.org"
    secret_key: str | None = Field(None, repr=False)
    retention_days: float | None = Field(None, gt=0, le=36_500)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lowercase] = "info"
    log_format: Annotated[Literal["text", "json"], Lowercase] = "text"
    # Private attributes are not configuration keys, and are left out of repr() and model_dump().
    _model_base_url: str | None = PrivateAttr(None)
    _model_api_key: str | None = PrivateAttr(None)

    @classmethod
    def load(cls, **overrides: Unpack[SettingValues]) -> Self:
        """Load the settings. `overrides` take precedence over `TASKLOOM_*` variables, and those over `config.toml`."""
        variables = {name: os.environ.get(f"TASKLOOM_{name.upper()}", "").strip() for name in cls.model_fields}
        values: dict[str, Any] = {name: value for name, value in variables.items() if value} | dict(overrides)
        path = cls(**{key: values[key] for key in values.keys() & {"home"}}).home / "config.toml"
        try:
            return cls.parse(read_config_file(path, cls.model_fields) | values)
        except WrongShape as error:
            raise InvalidInput(f"Bad setting {error}. Fix it in {path} or in its TASKLOOM_ variable.") from None

    @classmethod
    def from_runtime(cls, runtime: Runtime) -> Self:
        """The settings that the running `up` shares. They have its providers' addresses, but no keys."""
        shared = {name: value for name, value in runtime.settings.items() if name in SHARED_WITH_CLIENTS}
        base_url = "" if runtime.model_endpoint == OPENAI_URL else runtime.model_endpoint
        return cls.parse(shared | {"temporal_ui_url": runtime.temporal_ui_url}).with_model_endpoint(base_url, "")

    def with_model_endpoint(self, base_url: str, api_key: str) -> Self:
        """A copy whose endpoint and key take precedence over OPENAI_BASE_URL and OPENAI_API_KEY."""
        copy = self.model_copy()
        copy._model_base_url, copy._model_api_key = base_url, api_key
        return copy

    def get_model_base_url(self, *, with_password: bool = False) -> str | None:
        """The endpoint given to `with_model_endpoint`, else OPENAI_BASE_URL."""
        if self._model_base_url is None:
            return get_configured_endpoint(with_password=with_password)
        return _normalize_endpoint(self._model_base_url, with_password=with_password)

    def get_model_api_key(self) -> str:
        """The key given to `with_model_endpoint`, else OPENAI_API_KEY. Empty if there is none."""
        return (os.environ.get("OPENAI_API_KEY", "") if self._model_api_key is None else self._model_api_key).strip()

    def list_model_keys(self) -> set[str]:
        """Every provider key that this process has."""
        password = get_url_password(self.get_model_base_url(with_password=True))
        return list_provider_keys(self.providers) | {self.get_model_api_key(), password}

    def resolve_model(self, model: str) -> ResolvedModel:
        """The provider of `model`, which is `PROVIDER:NAME` or a bare name, and its name there."""
        base_url = self.get_model_base_url(with_password=True)
        return resolve_model(model, self.providers, base_url, self.get_model_api_key(), self.model_api)

    def get_default_model(self) -> str | None:
        """The setting `model`, or else a current model if the default provider is OpenAI."""
        return self.model or (DEFAULT_MODEL if self.resolve_model("").provider.kind == "openai" else None)

    def inherit_from(self, runtime: Runtime) -> Self:
        """A copy that takes the running `up`'s value for each shared setting that is unset here."""
        inherited = self.from_runtime(runtime)
        values = {name: getattr(inherited, name) for name in inherited.model_fields_set - self.model_fields_set}
        return self.model_copy(update=values | {"database_url": runtime.database_url})

    @field_validator("home")
    @classmethod
    def _resolve_home(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str | None) -> str | None:
        try:
            return normalize_model_name(model or None)
        except InvalidInput as error:
            raise ValueError(error.message.rstrip(".")) from None

    @field_validator("temporal_plugins")
    @classmethod
    def _resolve_plugins(cls, references: list[str], info: ValidationInfo) -> list[str]:
        return [resolve_factory_reference(reference, info.data.get("home", Path())) for reference in references]

    @field_validator("tools", "temporal_plugins", mode="before")
    @classmethod
    def _split_tools(cls, tools: object) -> object:
        return [name.strip() for name in tools.split(",") if name.strip()] if isinstance(tools, str) else tools

    @field_validator("model_prices", mode="before")
    @classmethod
    def _parse_prices(cls, prices: object) -> object:
        try:
            return json.loads(prices) if isinstance(prices, str) else prices
        except ValueError:
            raise ValueError('must be JSON, such as {"my-model": {"input": 1, "output": 4}}') from None

    @field_validator("providers", "fallback_models", mode="before")
    @classmethod
    def _parse_json(cls, value: object) -> object:
        is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
        try:
            return json.loads(str(value)) if is_json else value
        except ValueError as error:
            raise ValueError(f"is not valid JSON ({error})") from None

    @field_validator("providers")
    @classmethod
    def _check_providers(cls, providers: dict[str, ProviderTable]) -> dict[str, ProviderTable]:
        check_provider_tables(providers)
        return providers

    @field_validator("url", "public_url", "temporal_ui_url", "telegram_api_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and not url.lower().startswith(("http://", "https://")):
            raise ValueError("must begin with http:// or https://")
        return url and url.rstrip("/")


def get_configured_endpoint(*, with_password: bool = False) -> str | None:
    """The model endpoint that this process's OPENAI_BASE_URL names."""
    return _normalize_endpoint(os.environ.get("OPENAI_BASE_URL", ""), with_password=with_password)


def _normalize_endpoint(url: str, *, with_password: bool) -> str | None:
    url = url.strip().rstrip("/")
    return (url if with_password else remove_userinfo(url)) or None
