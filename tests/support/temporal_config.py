"""A configuration file of the Temporal CLI."""

import os

import platformdirs

PROFILES = '[profile.default]\naddress = "default.invalid:1"\n[profile.team]\naddress = "team.invalid:1"\n'


def write_default_config(tmp_path, monkeypatch):
    """Write `PROFILES` to the default path, with `tmp_path` as the home directory, and unset `TEMPORAL_*`."""
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = platformdirs.user_config_path("temporalio", ensure_exists=True) / "temporal.toml"
    path.write_text(PROFILES)
    return path
