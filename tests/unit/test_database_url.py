"""`database_url` is read as libpq reads it, or rejected by the parameter's name."""

import pytest

from taskloom.domain.errors import InvalidInput
from taskloom.store.connection import DatabaseAddress

BASE_URL = "postgresql://user:secret@127.0.0.1/taskloom"


@pytest.mark.parametrize(
    ("query", "expected_query", "expected_timeout_seconds"),
    [
        ("", "", 10),
        ("?connect_timeout=3&sslmode=require&", "?sslmode=require", 3),
        ("?connect_timeout=0", "", 86_400),
        ("?channel_binding=prefer&gssencmode=disable&client_encoding=UTF8&pgbouncer=false", "", 10),
        ("?ssl=true&password=a+b", "?password=a%2Bb&sslmode=require", 10),
    ],
)
def test_supported_parameters(query, expected_query, expected_timeout_seconds):
    address = DatabaseAddress.parse(BASE_URL + query)
    assert (address.dsn, address.timeout_seconds) == (BASE_URL + expected_query, expected_timeout_seconds)


def test_system_roots_verify_the_server():
    assert DatabaseAddress.parse(f"{BASE_URL}?sslrootcert=system") == DatabaseAddress(BASE_URL, 10, True)


@pytest.mark.parametrize(
    "query",
    [
        "channel_binding=require",
        "pgbouncer=true",
        "connect_timeout=10s",
        "keepalives_idle=30",
        "gssencmode=require",
        "sslrootcert=system&sslmode=require",
    ],
)
def test_other_parameters_are_rejected_by_name(query):
    with pytest.raises(InvalidInput, match=query.partition("=")[0]) as raised:
        DatabaseAddress.parse(f"{BASE_URL}?{query}")
    assert "secret" not in raised.value.message
