"""`taskloom setup`: choose a provider, a key and a model, try them, and store them."""

import os
import re
import signal
import sys
from contextlib import aclosing
from typing import Annotated

import typer

from taskloom.cli.connection import find_local_runtime
from taskloom.cli.output import print_status
from taskloom.cli.typer_helpers import async_command
from taskloom.domain.errors import InvalidInput, TaskloomError
lazy from taskloom.agent.model_trial import try_tool_call
lazy from taskloom.domain.agent import normalize_model_name
lazy from taskloom.domain.base import truncate_text
lazy from taskloom.embedded.on_demand import is_on_demand
lazy from taskloom.llm.endpoint import Endpoint
lazy from taskloom.settings import DEFAULT_MODEL, Provider, Settings
lazy from taskloom.settings.config_update import store_provider
lazy from taskloom.settings.providers import BUILTIN_PROVIDERS

_MAX_KEY_CHARS = 8192
_MAX_LISTING_CHARS = 1500


@async_command
async def setup(
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="A built-in provider, or a name for one of your own.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The provider's name for the model.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="The provider's address.")] = None,
    api: Annotated[str | None, typer.Option(metavar="NAME", help="chat, responses or anthropic.")] = None,
    fallback: Annotated[bool, typer.Option("--fallback", help="Add it to fallback_models; keep the default.")] = False,
) -> None:
    """Choose a provider, a key and a model, try them, and store them.

    In a terminal it asks for what the options leave out. Otherwise it reads the key from stdin.
    If they do not work, it stores nothing and exits with 1.
    """
    await _run_setup(Settings.load(), provider, model, base_url, api, is_fallback=fallback)


async def offer_setup() -> None:
    """In a terminal, offer to run `setup` if no model is set and this command would start the worker."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    settings = Settings.load()
    if settings.model or settings.url or settings.database_url or find_local_runtime(settings):
        return
    if settings.get_default_model() and settings.resolve_model("").provider.api_key:
        return
    if _prompt("No model is set. Set one up now? (y/n)", "y").lower().startswith("y"):
        await _run_setup(settings, None, None, None, None)


async def _run_setup(
    settings: Settings,
    name: str | None,
    model: str | None,
    base_url: str | None,
    api: str | None,
    *,
    is_fallback: bool = False,
) -> None:
    name = _select_provider_name(settings, name, model, base_url)
    try:
        settings = _add_table(settings, name, base_url, api)
        async with aclosing(Endpoint(settings)) as endpoint:
            model = await _select_model(endpoint, name, model)
            fallback_models = [*settings.fallback_models, model] if is_fallback else []
            fallback_models = Settings.parse({"fallback_models": fallback_models}).fallback_models
            print_status(f"Trying {model} at {_get_provider(settings, name).display_url} ...")
            problem = await try_tool_call(endpoint, model)
    except TaskloomError as error:
        raise InvalidInput(f"Nothing was stored. {error.message}") from None
    setting, value = ("fallback_models", fallback_models) if is_fallback else ("model", model)
    path = store_provider(settings.home, name, settings.providers[name], {setting: value})
    print_status(f"Warning: {problem}" if problem else "It works.")
    print_status(
        f"Stored {model} as {'a fallback' if is_fallback else 'the default'} model in {path}, which only you can read."
    )
    for variable in (f"TASKLOOM_{setting.upper()}", "TASKLOOM_PROVIDERS"):
        if os.environ.get(variable, "").strip():
            print_status(f"Warning: {variable} is set, and overrides that file. Unset it.")
    if find_local_runtime(settings) and not is_on_demand(settings.home):
        print_status("Restart `taskloom up` to use it.")


def _select_provider_name(settings: Settings, name: str | None, model: str | None, base_url: str | None) -> str:
    prefix, separator, _ = (model or "").lower().partition(":")
    known_names = list(dict.fromkeys((*BUILTIN_PROVIDERS, *settings.providers)))
    if not name and separator and prefix in known_names and not base_url:
        return prefix
    if not name and sys.stdin.isatty():
        print_status(f"Providers: {', '.join(known_names)}. For any other server, make up a name.")
        with_key = (name for name, builtin in BUILTIN_PROVIDERS.items() if any(map(os.getenv, builtin.key_variables)))
        name = _prompt("Provider", next(with_key, None))
    if not name:
        raise InvalidInput(f"Give --provider: one of {', '.join(known_names)}, or a name of your own with --base-url.")
    return name.strip().lower()


def _add_table(settings: Settings, name: str, base_url: str | None, api: str | None) -> Settings:
    """`settings` with the table to try. A stored key is kept only for the address at which it was stored."""
    stored = dict(settings.providers.get(name) or {})
    needs_url = name not in BUILTIN_PROVIDERS or (name == "azure" and not os.environ.get("AZURE_OPENAI_ENDPOINT"))
    if needs_url and not (base_url or stored.get("base_url")):
        if not sys.stdin.isatty():
            raise InvalidInput(f"{name} has no built-in address. Give --base-url, or check --provider.")
        base_url = _prompt("Its address, such as http://localhost:8000/v1")
    values = stored | {key: value for key, value in (("base_url", base_url), ("api", api)) if value}

    def apply_values() -> Settings:
        tables = Settings.parse({"providers": {name: values}}).providers
        return settings.model_copy(update={"providers": settings.providers | tables})

    if stored and _get_provider(apply_values(), name).base_url != _get_provider(settings, name).base_url:
        values["api_key"] = None
    values["api_key"] = _read_key(_get_provider(apply_values(), name)) or values.get("api_key")
    return apply_values()


def _read_key(provider: Provider) -> str:
    """The key that is typed or piped, without quotes or a leading `NAME=`. Empty keeps the current one."""
    if not sys.stdin.isatty():
        text = sys.stdin.readline(_MAX_KEY_CHARS)
    elif provider.kind == "ollama" and provider.is_local:
        return ""
    else:
        hint = (
            f" (Enter uses {provider.key_source})" if provider.api_key else "" if provider.kind else " (if it has one)"
        )
        text = _prompt(f"Key{hint}", "", is_hidden=True)
    return re.sub(r"^((export\s+)?[A-Z_]+_KEY\s*=\s*|Bearer\s+)", "", text.strip("\ufeff \t\r\n")).strip("\"'")


async def _select_model(endpoint: Endpoint, provider_name: str, name: str | None) -> str:
    """Return `PROVIDER:NAME`."""
    provider = _get_provider(endpoint.settings, provider_name)
    default = DEFAULT_MODEL if provider.kind == "openai" else None
    if not name:
        names = await endpoint.get_connection(provider).list_models()
        listing = (
            f"It offers: {truncate_text(', '.join(names), _MAX_LISTING_CHARS)}" if names else "It lists no models."
        )
        default = names[0] if len(names) == 1 else default
        if sys.stdin.isatty():
            print_status(listing)
            name = _prompt("Model", default)
        elif not (name := default):
            raise InvalidInput(f"Give --model. {listing}")
    name = normalize_model_name(name) or ""
    has_prefix = name.lower().startswith(f"{provider_name}:")
    return f"{provider_name}:{name.partition(':')[2] if has_prefix else name}"


def _get_provider(settings: Settings, name: str) -> Provider:
    return settings.resolve_model(f"{name}:*").provider


def _prompt(text: str, default: str | None = None, *, is_hidden: bool = False) -> str:
    # asyncio turns the first Ctrl-C into a cancellation, which a blocked read would not see.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = typer.prompt(text, default=default, hide_input=is_hidden, show_default=bool(default), err=True)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    return str(answer).strip()
