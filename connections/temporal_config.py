"""Which Temporal the standard `TEMPORAL_*` variables and profiles select."""

import os
from pathlib import Path

lazy from temporalio.envconfig import ClientConfig, ClientConnectConfig

from taskloom.domain.errors import InvalidInput
from taskloom.settings import Settings

DEFAULT_ADDRESS = "localhost:7233"


def get_external_temporal_address(settings: Settings) -> str | None:
    """The address of the user's own Temporal, or None if the home's embedded one is to be used.

    The Temporal CLI's default profile, which no variable selects, counts only with `database_url` and in a home that
    has no embedded Temporal.
    """
    variables = _get_variables()
    if address := variables.get("TEMPORAL_ADDRESS"):
        return address
    if "TEMPORAL_PROFILE" in variables:
        return load_connect_config().get("target_host", DEFAULT_ADDRESS)
    if "TEMPORAL_CONFIG_FILE" in variables or (settings.database_url and not (settings.home / "temporal").exists()):
        return load_connect_config().get("target_host")
    return None


def load_connect_config() -> ClientConnectConfig:
    """The selected profile, with the variables applied over it."""
    variables = _get_variables()
    config_file = variables.get("TEMPORAL_CONFIG_FILE")
    if config_file and not Path(config_file).is_file():  # the SDK would read it as empty
        raise InvalidInput(f"TEMPORAL_CONFIG_FILE names {config_file}, which is not a file. Correct or unset it.")
    try:
        return ClientConfig.load_client_connect_config(override_env_vars=variables)
    except (RuntimeError, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]  # the lines that follow quote the file, which may hold a key
        raise InvalidInput(
            f"The Temporal configuration cannot be loaded ({cause}). "
            f"Check TEMPORAL_PROFILE, the TEMPORAL_TLS_ variables and {config_file or 'temporalio/temporal.toml'}."
        ) from None


def _get_variables() -> dict[str, str]:
    """An empty variable counts as unset."""
    return {name: value.strip() for name, value in os.environ.items() if name.startswith("TEMPORAL_") and value.strip()}
