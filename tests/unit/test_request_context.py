"""Validating the `traceparent` header of a request."""

import pytest

from taskloom.connections.context import parse_traceparent

TRACE_ID, SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{SPAN_ID}-01"


def test_a_valid_traceparent_is_kept():
    assert parse_traceparent(TRACEPARENT) == TRACEPARENT


@pytest.mark.parametrize(
    "header",
    [
        None,
        "",
        TRACEPARENT.upper(),
        TRACEPARENT + "\n",
        f"ff-{TRACE_ID}-{SPAN_ID}-01",
        f"00-{'0' * 32}-{SPAN_ID}-01",
        f"00-{TRACE_ID}-{'0' * 16}-01",
    ],
)
def test_an_invalid_traceparent_is_ignored(header):
    assert parse_traceparent(header) is None
