"""Model prices and context windows, by provider. The setting `model_prices` overrides the published prices."""

import re
from functools import lru_cache

lazy import genai_prices  # slow to import, and most commands never need it
lazy from genai_prices.types import PriceCalculation

from taskloom.domain.errors import InvalidInput
from taskloom.llm.token_counts import TokenCounts
from taskloom.settings import Price, Provider, ResolvedModel, Settings

_FREE = Price(input=0, output=0)
# Only its maker serves such a model, so any other address is a gateway to it.
_PROPRIETARY_MODEL = re.compile(
    r"(^|/)((chat)?gpt-(?!oss)|o\d|claude|gemini|grok|deepseek-(chat|reasoner)$)|-latest$", re.IGNORECASE
)
# Each host sets its own price for such a model.
_OPEN_MODEL = re.compile(r"\db\b|gpt-oss|llama|qwen|gemma", re.IGNORECASE)


def compute_cost(
    settings: Settings, model: str, tokens: TokenCounts, reported_cost_usd: float | None = None
) -> float | None:
    """Dollars for `tokens`, or None if `model` has no known price. Only OpenRouter's `reported_cost_usd` is used."""
    resolved, configured = settings.resolve_model(model), settings.model_prices
    cached = min(tokens.cached, tokens.input)
    tokens = tokens._replace(cached=cached, cache_write=min(tokens.cache_write, tokens.input - cached))
    if price := configured.get(model):
        return _apply_price(price, tokens)
    if reported_cost_usd is not None and resolved.provider.kind == "openrouter":
        return reported_cost_usd
    is_free = _runs_locally(resolved)
    if not is_free and (published := _find_published_price(resolved)):
        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cached,
            cache_write_tokens=tokens.cache_write,
            web_searches=tokens.web_searches or None,
        )
        return float(published.model.calc_price(usage, published.provider).total_price)
    price = configured.get(resolved.name, _FREE if is_free else None)
    return _apply_price(price, tokens) if price else None


def has_price(settings: Settings, model: str) -> bool:
    return compute_cost(settings, model, TokenCounts()) is not None


def require_price(settings: Settings, model: str) -> None:
    if not has_price(settings, model):
        raise InvalidInput(
            f"A cost cap needs a price, and {model} has none. Add it to model_prices, or use max_total_tokens."
        )


def get_context_window(model: ResolvedModel) -> int | None:
    """The published window in tokens."""
    published = _find_published_price(model)
    return published.model.context_window if published else None


def _apply_price(price: Price, tokens: TokenCounts) -> float:
    microdollars = (tokens.input - tokens.cached - tokens.cache_write) * price.input + tokens.output * price.output
    microdollars += tokens.cached * (price.input if price.cached_input is None else price.cached_input)
    microdollars += tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
    return microdollars / 1e6


def _runs_locally(model: ResolvedModel) -> bool:
    """A server on this machine that needs a key may be a gateway, so only an open model is taken to run on it."""
    provider = model.provider
    if provider.kind == "ollama":
        return not model.name.endswith("cloud") and "ollama.com" not in provider.base_url
    if provider.kind or not provider.is_local or _PROPRIETARY_MODEL.search(model.name):
        return False
    return not provider.api_key or bool(_OPEN_MODEL.search(model.name))


@lru_cache(maxsize=256)
def _find_published_price(model: ResolvedModel) -> PriceCalculation | None:
    if price := _find_provider_price(model.provider, model.name):
        return price
    is_priced_by_maker = not model.provider.kind and not _OPEN_MODEL.search(model.name)
    if is_priced_by_maker or _PROPRIETARY_MODEL.search(model.name):
        maker, _, name = model.name.rpartition("/")  # gateways spell a model as maker/name
        return _look_up_price(name, provider_id=maker or None)
    return None


def _find_provider_price(provider: Provider, name: str) -> PriceCalculation | None:
    if provider.kind:
        return _look_up_price(name, provider_id="google" if provider.kind == "gemini" else provider.kind)
    by_url = _look_up_price(name, url=provider.display_url)
    return by_url or (_look_up_price(name, provider_id=provider.name) if provider.name else None)


def _look_up_price(name: str, *, provider_id: str | None = None, url: str | None = None) -> PriceCalculation | None:
    usage = genai_prices.Usage(input_tokens=1000)
    try:
        if url:
            price = genai_prices.calc_price(usage, name, provider_api_url=url)
        else:
            price = genai_prices.calc_price(usage, name, provider_id=provider_id)
    except LookupError:
        return None
    return price if price.total_price or name.endswith(":free") else None  # a listing may have no figures
