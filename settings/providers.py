"""Model providers: the built-in ones, the `[providers.NAME]` tables, and which one a model name selects."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, TypedDict

from pydantic import BeforeValidator, Field, field_validator

from taskloom.domain.base import Model

OPENAI_URL = "https://api.openai.com/v1"

ApiName = Literal["responses", "chat", "anthropic"]
type BuiltinName = Literal[
    "openai", "anthropic", "gemini", "openrouter", "groq", "mistral", "deepseek", "azure", "ollama"
]
Lowercase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
ProviderName = Annotated[str, Lowercase, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]

_URL = re.compile(r"https?://(?:[^\s/]*@)?(?P<host>\[[^\]]*\]|[^\s/:]+)(?P<port>:\d+)?(?P<path>/\S*)?", re.IGNORECASE)


class BuiltinProvider(NamedTuple):
    base_url: str  # empty if each account has its own
    api: ApiName
    key_variables: tuple[str, ...]
    authority_pattern: str  # recognizes the provider under another name, or as OPENAI_BASE_URL


BUILTIN_PROVIDERS: dict[BuiltinName, BuiltinProvider] = {
    "openai": BuiltinProvider(OPENAI_URL, "responses", ("OPENAI_API_KEY",), r"(\w+\.)?api\.openai\.com"),
    "anthropic": BuiltinProvider(
        "https://api.anthropic.com/v1", "anthropic", ("ANTHROPIC_API_KEY",), r"api\.anthropic\.com"
    ),
    "gemini": BuiltinProvider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "chat",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        r"generativelanguage\.googleapis\.com",
    ),
    "openrouter": BuiltinProvider(
        "https://openrouter.ai/api/v1", "chat", ("OPENROUTER_API_KEY",), r"(\w+\.)?openrouter\.ai"
    ),
    "groq": BuiltinProvider("https://api.groq.com/openai/v1", "chat", ("GROQ_API_KEY",), r"api\.groq\.com"),
    "mistral": BuiltinProvider("https://api.mistral.ai/v1", "chat", ("MISTRAL_API_KEY",), r"\w+\.mistral\.ai"),
    "deepseek": BuiltinProvider("https://api.deepseek.com/v1", "chat", ("DEEPSEEK_API_KEY",), r"api\.deepseek\.com"),
    "azure": BuiltinProvider(
        "", "responses", ("AZURE_OPENAI_API_KEY",), r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com"
    ),
    "ollama": BuiltinProvider("http://localhost:11434/v1", "chat", ("OLLAMA_API_KEY",), r".+:11434|ollama\.com"),
}


class ProviderTableValues(TypedDict, total=False):
    """A `ProviderTable` as a dictionary."""

    base_url: str
    api: ApiName
    api_key: str


class ProviderTable(Model):
    """A `[providers.NAME]` table. An unset field has the built-in provider's value."""

    base_url: str | None = Field(None, repr=False)  # may contain a password
    api: Annotated[ApiName | None, Lowercase] = None
    api_key: str | None = Field(None, repr=False, exclude=True)  # so it is never shared through runtime.json

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and not _URL.fullmatch(url.strip()):
            raise ValueError("must be an address such as http://localhost:11434/v1")
        return url and re.sub(r"/(chat/completions|responses|messages)$", "", url.strip().rstrip("/"))


@dataclass(frozen=True)
class Provider:
    """A provider with its table, built-in values and environment variables applied."""

    name: str  # empty for the endpoint that OPENAI_BASE_URL names
    kind: BuiltinName | None  # the built-in provider whose prices and deviations apply
    base_url: str = field(repr=False)  # may contain a password
    api: ApiName
    is_api_configured: bool
    api_key: str = field(repr=False)
    key_source: str  # where the user sets the key, for error messages

    @property
    def display_url(self) -> str:
        return remove_userinfo(self.base_url)

    @property
    def url_source(self) -> str:
        return f"base_url in [providers.{self.name}]" if self.name else "OPENAI_BASE_URL"

    @property
    def api_source(self) -> str:
        return f"api in [providers.{self.name}]" if self.name else "TASKLOOM_MODEL_API"

    @property
    def is_local(self) -> bool:
        """Whether the address is this machine, or a container's host."""
        host = match["host"].lower().strip("[]") if (match := _URL.fullmatch(self.base_url)) else ""
        try:
            return ipaddress.ip_address(host).is_loopback or host == "0.0.0.0"
        except ValueError:
            return host in ("localhost", "host.docker.internal")

    def find_configuration_error(self) -> str | None:
        """Why no request to this provider can succeed, if that is known without sending one."""
        if not self.base_url:
            return "The provider azure has no address. Set AZURE_OPENAI_ENDPOINT, or run `taskloom setup`."
        if not _URL.fullmatch(self.base_url):
            return f"{self.url_source} is {self.display_url!r}. Write it like http://localhost:11434/v1."
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            return f"{self.key_source} contains a non-ASCII or control character. Copy it again."
        if not self.api_key and _detect_kind(self.base_url) not in (None, "ollama"):
            return f"{self.key_source} is not set. Set it, or run `taskloom setup`. `taskloom demo` needs no key."
        return None


class ResolvedModel(NamedTuple):
    provider: Provider
    name: str  # as the provider spells it


def get_builtin_name(name: str) -> BuiltinName | None:
    return next((builtin_name for builtin_name in BUILTIN_PROVIDERS if builtin_name == name), None)


def resolve_model(
    model: str, tables: Mapping[str, ProviderTable], default_url: str | None, default_key: str, api: ApiName | None
) -> ResolvedModel:
    """Split `model` into its provider and its name there.

    Args:
        model: `PROVIDER:NAME`, or a bare name.
        tables: The setting `providers`.
        default_url: OPENAI_BASE_URL. When it is set, only `tables` count as prefixes.
        default_key: OPENAI_API_KEY.
        api: The setting `model_api`, which applies to the default provider.
    """
    prefix, _, name = model.partition(":")
    prefix = prefix.lower()
    if not (name and (prefix in tables or (prefix in BUILTIN_PROVIDERS and not default_url))):
        if default_url:
            return ResolvedModel(_build_default_provider(default_url, default_key, api), model)
        prefix, name = "openai", model
    table = tables.get(prefix) or ProviderTable()
    if prefix != "openai":
        return ResolvedModel(_build_named_provider(prefix, table, os.environ), name)
    # OPENAI_API_KEY belongs to the endpoint of OPENAI_BASE_URL, which may be another company's.
    key_kind = _detect_kind(default_url) if default_url else "openai"
    is_foreign_key = key_kind != "openai" and (key_kind or _detect_kind(table.base_url or OPENAI_URL) == "openai")
    table = table if default_url else table.model_copy(update={"api": table.api or api})
    variables = None if is_foreign_key else {"OPENAI_API_KEY": default_key}
    return ResolvedModel(_build_named_provider(prefix, table, variables), name)


def check_provider_tables(tables: Mapping[str, ProviderTable]) -> None:
    """Raise ValueError for a table that neither is built in nor has an address."""
    for name, table in tables.items():
        if name not in BUILTIN_PROVIDERS and not table.base_url:
            raise ValueError(f"{name} needs a base_url, since it is not one of {', '.join(BUILTIN_PROVIDERS)}")


def list_provider_keys(tables: Mapping[str, ProviderTable]) -> set[str]:
    """Every key and address password in `tables`, and every key in the built-in providers' variables."""
    variables = (variable for builtin in BUILTIN_PROVIDERS.values() for variable in builtin.key_variables)
    passwords = (get_url_password(table.base_url) for table in tables.values())
    keys = (*(table.api_key for table in tables.values()), *passwords, *map(os.environ.get, variables))
    return {key.strip() for key in keys if key}


def get_url_password(url: str | None) -> str:
    """The password in `url` as it is written there. Empty if it has none."""
    return match[1] if (match := re.search(r"//[^/:]*:([^/]*)@", url or "")) else ""


def remove_userinfo(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)


def _build_default_provider(url: str, api_key: str, api: ApiName | None) -> Provider:
    kind = _detect_kind(url)
    default_api: ApiName = "responses" if kind in ("openai", "azure") else "chat"
    return Provider("", kind, url, api or default_api, api is not None, api_key, "OPENAI_API_KEY")


def _build_named_provider(name: str, table: ProviderTable, variables: Mapping[str, str] | None) -> Provider:
    """`variables` are read only for a built-in `name`, so that a key never reaches a provider with another name."""
    kind = get_builtin_name(name)
    url, api_key, key_source = table.base_url or "", table.api_key or "", f"api_key in [providers.{name}]"
    if kind:
        url = url or (os.environ.get("AZURE_OPENAI_ENDPOINT", "") if kind == "azure" else "").strip().rstrip("/")
        url = url or BUILTIN_PROVIDERS[kind].base_url
        if not api_key and variables is not None:
            names = BUILTIN_PROVIDERS[kind].key_variables
            key_source = next((variable for variable in names if variables.get(variable, "").strip()), names[0])
            api_key = variables.get(key_source, "")
    kind = kind or _detect_kind(url)
    api = table.api or (BUILTIN_PROVIDERS[kind].api if kind else "chat")
    return Provider(name, kind, _complete_url(url, kind, api), api, bool(table.api), api_key.strip(), key_source)


def _complete_url(url: str, kind: BuiltinName | None, api: ApiName) -> str:
    """Add the path that Azure's portal, Ollama's docs and Anthropic's SDK leave out of an address."""
    if not (match := _URL.fullmatch(url)):
        return url
    if api == "anthropic":
        return url if re.search(r"/v\d+$", url) else f"{url}/v1"
    return url if match["path"] else url + {"azure": "/openai/v1", "ollama": "/v1"}.get(kind or "", "")


def _detect_kind(url: str) -> BuiltinName | None:
    authority = f"{match['host']}{match['port'] or ''}".lower() if (match := _URL.fullmatch(url)) else ""
    builtins = BUILTIN_PROVIDERS.items()
    return next((kind for kind, builtin in builtins if re.fullmatch(builtin.authority_pattern, authority)), None)
