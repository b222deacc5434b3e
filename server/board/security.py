"""The board authenticates by cookie, so it must defend against CSRF and DNS rebinding."""

import ipaddress
from urllib.parse import urlsplit

from fastapi import Request

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import Forbidden
from taskloom.network import parse_host

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def check_request(request: Request) -> None:
    host = _get_host(request)
    if not _is_ip_address(host) and host not in (
        "localhost",
        request.app.state.host.lower(),
        _get_public_host(request),
    ):
        # DNS rebinding: another domain that resolves to this server would make its pages same-origin.
        raise Forbidden(
            f"The board does not answer to {truncate_text(host, 80)}. Set public_url to this address to use it."
        )
    if request.method != "GET" and not _is_from_own_page(request):
        raise Forbidden("This form was sent from another site. Open the board and send it from there.")


def get_cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, so two servers on one machine need two names."""
    _, _, port = request.headers.get("host", "").rpartition(":")
    return f"taskloom_{port}" if port.isdecimal() else "taskloom"


def is_https(request: Request) -> bool:
    """Behind a proxy the request itself is plain HTTP, but the browser's origin says what it used."""
    is_public_https = _get_public_url(request).lower().startswith("https:") and _get_host(request) == _get_public_host(
        request
    )
    return is_public_https or request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")


def to_local_path(path: str | None) -> str:
    """`path` if it is a plain path on this server, else `/`. Prevents open redirects."""
    is_plain = path and path.isascii() and path.replace("/", "").replace("-", "").isalnum()
    return path if path and is_plain and path.startswith("/") and "//" not in path else "/"


def _is_from_own_page(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send that header only to HTTPS and loopback addresses.
    origin = request.headers.get("origin", "").lower()
    return origin.partition("://")[2] in (
        request.headers.get("host", "").lower(),
        urlsplit(_get_public_url(request)).netloc or None,
    )


def _get_host(request: Request) -> str:
    return parse_host(f"//{request.headers.get('host', '')}")


def _get_public_url(request: Request) -> str:
    return request.app.state.backend.settings.public_url or ""


def _get_public_host(request: Request) -> str | None:
    return urlsplit(_get_public_url(request)).hostname


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
