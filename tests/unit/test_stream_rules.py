"""Stream addresses, masking, message splitting, retry delays and the channel registry."""

from datetime import timedelta
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskloom.activities.delivery import get_retry_delay
from taskloom.client.streams import StreamKeywords
from taskloom.domain.errors import InvalidInput, TooLarge
from taskloom.domain.stream import Destination, Stream, StreamChanges, mask_url, parse_address
from taskloom.messaging.registry import CHANNELS
from taskloom.messaging.telegram_bot import split_message
from taskloom.messaging.webhook import WebhookRejectedError, WebhookSettings


@pytest.mark.parametrize(
    ("address", "expected"),
    [("ops", (None, "ops")), (" Ops\r\n", (None, "ops")), ("Ada : Night Shift", ("ada", "night shift"))],
)
def test_an_address_is_normalized(address, expected):
    assert parse_address(address) == expected


@pytest.mark.parametrize("address", ["", " ", ":ops", "ada:", "a:b:c", "a/b", "..", "a\nb", "x" * 201])
def test_a_bad_address_is_refused(address):
    with pytest.raises((InvalidInput, TooLarge)):
        parse_address(address)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:pass@hooks.example/T1/key?x=1", "https://hooks.example/…"),
        ("https://${secret:HOST}/key", "https://…"),
        ("${secret:HOOK}", "${secret:HOOK}"),
    ],
)
def test_a_masked_url_contains_no_password(url, expected):
    assert mask_url(url, show_host=True) == expected


@pytest.mark.parametrize(
    ("attempt", "header", "seconds"),
    [(1, "30", 30), (7, "30", None), (1, "0", None), (1, "", None), (1, "soon", None), (1, "9" * 400, 3600)],
)
def test_retry_after_only_increases_the_delay(attempt, header, seconds):
    assert get_retry_delay(WebhookRejectedError(429, header), attempt) == (seconds and timedelta(seconds=seconds))


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text("a \n😀é", max_size=200), st.integers(2, 40))
def test_parts_fit_and_lose_nothing_but_blank_space(text, limit):
    parts = split_message(text, limit)
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 2 * limit for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


def test_every_destination_has_a_channel_and_its_fields():
    assert set(CHANNELS) == set(get_args(Destination))
    assert StreamKeywords.__annotations__.keys() == StreamChanges.model_fields.keys()
    for channel in CHANNELS.values():
        assert channel.field_name in StreamChanges.model_fields.keys() & Stream.model_fields.keys()


def test_stored_settings_keep_their_keys_and_unknown_ones():
    stored = {"sealed": "a", "shown": "b", "secret": "c", "added_later": [1]}
    assert WebhookSettings.model_validate(stored).model_dump() == stored
