"""A model's Markdown as HTML that runs nothing and loads nothing."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markupsafe import Markup

# Parsing blocks the server, so longer text is shown as it is.
MAX_MARKDOWN_CHARS = 50_000
# Emphasis markers that are far more likely part of a name, a glob or a formula.
_LITERAL = re.compile(
    r"""__[a-z][a-z0-9_]{0,80}__            # __init__
      | (?<=[a-z0-9])\*\*?(?=[a-z0-9])      # 2*3, x**2
      | (?<!\*)\*(?=\.[a-z0-9])             # *.log
      | (?<=/)\*(?!\*) | \*\*/\*            # src/*, **/*
    """,
    re.VERBOSE | re.IGNORECASE,
)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _parse_literal(state: StateInline, silent: bool) -> bool:
    if not (match := _LITERAL.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += match[0]
    state.pos = match.end()
    return True


def _adjust_attributes(state: StateCore) -> None:
    for token in state.tokens:
        # The content security policy blocks inline styles, which is how table cells are aligned.
        if style := token.attrs.pop("style", None):
            token.attrSet("class", str(style).removeprefix("text-align:"))
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs.update(rel="noopener noreferrer nofollow", target="_blank")


# With images off, `![text](url)` becomes a link: loading it could exfiltrate data in its URL.
_parser = _Parser("js-default", {"breaks": True, "maxNesting": 20}).disable("image")
_parser.inline.ruler.before("emphasis", "literal", _parse_literal)
_parser.core.ruler.push("adjust", _adjust_attributes)


def render_markdown(text: str) -> Markup:
    if len(text) > MAX_MARKDOWN_CHARS:
        return Markup('<p class="verbatim">{}</p>').format(text)
    return Markup(_parser.render(text))
