"""The variables that a service would lack, since no shell starts it. They may be keys, so they stay in the home."""

import json
import os
import tempfile
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from taskloom.domain.errors import InvalidInput
from taskloom.settings.providers import BUILTIN_PROVIDERS

ENVIRONMENT_FILE = "service-environment.json"
_PREFIXES = ("TASKLOOM_", "TEMPORAL_", "OPENAI_", "AZURE_OPENAI_", "OTEL_", "LC_", "SSL_CERT_")
_NAMES = {
    *("PATH", "LANG", "TZ", "XDG_CACHE_HOME", "XDG_DATA_HOME", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *(name for provider in BUILTIN_PROVIDERS.values() for name in provider.key_variables),
}
_CLIENT_NAMES = {"TASKLOOM_HOME", "TASKLOOM_URL", "TASKLOOM_TOKEN", "TASKLOOM_HOST_TOKEN"}


def save_environment(home: Path) -> list[str]:
    """Store this process's variables that configure `up`, readable by this user alone. Returns their names."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if (name.upper() in _NAMES or name.startswith(_PREFIXES)) and name not in _CLIENT_NAMES
    }
    if tools := variables.get("TASKLOOM_TOOLS"):  # the service has another working directory
        sources = (source.strip() for source in tools.split(","))
        variables["TASKLOOM_TOOLS"] = ",".join(os.path.abspath(s) if os.path.isfile(s) else s for s in sources)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=home, delete=False) as temporary_file:  # mode 0600
        json.dump(variables, temporary_file, indent=2, sort_keys=True)
    os.replace(temporary_file.name, home / ENVIRONMENT_FILE)
    return sorted(variables)


def load_environment(home: Path) -> None:
    """Add the variables that `save_environment` stored, if any, to this process's."""
    path = home / ENVIRONMENT_FILE
    try:
        os.environ.update(TypeAdapter(dict[str, str]).validate_json(path.read_bytes()))
    except FileNotFoundError:
        pass
    except ValidationError:
        raise InvalidInput(f"{path} is not a JSON object of strings. Run `taskloom service install` again.") from None
