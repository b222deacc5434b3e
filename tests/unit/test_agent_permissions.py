"""What an agent's `fetch_allow` covers, and whether one agent's permissions are within another's."""

import pytest

from taskloom.domain.agent import Agent
from taskloom.domain.agent_permissions import covers_domain, is_within_permissions


def test_fetch_allow_covers_an_international_domain_in_either_spelling():
    assert covers_domain("Bücher.invalid", "xn--bcher-kva.invalid") and covers_domain(
        "xn--bcher-kva.invalid", "xn--bcher-kva.invalid"
    )


@pytest.mark.parametrize(
    ("allowed", "covered"),
    [("example.com", True), ("*.Example.com ", True), ("https://docs.example.com/a", True), ("*", True),
     ("example.com:8443", True), ("ample.com", False), ("", False), ("https://example.com@other.invalid", False),
     ("other.invalid/?to=https://example.com", False)],
)  # fmt: skip
def test_fetch_allow_covers_a_domain_and_its_subdomains(allowed, covered):
    assert covers_domain(allowed, "docs.example.com") is covered


def define_mcp_server(**fields):
    return {"mcp_servers": [{"name": "git", "command": "git-server"} | fields]}


@pytest.mark.parametrize(
    ("requested", "own", "allowed"),
    [
        ({"tools": [" Read_File", "ask_user", "read_f*"]}, {"tools": ["read_*"]}, True),
        ({}, {"tools": ["*"]}, True),
        ({"tools": ["*_file"]}, {"tools": ["read_*"]}, False),
        ({"tools": ["a*"]}, {"tools": ["a?"]}, False),
        ({"fetch_allow": ["https://docs.example.com/"]}, {"fetch_allow": ["example.com"]}, True),
        ({"fetch_allow": ["*"]}, {"fetch_allow": ["example.com"]}, False),
        (define_mcp_server(tools=["status"], approval=["*"]), define_mcp_server(), True),
        (define_mcp_server(), {}, False),
        (define_mcp_server(), define_mcp_server(tools=["status"]), False),
        (define_mcp_server(approval=[]), define_mcp_server(), False),
        (define_mcp_server(), define_mcp_server(approval=["status"]), False),
        (define_mcp_server(args=["--all"]), define_mcp_server(), False),
    ],
)
def test_an_agent_is_within_the_permissions_of_another(requested, own, allowed):
    assert is_within_permissions(*(Agent(id="a", name="a", **fields) for fields in (requested, own))) is allowed
