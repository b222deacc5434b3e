"""The typed keyword arguments of `agents.create` and `agents.put`."""

import pytest
from support.typed_dicts import assert_keys_match_model

from taskloom.client.agents import AgentArguments, McpServerArguments, NewAgentArguments
from taskloom.domain.agent import AgentDefinition, McpServer


@pytest.mark.parametrize(
    ("arguments", "model", "positional"),
    [
        (NewAgentArguments, AgentDefinition, set()),
        (AgentArguments, AgentDefinition, {"name"}),
        (McpServerArguments, McpServer, set()),
    ],
)
def test_typed_keywords_match_the_model(arguments, model, positional):
    assert_keys_match_model(arguments, model, exclude=positional)
