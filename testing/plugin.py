"""pytest fixtures. Turn them on with `pytest_plugins = ["taskloom.testing.plugin"]` in your top conftest.py."""

from collections.abc import Iterator

import pytest

from taskloom.settings import StackSettingValues
from taskloom.testing.model import ScriptedModel
from taskloom.testing.stack import Stack


@pytest.fixture(scope="session")
def taskloom_settings() -> StackSettingValues:
    """Override this fixture to pass settings to the stack, such as `{"tools": "my_tools.py"}`."""
    return {}


@pytest.fixture(scope="session")
def taskloom_model() -> Iterator[ScriptedModel]:
    """The scripted model endpoint that `taskloom_stack` calls."""
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def taskloom_stack(taskloom_model: ScriptedModel, taskloom_settings: StackSettingValues) -> Iterator[Stack]:
    """Real Temporal, Postgres, a worker and the HTTP server, shared by the whole test run."""
    with Stack(taskloom_model, **taskloom_settings) as stack:
        yield stack.up()
