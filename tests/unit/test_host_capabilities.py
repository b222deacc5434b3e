"""What a server sends to a host of an older release."""

import json

import pytest

from taskloom.domain import host_call as calls
from taskloom.domain.errors import InvalidInput
from taskloom.domain.host_capabilities import encode_start, list_capabilities

COMMAND = calls.RunCommand(command="true", timeout_seconds=1)


def encode_request(capabilities, **fields):
    return encode_start(calls.Start(id="1", request=calls.Request(**fields)), "laptop", capabilities)


def test_an_older_host_gets_only_the_fields_that_it_knows():
    request = json.loads(encode_request(calls.CAPABILITIES, operation=COMMAND))["request"]
    assert request.keys() == {"operation", "workspace", "hidden_allowed", "sandbox", "file_versions"}
    assert request["operation"] == {"kind": "run", "command": "true", "timeout_seconds": 1}


@pytest.mark.parametrize(
    ("fields", "capability"),
    [({"operation": COMMAND, "confined": True}, "confined"), ({"operation": calls.InspectPath(path="a")}, "inspect")],
)
def test_a_call_that_needs_a_newer_host_names_the_capability(fields, capability):
    with pytest.raises(InvalidInput, match=rf"host laptop is too old.* capability {capability}\. Upgrade taskloom"):
        encode_request(calls.CAPABILITIES, **fields)
    start = calls.Start.model_validate_json(encode_request(list_capabilities(), **fields))
    assert start.request == calls.Request(**fields)
