"""Reading `config.toml`. Each error names its fix."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
lazy import tomllib

from pydantic.fields import FieldInfo

from taskloom.domain.errors import InvalidInput
from taskloom.settings.providers import BUILTIN_PROVIDERS, get_builtin_name

type SettingFields = Mapping[str, FieldInfo]


def read_config_file(path: Path, fields: SettingFields) -> dict[str, object]:
    """Return the values in `path` by setting name, or none if it is missing. `fields` are the known settings."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read ({error.strerror}). Check TASKLOOM_HOME and who owns it.") from None
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"{path} cannot be read: {error}. {_suggest_syntax_fix(error, fields)}") from None
    config: dict[str, object] = {}
    for key, value in document.items():
        name = normalize_key(key)
        if name not in fields:
            raise InvalidInput(f"{path} has an unknown setting, {key!r}. {_suggest_key_fix(name, value, fields)}")
        if isinstance(value, dict) and (problem := _find_table_error(name, value, fields)):
            raise InvalidInput(f"{path} {problem}")
        if name == "home":
            raise InvalidInput(f"{path} cannot move the home that holds it. Set TASKLOOM_HOME instead.")
        if isinstance(value, bool) and fields[name].annotation is not bool:
            raise InvalidInput(f"{path} sets {name} to {str(value).lower()}, but it is not a switch. Give it a value.")
        if name in config:
            raise InvalidInput(f"{path} sets {name} twice. Remove one.")
        config[name] = value.strip() if isinstance(value, str) else value
    return config


def normalize_key(key: str) -> str:
    """The setting that `key` names, in any letter case, with dashes or with the variables' prefix."""
    return key.strip().lower().replace("-", "_").removeprefix("taskloom_")


def _suggest_syntax_fix(error: Exception, fields: SettingFields) -> str:
    line = error.doc.split("\n")[error.lineno - 1].strip() if isinstance(error, tomllib.TOMLDecodeError) else ""
    if header := re.match(r"\[\s*model_prices\.([^\"'\]]*[^\w\"'\]\s-][^\"'\]]*)\]", line):
        return f'Quote the model name: [model_prices."{header[1].strip()}"].'
    if (assignment := re.match(r"(?:export\s+)?(\w+)\s*[=:]", line)) and (
        advice := _suggest_variable(normalize_key(assignment[1]), fields)
    ):
        return advice
    return 'Write each setting once, as name = value; text values need quotes, as in model = "qwen3:8b".'


def _suggest_key_fix(name: str, value: object, fields: SettingFields) -> str:
    keys = [normalize_key(key) for key in value] if isinstance(value, dict) else []
    if keys and name in BUILTIN_PROVIDERS:
        return f"Write its header as [providers.{name}]."
    if advice := _suggest_variable(f"{name}_{keys[0]}" if keys and name == "temporal" else name, fields):
        return advice
    if any(key in fields for key in keys):
        return f"Settings belong at the top level: remove the [{name}] header."
    close_matches = difflib.get_close_matches(name, fields, 1)
    return f"Did you mean {close_matches[0]}?" if close_matches else "Remove it."


def _suggest_variable(name: str, fields: SettingFields) -> str | None:
    """Return the fix if `name` is read only from the environment or the command line."""
    if name in fields:
        return None
    if re.fullmatch(r"(openai_|model_|llm_)?(api_|base_|api_base_)?(url|base|endpoint)", name):
        variable = "OPENAI_BASE_URL"
    elif re.fullmatch(r"(\w+_)?api_?key|openai_key|model_key", name) and not name.startswith("temporal_"):
        builtin_name = get_builtin_name(name.partition("_")[0])
        variable = BUILTIN_PROVIDERS[builtin_name or "openai"].key_variables[0]
    elif name in ("temporal", "temporal_url", "temporal_host", "temporal_server"):
        variable = "TEMPORAL_ADDRESS"
    elif re.fullmatch(r"temporal_(address|namespace|profile|config_file|api_key|tls\w*)|(https?|no)_proxy", name):
        variable = name.upper()
    elif name == "host_token":
        variable = "TASKLOOM_HOST_TOKEN"
    elif name == "port":
        return "Remove it, and pass --port to `taskloom up` or `taskloom serve`."
    else:
        return None
    return f"Remove it, and set the environment variable {variable}."


def _find_table_error(name: str, table: dict[str, object], fields: SettingFields) -> str | None:
    if name == "providers":
        return next(filter(None, (_find_provider_error(key, value, fields) for key, value in table.items())), None)
    if name != "model_prices":
        advice = next(filter(None, (_suggest_variable(normalize_key(key), fields) for key in table)), "")
        return f"has a table [{name}], but {name} takes one value: write {name} = VALUE. {advice}".strip()
    return next(filter(None, (_find_price_error([key], value, fields) for key, value in table.items())), None)


def _find_provider_error(name: str, table: object, fields: SettingFields) -> str | None:
    if not isinstance(table, dict):
        return f"sets providers.{name} to one value. Write [providers.NAME], with base_url, api and api_key below it."
    misplaced_keys = [key for key in table if normalize_key(key) in fields.keys() - {"url", "token"}]
    if misplaced_keys:
        return f"has {misplaced_keys[0]} inside [providers.{name}]. Move it above the first [table] header."
    if unknown_keys := sorted(table.keys() - {"base_url", "api", "api_key"}):
        return f"has {unknown_keys[0]!r} inside [providers.{name}], which takes only base_url, api and api_key."
    return None


def _find_price_error(keys: list[str], value: object, fields: SettingFields) -> str | None:
    """`keys` is the path from `model_prices` to `value`. TOML splits an unquoted model name at its dots."""
    *model_name, key = keys
    if isinstance(value, dict):
        return next(filter(None, (_find_price_error([*keys, child], value[child], fields) for child in value)), None)
    if normalize_key(key) in fields:
        return f"has {key} inside a model_prices table. Move it above the first [table] header."
    if len(model_name) > 1:
        return f'has a model name that is split at its dots. Quote it: [model_prices."{".".join(model_name)}"].'
    if not model_name:
        return f'sets model_prices.{key} to one value. Write [model_prices."MODEL"], with input and output below it.'
    return None
