"""The content of the compose file. The tests have no Docker to run it."""

from pathlib import Path

import pytest
import yaml

from taskloom.settings import Settings
from taskloom.settings.providers import BUILTIN_PROVIDERS

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.temporal.yml").read_text())["services"]
NOT_FOR_CONTAINERS = {"home", "url", "token"}  # the image sets the first, and the others are for clients


@pytest.mark.parametrize("service", ["worker", "server"])
def test_every_setting_and_provider_key_reaches_the_containers(service):
    variables = SERVICES[service]["environment"].keys()
    expected = {f"TASKLOOM_{name.upper()}" for name in Settings.model_fields.keys() - NOT_FOR_CONTAINERS}
    assert {name for name in variables if name.startswith("TASKLOOM_")} == expected
    assert {name for provider in BUILTIN_PROVIDERS.values() for name in provider.key_variables} <= variables


def test_temporal_starts_after_a_schema_of_its_own_version_and_the_app_after_the_namespace():
    image, _, version = SERVICES["temporal"]["image"].partition(":")
    assert (image, SERVICES["temporal-schema"]["image"]) == ("temporalio/server", f"temporalio/admin-tools:{version}")
    for service, job in [("temporal", "temporal-schema"), ("worker", "temporal-namespace")]:
        assert SERVICES[service]["depends_on"][job] == {"condition": "service_completed_successfully"}


def test_ports_are_published_on_loopback_only():
    assert all(port.startswith("127.0.0.1:") for service in SERVICES.values() for port in service.get("ports", []))
