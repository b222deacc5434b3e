"""Checks that the configured models can work, before a command depends on them."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress

from taskloom.domain.errors import Conflict, TaskloomError
lazy from taskloom.llm.endpoint import Endpoint
lazy from taskloom.settings import Runtime, Settings

_STARTUP_CHECK_SECONDS = 5


async def check_models(settings: Settings, model: str | None, fallback_models: Sequence[str] | None = None) -> None:
    """Raise unless `model` or one of `fallback_models` is reachable. Each defaults to its setting."""
    fallback_models = settings.fallback_models if fallback_models is None else fallback_models
    update = {"model": model or settings.model, "fallback_models": fallback_models}
    async with aclosing(Endpoint(settings.model_copy(update=update))) as endpoint:
        await endpoint.check()


async def find_model_warning(settings: Settings) -> str | None:
    """Why neither the default model nor a fallback can work. A provider that is only slow gives no warning."""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_STARTUP_CHECK_SECONDS):
                await check_models(settings, None)
    except TaskloomError as error:
        return f"No model can work, so a task that names no other model will fail. {error.message}"
    return None


def get_runtime_url(runtime: Runtime, model: str) -> str:
    """The address to which the running `up` sends requests for `model`."""
    return Settings.from_runtime(runtime).resolve_model(model).provider.display_url


def is_configured_only_in_up(settings: Settings, runtime: Runtime, model: str) -> bool:
    """Whether the running `up` has a provider for `model` that this shell's `settings` do not describe."""
    provider, runtime_settings = settings.resolve_model(model).provider, Settings.from_runtime(runtime)
    runtime_provider = runtime_settings.resolve_model(model).provider
    if not provider.name:
        return runtime_provider.name in runtime_settings.providers and provider.display_url == runtime.model_endpoint
    is_usable = provider.display_url == runtime_provider.display_url and not provider.find_configuration_error()
    return not (is_usable or provider.name in settings.providers)


def check_same_endpoint(settings: Settings, runtime: Runtime, model: str | None = None) -> None:
    """Raise Conflict if this shell's `settings` give `model` another provider than the running `up` does."""
    model = model or settings.model or runtime.settings.get("model") or ""
    provider, runtime_url = settings.resolve_model(model).provider, get_runtime_url(runtime, model)
    if is_configured_only_in_up(settings, runtime, model):
        return
    if provider.display_url != runtime_url:
        alternative = "" if provider.name else ", or unset OPENAI_BASE_URL"
        raise Conflict(
            f"This shell names the endpoint {provider.display_url}, but the running `up` would send the task to "
            f"{runtime_url}. Restart `up` from this shell{alternative}."
        )
    if provider.name in settings.providers.keys() - Settings.from_runtime(runtime).providers.keys():
        raise Conflict(f"The running `up` started without [providers.{provider.name}]. Restart `up` from this shell.")
