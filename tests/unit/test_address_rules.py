"""Which addresses count as public, and which URLs have a valid host."""

from types import SimpleNamespace

import psutil
import pytest

from taskloom import network
from taskloom.domain.errors import InvalidInput


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "224.0.0.1", "::",
     "::1", "fe80::1", "fd00::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"],
)  # fmt: skip
def test_a_non_public_address_is_recognized(address):
    assert not network.is_public(address)


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_a_public_address_is_recognized(address):
    assert network.is_public(address)


def test_the_machines_own_public_address_is_refused(monkeypatch):
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": [SimpleNamespace(address="93.184.216.34")]})
    assert [network.is_allowed(a) for a in ("93.184.216.34", "::ffff:93.184.216.34", "93.184.216.35")] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("url", ["", "http://", "http://host:port/", "http://[::1/", "http://a\\@b/"])
def test_a_url_without_a_valid_host_is_rejected(url):
    with pytest.raises(InvalidInput, match="no valid host"):
        network.parse_host(url)
