"""Which provider, address and key a model name selects."""

import os

import pytest

from taskloom.agent.model_call import select_model
from taskloom.domain.journal import ModelFailureEntry
from taskloom.settings import OPENAI_URL, SHARED_WITH_CLIENTS, Settings

HOME = {"home": {"base_url": "http://localhost:8000/v1/"}}
GATEWAY = "https://gateway.example/v1"


@pytest.fixture(autouse=True)
def provider_variables(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GROQ_API_KEY", " groq-key\n")
    monkeypatch.setenv("GOOGLE_API_KEY", "google-key")


def resolve_model(model, base_url="", **providers):
    return Settings.parse({"providers": providers}).with_model_endpoint(base_url, "default-key").resolve_model(model)


@pytest.mark.parametrize(
    ("model", "base_url", "expected"),
    [
        ("gpt-5.2", "", (OPENAI_URL, "responses", "default-key", "gpt-5.2")),
        ("ft:gpt-4o:team", "", (OPENAI_URL, "responses", "default-key", "ft:gpt-4o:team")),
        ("Groq:a/b", "", ("https://api.groq.com/openai/v1", "chat", "groq-key", "a/b")),
        ("anthropic:claude", "", ("https://api.anthropic.com/v1", "anthropic", "", "claude")),
        ("home:qwen3:8b", "", ("http://localhost:8000/v1", "chat", "", "qwen3:8b")),
        ("home:qwen3:8b", GATEWAY, ("http://localhost:8000/v1", "chat", "", "qwen3:8b")),
        ("mistral:7b", GATEWAY, (GATEWAY, "chat", "default-key", "mistral:7b")),
    ],
)
def test_a_prefix_selects_its_provider(model, base_url, expected):
    provider, name = resolve_model(model, base_url, **HOME)
    assert (provider.base_url, provider.api, provider.api_key, name) == expected


@pytest.mark.parametrize(
    ("base_url", "table_url", "expected_key"),
    [(GATEWAY, OPENAI_URL, ""), ("https://api.groq.com/openai/v1", GATEWAY, ""), (OPENAI_URL, GATEWAY, "default-key")],
)
def test_another_endpoints_key_is_not_sent_to_openai(base_url, table_url, expected_key):
    assert resolve_model("openai:m", base_url, openai={"base_url": table_url}).provider.api_key == expected_key


def test_a_password_in_an_address_is_masked_like_a_key():
    settings = Settings.parse({"providers": {"home": {"base_url": "http://user:first@localhost:8000/v1"}}})
    assert {"first", "second"} <= settings.with_model_endpoint("http://user:second@localhost/v1", "").list_model_keys()


def test_a_key_goes_only_to_its_own_provider():
    assert resolve_model("gemini:m", GATEWAY, gemini={"base_url": GATEWAY}).provider.api_key == "google-key"
    assert resolve_model("other:m", other={"base_url": "https://api.groq.com/openai/v1"}).provider.api_key == ""
    openai = resolve_model("openai:m", GATEWAY, openai={}).provider
    assert (openai.base_url, openai.api_key) == (OPENAI_URL, "")
    assert "api_key in [providers.openai] is not set" in openai.find_configuration_error()


@pytest.mark.parametrize(
    ("name", "base_url", "expected"),
    [
        ("azure", "https://team.openai.azure.com/", "https://team.openai.azure.com/openai/v1"),
        ("anthropic", "https://gateway.example/anthropic", "https://gateway.example/anthropic/v1"),
        ("ollama", " http://gpu:11434 ", "http://gpu:11434/v1"),
        ("home", "http://gpu/v1/chat/completions", "http://gpu/v1"),
    ],
)
def test_an_address_as_people_copy_it_is_completed(name, base_url, expected):
    assert resolve_model(f"{name}:m", **{name: {"base_url": base_url}}).provider.base_url == expected


def test_a_table_key_is_masked_but_never_shown_or_shared():
    settings = Settings.parse({"providers": '{"groq": {"api_key": "table-key"}}'})
    assert {"table-key", "groq-key", "google-key"} <= settings.list_model_keys()
    shown = (settings, settings.resolve_model("groq:m"), settings.model_dump(include=SHARED_WITH_CLIENTS))
    assert "table-key" not in repr(shown)


@pytest.mark.parametrize("value", ["a, home:b,a", '["a", "home:b"]', [" a ", "home:b"]])
def test_fallback_models_are_a_list_or_separated_by_commas(value):
    assert Settings.parse({"fallback_models": value}).fallback_models == ["a", "home:b"]


@pytest.mark.parametrize(
    ("failures", "throttles", "expected"),
    [
        ("a", {}, "a"),
        ("aa", {}, "b"),
        ("aabb", {}, "a"),
        ("A", {}, "b"),
        ("Abbbb", {}, "b"),
        ("aaB", {}, "a"),
        ("AB", {}, None),
        ("", {"a": 30}, "a"),
        ("", {"a": 600}, "b"),
        ("B", {"a": 600}, "a"),
    ],
)
def test_the_next_model_follows_from_the_failures(failures, throttles, expected):
    """Each letter of `failures` is a model's failure, which is final in upper case."""
    entries = [ModelFailureEntry(model=letter.lower(), is_final=letter.isupper()) for letter in failures]
    assert select_model(["a", "b"], entries, throttles) == expected
