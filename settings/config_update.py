"""Writing a provider and a model to `config.toml`, keeping its other settings and its comments."""

import os
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from taskloom.settings.config_file import normalize_key
from taskloom.settings.providers import ProviderTable


def store_provider(home: Path, name: str, table: ProviderTable, settings: Mapping[str, str | list[str]]) -> Path:
    """Replace the table `name` and `settings` in one step. Returns the file, which only this user can read."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = (home / "config.toml").resolve()  # a symbolic link stays one
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    keys = {normalize_key(key): key for key in document}
    for setting, value in settings.items():
        document[keys.get(setting, setting)] = value
    providers = document.setdefault(keys.get("providers", "providers"), tomlkit.table(is_super_table=True))
    values = {key: value for key, value in table if value}
    providers[next((key for key in providers if key.strip().lower() == name), name)] = values
    text = tomlkit.dumps(document)
    if tomllib.loads(text) != document.unwrap():  # tomlkit moves the settings after a dotted key into the new table
        text = tomlkit.dumps(document.unwrap())
    # The temporary file has mode 0600.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete_on_close=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, path)
    return path
