"""Loading settings, and reading `runtime.json`."""

import json
import os

import pytest

from taskloom.client import TaskloomError
from taskloom.embedded.locks import try_lock
from taskloom.settings import SERVERS_LOCK, Runtime, Settings, SettingValues


def load_config(home, text):
    (home / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Settings.load(home=home)


def test_the_environment_overrides_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TASKLOOM_MAX_ROUNDS", " 7 ")
    monkeypatch.setenv("TASKLOOM_TOOLS", "a.py, b ,")
    settings = load_config(tmp_path, "max_rounds = 3\ndefault_timeout_min = 0.5")
    assert (settings.max_rounds, settings.default_timeout_min, settings.tools) == (7, 0.5, ["a.py", "b"])


def test_keys_and_values_are_normalized(tmp_path):
    settings = load_config(tmp_path, '\ufeffMax-Rounds = "5"\r\nTASKLOOM_LOG_LEVEL = " DEBUG"\r\n')
    assert (settings.max_rounds, settings.log_level) == (5, "debug")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model = a\n", "line 1"),
        ("max_round = 3", "Did you mean max_rounds"),
        ("max_rounds = 0", "max_rounds"),
        ("max_rounds = true", "not a switch"),
        ("model = 'a'\nMODEL = 'b'", "twice"),
        ("OPENAI_BASE_URL = 'http://localhost:11434/v1'", "environment variable OPENAI_BASE_URL"),
        ("export OPENAI_BASE_URL=http://localhost:11434/v1", "environment variable OPENAI_BASE_URL"),
        ("base_url = 'http://localhost:11434/v1'", "environment variable OPENAI_BASE_URL"),
        ("OPENAI_API_KEY = 'sk-private'", "environment variable OPENAI_API_KEY"),
        ("[openai]\napi_key = 'sk-private'", r"header as \[providers.openai\]"),
        ("anthropic_api_key = 'sk-private'", "environment variable ANTHROPIC_API_KEY"),
        ("[providers.groq]\napi_key = 'sk-private'\nmodel = 'm'", "model inside.*Move it above"),
        ("[providers.home]\nurl = 'http://localhost:1/v1'", "takes only base_url, api and api_key"),
        ("[providers.antropic]\napi_key = 'sk-private'", "antropic needs a base_url.*anthropic"),
        ("[providers.home]\nbase_url = 'localhost:11434'", "must be an address such as"),
        ("[providers.groq]\napi = 'grpc'", "'responses', 'chat' or 'anthropic'"),
        ("fallback_models = ['--danger']", "not a model name"),
        ("temporal_address = 'localhost:7233'", "environment variable TEMPORAL_ADDRESS"),
        ("temporal_api_key = 'sk-private'", "environment variable TEMPORAL_API_KEY"),
        ("model = '--danger'", "not a model name"),
        ("port = 9000", "--port"),
        ("[model_prices.gpt-4.1]\ninput = 1\noutput = 2", r'\[model_prices\."gpt-4\.1"\]'),
        ("[model_prices.qwen3:8b]\ninput = 1\noutput = 2", r'\[model_prices\."qwen3:8b"\]'),
        ("[model_prices]\ninput = 1", r'\[model_prices\."MODEL"\]'),
        ("[model_prices.a]\ninput = 1\noutput = 2\nmax_rounds = 3", "max_rounds inside.*Move it above"),
        ("[taskloom]\nmodel = 'a'", r"remove the \[taskloom\] header"),
        ("[model]\nname = 'a'", "write model = VALUE"),
        ("model = 'a'".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_cause(tmp_path, text, cause):
    with pytest.raises(TaskloomError, match=cause) as error:
        load_config(tmp_path, text)
    assert "config.toml" in error.value.message and "\n" not in error.value.message
    assert "sk-private" not in error.value.message


def test_setting_values_has_a_key_for_every_setting():
    assert SettingValues.__optional_keys__ == Settings.model_fields.keys()


def test_quoted_and_simple_model_names_have_prices(tmp_path):
    prices = "input = 1\noutput = 2\n"
    settings = load_config(tmp_path, f'[model_prices."gpt-4.1"]\n{prices}[model_prices.model]\n{prices}')
    assert {name: price.output for name, price in settings.model_prices.items()} == {"gpt-4.1": 2, "model": 2}


def test_runtime_is_read_only_while_the_lock_is_held_and_unknown_keys_are_ignored(tmp_path):
    known = dict.fromkeys(("api_url", "token", "temporal_address", "temporal_ui_url", "model_endpoint"), "")
    known |= {"database_url": "postgresql:///up", "pid": os.getpid()}
    (tmp_path / "runtime.json").write_text(json.dumps(known | {"newer": 1, "settings": {"model": "m", "newer": 1}}))
    with try_lock(tmp_path / SERVERS_LOCK):
        runtime = Runtime.read(tmp_path)
    assert Runtime.read(tmp_path) is None

    settings = Settings(max_rounds=2).with_model_endpoint("http://test/v1/", "sk-private").inherit_from(runtime)
    assert (settings.model, settings.max_rounds, settings.database_url) == ("m", 2, "postgresql:///up")
    assert (settings.get_model_base_url(), settings.get_model_api_key()) == ("http://test/v1", "sk-private")
    assert "sk-private" not in f"{settings!r}{settings.model_dump()}"
