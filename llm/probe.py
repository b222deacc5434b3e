"""Measures the context window that an endpoint gives a model, which is often far below the published one."""

from typing import Literal, NamedTuple

from taskloom.domain.journal import UserEntry
from taskloom.llm import prices
from taskloom.llm.api import RequestOptions
from taskloom.llm.dialect import get_dialect
from taskloom.llm.endpoint import Endpoint
from taskloom.llm.errors import ContextOverflowError
from taskloom.llm.reply import Reply
from taskloom.llm.request_encoder import RequestEncoder
from taskloom.settings import ResolvedModel

PROBE_TOKENS = 36_000


class ContextWindow(NamedTuple):
    tokens: int
    how: Literal["published", "stated", "cut silently", "at least"]

    def __str__(self) -> str:
        return {
            "published": f"{self.tokens:,} tokens, as published",
            "stated": f"{self.tokens:,} tokens, as the endpoint states",
            "cut silently": f"about {self.tokens:,} tokens; the endpoint cuts longer prompts with no error",
            "at least": f"at least {self.tokens:,} tokens",
        }[self.how]


def get_published_window(model: ResolvedModel) -> ContextWindow | None:
    """The window of `model` if a built-in provider serves it. Any other server may give it a smaller one."""
    tokens = prices.get_context_window(model) if model.provider.kind not in (None, "ollama") else None
    return ContextWindow(tokens, "published") if tokens else None


async def probe_context_window(endpoint: Endpoint, model: str) -> ContextWindow:
    """Unless the window is published, this sends a prompt of PROBE_TOKENS, which a paid endpoint charges for."""
    resolved = endpoint.settings.resolve_model(model)
    if published := get_published_window(resolved):
        return published
    connection = endpoint.get_connection(resolved.provider)
    api, options = connection.get_api(resolved.name), RequestOptions(model, max_output_tokens=16)
    encoder = RequestEncoder(options, resolved.name, api, get_dialect(resolved, api.name))
    tokens = PROBE_TOKENS
    while True:
        filler = UserEntry(content="Say OK." + " one" * tokens)  # one token per word
        body = encoder.build_body([encoder.encode_entries([filler])])
        reply = Reply(lambda _: None)
        try:
            await connection.send_request(resolved.name, api, body, reply)
        except ContextOverflowError as overflow:
            if overflow.window_tokens:
                return ContextWindow(overflow.window_tokens, "stated")
            if (tokens := tokens // 2) < 256:
                raise
        else:
            was_truncated = 0 < reply.tokens.input < tokens * 0.95
            return (
                ContextWindow(reply.tokens.input, "cut silently")
                if was_truncated
                else ContextWindow(tokens, "at least")
            )
