"""Converting a response body to text. A hostile body can take unbounded resources, so a child process does it."""

from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser

lazy import trafilatura

from taskloom.domain.errors import TooLarge
from taskloom.domain.limits import MB
from taskloom.domain.text_encoding import decode_text
from taskloom.subprocess_pool import ResourceLimitExceeded, ResourceLimits, SubprocessPool

MAX_TEXT_CHARS = 5 * MB
_LIMITS = ResourceLimits(cpu_seconds=5, memory_bytes=512 * MB)
_POOL = SubprocessPool(_LIMITS)
_INVISIBLE_TAGS = {"script", "style", "template", "title"}
_INLINE_TAGS = {"a", "abbr", "b", "code", "em", "font", "i", "mark", "small", "span", "strong", "sub", "sup", "u"}
_CELL_TAGS = {"td", "th"}


@dataclass(frozen=True)
class Page:
    url: str
    content_type: str
    charset: str | None
    body: bytes


async def convert_to_text(page: Page) -> str:
    """Return an HTML page's main content as Markdown, or else its plain text. Other text is returned unchanged."""
    is_html = page.content_type in ("text/html", "application/xhtml+xml")
    converters = [_extract_main_content, _extract_plain_text] if is_html else [_decode_body]
    for converter in converters:
        try:
            if text := await _POOL.run(converter, page):
                return text
        except ResourceLimitExceeded, RuntimeError:
            if converter is converters[-1]:
                raise TooLarge(
                    f"The response cannot be converted to text within {_LIMITS.cpu_seconds:g} seconds of CPU time "
                    f"and {_LIMITS.memory_bytes // MB} MB. Fetch another URL."
                ) from None
    return ""


def _decode_body(page: Page) -> str:
    if page.charset:
        with suppress(LookupError, ValueError):  # the server named an encoding that does not exist
            return page.body.decode(page.charset, errors="replace")
    return decode_text(page.body).text


def _extract_main_content(page: Page) -> str:
    html = _decode_body(page)
    text = trafilatura.extract(html, url=page.url, output_format="markdown", include_links=True, favor_recall=True)
    return _truncate_text(text or "")


def _extract_plain_text(page: Page) -> str:
    parser = _PlainTextParser()
    parser.feed(_decode_body(page))
    parser.close()
    lines = (" ".join(line.split()) for line in "".join(parser.fragments).splitlines())
    return _truncate_text("\n".join(filter(None, lines)))


def _truncate_text(text: str) -> str:
    """Resolved links and padded tables can make the text far longer than the response."""
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[:MAX_TEXT_CHARS]}\n[Cut at {MAX_TEXT_CHARS:,} characters.]"


class _PlainTextParser(HTMLParser):
    """Collects visible text. It builds no tree, so nesting depth and table shape cost nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self._invisible_tag: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _INVISIBLE_TAGS:
            self._invisible_tag = self._invisible_tag or tag
        self._add_separator(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._invisible_tag:
            self._invisible_tag = None
        self._add_separator(tag)

    def handle_data(self, data: str) -> None:
        if not self._invisible_tag:
            self.fragments.append(data)

    def _add_separator(self, tag: str) -> None:
        if tag not in _INLINE_TAGS:
            self.fragments.append(" " if tag in _CELL_TAGS else "\n")
