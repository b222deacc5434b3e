"""`fetch_url` and the address guard. Every request here goes to a listener of the test's own."""

import gzip
import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from support.common import call
from support.hosts import run_tool_calls, serve_http
from support.sample_files import build_image, build_pdf

from taskloom import network
from taskloom.domain.agent import create_default_agent
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import MB
from taskloom.tools import fetch

ARTICLE = "The harbour reopens on Monday, after three weeks of repairs to the northern wall. " * 5
HTML = f"<html><head><script>track()</script></head><body><article><p>{ARTICLE} Café.</p></article></body></html>"
WIDE_ROWS = '<tr><td colspan="100">Totals</td></tr>' + "".join(f"<tr><td>row {n}</td></tr>" for n in range(40_000))
PAGES = {
    "/article": ("text/html; charset=latin-1", HTML.encode("latin-1")),
    "/odd-charset": ("text/html; charset=no-such", HTML.encode()),
    "/empty": ("text/html", b""),
    "/data": ("application/json", '{"é": 1}'.encode()),
    "/image": ("image/png", b"\x89PNG\x00"),
    "/photo": ("application/octet-stream", build_image()),
    "/invoice.pdf": ("text/html", build_pdf("Invoice 12")),
    "/endless.zip": ("application/zip", bytes(26 * MB)),
    "/meta-charset": ("text/html", HTML.replace("<head>", '<head><meta charset="windows-1252">').encode("cp1252")),
    "/utf-16": ("text/csv", "Café, 3\n".encode("utf-16")),
    "/wide-table": ("text/html", f"<html><script>track()</script><body><table>{WIDE_ROWS}</table></html>".encode()),
    "/deep": ("text/html", b"<html><body>" + b"<div>" * 50_000 + b"At the bottom"),
    "/gzip": ("text/plain", gzip.compress(b"a" * 20 * MB) * 100),
}


class SiteHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        content_type, body = PAGES.get(self.path, ("text/plain", b"nothing here"))
        target = "/loop" if self.path == "/loop" else self.path.partition("/to?")[2]
        self.send_response(302 if target else 200 if self.path in PAGES else 404)
        self.send_header("Content-Type", content_type)
        self.send_header("Location", target)
        if self.path == "/gzip":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)


@pytest.fixture
def site():
    with serve_http(SiteHandler) as server:
        yield server


@pytest.fixture
def fetch_path(site, monkeypatch):
    """Fetches from the site as though its address were public."""
    monkeypatch.setattr(network, "is_allowed", "127.0.0.1".__eq__)
    context = SimpleNamespace(agent=create_default_agent().model_copy(update={"fetch_allow": ["*"]}))
    return lambda path: fetch.fetch_url(context, f" {site.url}{path}\n")


def test_no_spelling_of_loopback_is_fetched_even_for_an_admin(api, site):
    names = ("127.0.0.1", "LOCALHOST", "127.1", "2130706433", "[::ffff:127.0.0.1]")
    fetches = [call("fetch_url", url=f"http://{name}:{site.server_port}/data") for name in names]
    refusals = run_tool_calls(api, {"calls": fetches})
    assert site.hits == [] and len(refusals) == len(names)
    assert all("loopback, private or link-local" in refusal for refusal in refusals[:2])


async def test_a_redirect_is_checked_too(fetch_path, site, monkeypatch):
    monkeypatch.setattr(network, "is_allowed", lambda address: address == "127.0.0.1" and not site.hits)
    with socket.create_server(("127.0.0.1", 0)) as private:
        with pytest.raises(network.BlockedAddressError):
            await fetch_path(f"/to?http://127.0.0.1:{private.getsockname()[1]}/")
        private.setblocking(False)
        with pytest.raises(BlockingIOError):
            private.accept()


async def test_a_page_comes_back_as_readable_text(fetch_path):
    for path in ("/article", "/odd-charset", "/to?/article"):
        text = await fetch_path(path)
        assert "The harbour reopens" in text and "Café." in text and "<" not in text and "track()" not in text


async def test_non_html_responses_and_errors_are_described(fetch_path, monkeypatch):
    assert await fetch_path("/data") == '{"é": 1}'
    assert "has no text" in await fetch_path("/empty")
    assert await fetch_path("/gone") == "The server answered 404 Not Found.\nnothing here"
    for path, message in (("/loop", "redirects more than"), ("/to?file:///etc/hosts", "not an http")):
        with pytest.raises(InvalidInput, match=message):
            await fetch_path(path)
    monkeypatch.setattr(fetch, "MAX_PAGE_BYTES", 2)
    assert (await fetch_path("/data")).startswith('{"\n[Cut at')


async def test_a_binary_response_is_converted_whatever_its_content_type(fetch_path):
    assert [image.content for image in (await fetch_path("/photo")).images] == [build_image()]
    assert (await fetch_path("/invoice.pdf")).text == "Invoice 12"
    assert (await fetch_path("/image")).warnings[0].startswith("image cannot be shown")
    assert "over the limit of 25 MB" in (await fetch_path("/endless.zip")).warnings[0]


async def test_text_in_an_undeclared_encoding_is_decoded(fetch_path):
    assert "Café." in await fetch_path("/meta-charset")
    assert await fetch_path("/utf-16") == "Café, 3\n"


async def test_a_page_that_exceeds_the_extractors_limits_gives_its_plain_text(fetch_path):
    lines = (await fetch_path("/wide-table")).splitlines()
    assert lines[:2] == ["Totals", "row 0"] and lines[-1] == "row 39999" and len(lines) == 40_001


async def test_a_deeply_nested_page_gives_its_text(fetch_path):
    assert await fetch_path("/deep") == "At the bottom"


async def test_a_compressed_body_is_cut_at_the_size_limit(fetch_path):
    assert await fetch_path("/gzip") == "a" * fetch.MAX_PAGE_BYTES + "\n[Cut at 5 MB.]"
