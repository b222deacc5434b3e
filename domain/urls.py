"""Finding the domains of the URLs that a person wrote in a text."""

import re

lazy from yarl import URL

# Besides ASCII delimiters: quotation marks, dashes, the ellipsis, and CJK and full-width punctuation.
_DELIMITERS = r"""\s/?#\\<>"`,\[\]{}|\u00ab\u00bb\u2010-\u2027\u3000-\u303f\uff01-\uff0f\uff1a-\uff20"""
_AUTHORITY = rf"(?:[^{_DELIMITERS}]*@)?(?P<host>\[[0-9a-f:.]+\]|[^{_DELIMITERS}'();:*!@]*+)(?P<port>:\w++)?"
# A path ends at white space or a quote, and before the next item of a list of Markdown links or quoted strings.
_PATH = r"""[/?#](?:(?!\]\(|\)[,;|]?\[|',)[^\s<>"`])*+"""
# Matches consume the path, with or without a scheme, so a URL nested in another's path or query is skipped.
_URL = re.compile(
    rf"(?<![a-z])(?P<scheme>[a-z]++)://{_AUTHORITY}(?:{_PATH})?|\.[a-z0-9]++(?::\d++)?{_PATH}", re.IGNORECASE
)


def normalize_domain(host: str) -> str:
    """Return `host` as a request names it: in lower case and IDNA, with no final dot. Empty if it is invalid."""
    try:
        return (URL.build(scheme="http", host=host.strip("[]")).raw_host or "").rstrip(".")
    except ValueError:
        return ""


def has_url_with_domain(text: str, domain: str) -> bool:
    """Whether `text` has an http or https URL whose host is the normalized `domain`, with or without `www.`.

    A bare name does not count: `notes.md` is a file name as well as a domain.
    """
    hosts = {
        match["host"].rstrip("._~")
        for match in _URL.finditer(text)
        if (match["scheme"] or "").lower() in ("http", "https") and (match["port"] or ":0")[1].isdigit()
    }
    return any(normalize_domain(host).removeprefix("www.") == domain.removeprefix("www.") for host in hosts)
