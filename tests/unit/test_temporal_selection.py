"""Selecting a Temporal from the environment, and comparing it with a database's binding."""

from dataclasses import replace

import pytest
from support.temporal_config import write_default_config

from taskloom.connections.temporal_binding import is_same_temporal
from taskloom.connections.temporal_config import get_external_temporal_address
from taskloom.settings import Settings
from taskloom.store.temporal_binding import TemporalBinding

EXTERNAL = TemporalBinding("temporal:7233", "cluster", "default", "namespace-id", None)
EMBEDDED = replace(EXTERNAL, home_id="home")


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    return write_default_config(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("variables", "database_url", "has_embedded_data", "expected"),
    [
        ({}, None, False, None),
        ({"TEMPORAL_ADDRESS": " ", "TEMPORAL_PROFILE": ""}, None, False, None),
        ({}, "postgresql:///own", True, None),
        ({}, "postgresql:///own", False, "default.invalid:1"),
        ({"TEMPORAL_PROFILE": "team"}, None, True, "team.invalid:1"),
        ({"TEMPORAL_CONFIG_FILE": "{path}"}, None, False, "default.invalid:1"),
        ({"TEMPORAL_PROFILE": "team", "TEMPORAL_ADDRESS": "named.invalid:1"}, None, False, "named.invalid:1"),
    ],
)
def test_selecting_a_temporal(config_file, tmp_path, monkeypatch, variables, database_url, has_embedded_data, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(path=config_file))
    if has_embedded_data:
        (tmp_path / "temporal").mkdir()
    assert get_external_temporal_address(Settings(home=tmp_path, database_url=database_url)) == expected


@pytest.mark.parametrize(
    ("stored", "changes", "expected"),
    [
        (EXTERNAL, {"address": "failover:7233", "cluster_id": "replica"}, True),
        (EXTERNAL, {"namespace_id": "restarted in memory"}, True),
        (EXTERNAL, {"namespace_id": "other", "namespace": "staging"}, False),
        (EXTERNAL, {"namespace_id": "other", "cluster_id": "other"}, False),
        (EXTERNAL, {"namespace_id": "other", "home_id": "home"}, False),
        (EMBEDDED, {"namespace_id": "rebuilt", "cluster_id": "rebuilt"}, True),
        (EMBEDDED, {"namespace_id": "other", "home_id": "other"}, False),
        (EMBEDDED, {"namespace_id": "other", "home_id": None}, False),
    ],
)
def test_which_changes_are_the_same_temporal(stored, changes, expected):
    assert is_same_temporal(stored, replace(stored, **changes)) is expected
