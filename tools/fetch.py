"""The `fetch_url` tool."""

import asyncio
import codecs
from typing import Annotated

import aiohttp
from pydantic import Field
from yarl import URL

from taskloom import network
from taskloom.documents.conversion import convert_file
from taskloom.documents.document import Document
from taskloom.domain.agent_permissions import covers_domain
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.domain.file import MAX_FILE_BYTES, TOO_LARGE_CAUSE
from taskloom.domain.limits import KB, MB
from taskloom.domain.permissions import PermissionRequest
from taskloom.domain.rule_matching import DomainTarget
from taskloom.domain.tool_defaults import Arguments
from taskloom.domain.urls import has_url_with_domain
from taskloom.store import taint
from taskloom.tools.page_text import Page, convert_to_text
from taskloom.tools.permissions import decide_call
from taskloom.tools.tool import BuiltinToolContext, Tool, builtin_tool

MAX_PAGE_BYTES = 5 * MB
MAX_REDIRECTS = 10
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; taskloom)"}


async def _describe_fetch(context: BuiltinToolContext, arguments: Arguments) -> PermissionRequest:
    """A URL can exfiltrate text that came from a host, unless a person chose its domain."""
    domain = (_parse_url(arguments["url"]).raw_host or "").rstrip(".")
    db = context.client.backend.db
    is_allowed = any(covers_domain(allowed, domain) for allowed in context.agent.fetch_allow)
    if is_allowed or not await taint.is_tainted(db, context.task_id):
        return PermissionRequest(target=DomainTarget(domain))
    intent = await taint.get_trusted_intent(db, context.task_id)
    is_untrusted = not has_url_with_domain(intent, domain)
    return PermissionRequest(target=DomainTarget(domain), is_tainted=True, is_untrusted_domain=is_untrusted)


@builtin_tool(read_only=True, timeout=90, describe_call=_describe_fetch)
async def fetch_url(context: BuiltinToolContext, url: Annotated[str, Field(max_length=8 * KB)]) -> str | Document:
    """Fetch a public http or https URL. A web page comes back as its readable text. It also reads images and PDFs."""
    current_url = requested_url = _parse_url(url)
    async with network.create_http_session(headers=_HEADERS, timeout=aiohttp.ClientTimeout(total=30)) as session:
        for _ in range(MAX_REDIRECTS + 1):
            try:
                async with session.get(current_url, allow_redirects=False) as response:
                    if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
                        return await _read_response(response)
                    current_url = _parse_url(str(current_url.join(URL(response.headers["Location"]))))
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                raise Unavailable(f"Could not fetch from {current_url.host}: {str(error) or 'timed out'}.") from None
            if current_url.host != requested_url.host and await _requires_approval(context, current_url):
                return f"That redirects to another domain, which needs its own call: {current_url}"
    raise InvalidInput(f"The URL redirects more than {MAX_REDIRECTS} times.")


def _parse_url(url: str) -> URL:
    url = url.strip()
    try:
        parsed = URL(url if "://" in url else f"https://{url}")
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    except ValueError:
        pass
    raise InvalidInput("That is not an http or https URL. Write it like https://example.com/page.")


async def _requires_approval(context: BuiltinToolContext, url: URL) -> bool:
    """Whether fetching the redirect target `url` needs an approval. Raises Forbidden if it is denied."""
    decision = decide_call(context, "fetch_url", await _describe_fetch(context, {"url": str(url)}))
    decision.raise_if_denied()
    return decision.effect == "ask"


async def _read_response(response: aiohttp.ClientResponse) -> str | Document:
    body = await _read_up_to(response, MAX_PAGE_BYTES + 1)
    status = "" if response.ok else f"The server answered {response.status} {response.reason}.\n"
    if _is_binary(response.content_type, body):
        name = truncate_text(response.url.name or response.url.host or "", 200)
        body += await _read_up_to(response, MAX_FILE_BYTES + 1 - len(body))
        response.close()
        if len(body) > MAX_FILE_BYTES:
            return Document.from_failure(name, TOO_LARGE_CAUSE)
        document = await convert_file(name, body)
        document.text = status + document.text
        return document
    response.close()
    note = f"\n[Cut at {MAX_PAGE_BYTES // MB} MB.]" if len(body) > MAX_PAGE_BYTES else ""
    page = Page(str(response.url), response.content_type, response.charset, body[:MAX_PAGE_BYTES])
    return status + (await convert_to_text(page) or "The page has no text. It may need JavaScript.") + note


async def _read_up_to(response: aiohttp.ClientResponse, byte_count: int) -> bytes:
    try:
        return await response.content.readexactly(byte_count)
    except asyncio.IncompleteReadError as error:
        return error.partial


def _is_binary(content_type: str, body: bytes) -> bool:
    """Servers often send the wrong `content_type`, so the first bytes decide. UTF-16 text has NUL bytes too."""
    if content_type == "application/pdf" or body.startswith(b"%PDF-"):
        return True
    is_wide_text = body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return b"\0" in body[: 8 * KB] and not (is_wide_text and content_type.startswith("text/"))


TOOLS: list[Tool] = [fetch_url]
