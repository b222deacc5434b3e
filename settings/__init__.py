"""Settings from `TASKLOOM_*` variables and `config.toml`, and the addresses of a running `up`."""

from taskloom.settings.model import (
    DEFAULT_MODEL,
    Price,
    Settings,
    SettingValues,
    StackSettingValues,
    get_configured_endpoint,
)
from taskloom.settings.providers import OPENAI_URL, ApiName, Provider, ResolvedModel
from taskloom.settings.runtime import SERVERS_LOCK, SHARED_WITH_CLIENTS, Runtime

__all__ = [
    "DEFAULT_MODEL",
    "OPENAI_URL",
    "SERVERS_LOCK",
    "SHARED_WITH_CLIENTS",
    "ApiName",
    "Price",
    "Provider",
    "ResolvedModel",
    "Runtime",
    "SettingValues",
    "Settings",
    "StackSettingValues",
    "get_configured_endpoint",
]
