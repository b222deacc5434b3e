"""SSRF protection: blocks requests made for a user or a model to this machine and to private networks."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

lazy import aiohttp
lazy import psutil

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput

_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_DNS_TIMEOUT_SECONDS = 5


class BlockedAddressError(InvalidInput):
    def __init__(self, host: str) -> None:
        super().__init__(f"{truncate_text(host, 100)} is a loopback, private or link-local address. Use a public one.")


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip.is_global and not ip.is_multicast
    # These IPv6 forms embed the IPv4 address that receives the packets.
    embedded_ipv4 = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
    return is_public(str(embedded_ipv4)) if embedded_ipv4 else ip.is_global and ip in _GLOBAL_UNICAST


def is_allowed(address: str) -> bool:
    """Whether `address` is public and not assigned to this machine, which may have public addresses."""
    if not is_public(address):
        return False

    ip = ipaddress.ip_address(address)
    local_addresses = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    return str(getattr(ip, "ipv4_mapped", None) or ip) not in local_addresses


def parse_host(url: str) -> str:
    """Return the host of `url` in lower case. The error omits `url`, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        if parts.hostname and parts.port != 0 and "\\" not in parts.netloc:
            return parts.hostname.rstrip(".")
    except ValueError:
        pass
    raise InvalidInput("The URL has no valid host or port. Write it like https://example.com/path.")


def is_loopback_url(url: str) -> bool:
    """Whether the host of `url` is 127.0.0.1, localhost or ::1."""
    return parse_host(url) in ("127.0.0.1", "localhost", "::1")


async def resolve_public_addresses(host: str) -> list[str]:
    """Resolve `host`, and raise if any address is blocked. Connect to the result: a second lookup may differ."""
    try:
        async with asyncio.timeout(_DNS_TIMEOUT_SECONDS):
            address_infos = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except ValueError:
        raise InvalidInput(f"{truncate_text(host, 100)!r} is not a host name. Check its spelling.") from None
    addresses = [str(address[0]) for *_, address in address_infos]
    if not all(map(is_allowed, addresses)):
        raise BlockedAddressError(host)
    return addresses


async def check_public_url(url: str) -> None:
    """Raise if the host of `url` is blocked. A name that does not resolve passes, and is checked on connection."""
    with contextlib.suppress(OSError):
        await resolve_public_addresses(parse_host(url))


def create_http_session(
    *, timeout: aiohttp.ClientTimeout, headers: Mapping[str, str] | None = None, guarded: bool = True
) -> aiohttp.ClientSession:
    """Create a session that, if `guarded`, raises BlockedAddressError before it connects to a blocked address.

    The check is on each socket, so it covers redirects and names that change their address.
    """

    connector = (
        aiohttp.TCPConnector(socket_factory=_create_checked_socket, happy_eyeballs_delay=None) if guarded else None
    )
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=timeout, headers=headers
    )


def _create_checked_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, address = target
    if not is_allowed(str(address[0])):
        raise BlockedAddressError(str(address[0]))
    return socket.socket(family, kind, protocol)
