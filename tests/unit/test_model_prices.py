"""Configured and published model prices, by provider."""

import genai_prices
import pytest

from taskloom.llm import prices
from taskloom.llm.token_counts import TokenCounts
from taskloom.settings import DEFAULT_MODEL, Settings

TOKENS = TokenCounts(1000, 10)
OPEN_MODEL = "openai/gpt-oss-120b"
PROVIDERS = {
    "home": {"base_url": "http://localhost:8000/v1"},
    "proxy": {"base_url": "http://localhost:4000/v1", "api_key": "key"},
    "gateway": {"base_url": "https://gateway.example/v1"},
    "fast": {"base_url": "https://api.cerebras.ai/v1"},
}


def create_settings(base_url="", **values):
    return Settings.parse({"providers": PROVIDERS, **values}).with_model_endpoint(base_url, "key")


def get_published_cost(provider_id, name, **tokens):
    usage = genai_prices.Usage(**{"input_tokens": 1000, "output_tokens": 10} | tokens)
    return float(genai_prices.calc_price(usage, name, provider_id=provider_id).total_price)


def test_configured_prices():
    price = {"input": 2, "output": 10, "cached_input": 1, "cache_write": 4}
    settings = create_settings(model_prices={"mine": price, OPEN_MODEL: price})
    assert prices.compute_cost(settings, "mine", TokenCounts(1_000_000, 100_000, cached=500_000)) == 2.5
    assert prices.compute_cost(settings, "gateway:mine", TokenCounts(1_000_000, cache_write=500_000)) == 3
    assert prices.compute_cost(settings, f"groq:{OPEN_MODEL}", TOKENS) == get_published_cost("groq", OPEN_MODEL)
    assert not prices.has_price(settings, "unknown")
    assert prices.has_price(settings, DEFAULT_MODEL) and prices.get_context_window(
        settings.resolve_model(DEFAULT_MODEL)
    )


@pytest.mark.parametrize(
    ("base_url", "model", "provider_id", "name"),
    [
        ("", f"groq:{OPEN_MODEL}", "groq", OPEN_MODEL),
        ("https://api.groq.com/openai/v1", OPEN_MODEL, "groq", OPEN_MODEL),
        ("", f"openrouter:{OPEN_MODEL}", "openrouter", OPEN_MODEL),
        ("", "fast:gpt-oss-120b", "cerebras", "gpt-oss-120b"),
        ("", "gemini:gemini-2.5-pro", "google", "gemini-2.5-pro"),
        ("", "gateway:openai/gpt-4o", "openai", "gpt-4o"),
        ("", "home:gpt-4o", "openai", "gpt-4o"),
    ],
)
def test_a_model_has_its_providers_price(base_url, model, provider_id, name):
    assert prices.compute_cost(create_settings(base_url), model, TOKENS) == get_published_cost(provider_id, name) > 0


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (f"home:{OPEN_MODEL}", 0),
        ("home:my-fine-tune", 0),
        (f"proxy:{OPEN_MODEL}", 0),
        ("ollama:gpt-oss:120b", 0),
        ("ollama:gpt-oss:120b-cloud", None),
        ("proxy:team-default", None),
        (f"gateway:{OPEN_MODEL}", None),
    ],
)
def test_a_local_model_is_free_and_an_unknown_hosts_has_no_price(model, expected):
    assert prices.compute_cost(create_settings(), model, TOKENS) == expected


def test_cache_writes_and_searches_are_billed():
    cost = prices.compute_cost(create_settings(), "anthropic:claude-sonnet-4-5", TokenCounts(1000, 10, 300, 600, 2))
    tokens = {"cache_read_tokens": 300, "cache_write_tokens": 600, "web_searches": 2}
    assert cost == get_published_cost("anthropic", "claude-sonnet-4-5", **tokens) > 0.02


def test_only_openrouters_reported_cost_is_used():
    assert prices.compute_cost(create_settings(), "openrouter:new/model", TOKENS, 0.5) == 0.5
    assert prices.compute_cost(create_settings(), "gateway:model", TOKENS, 0.5) is None
