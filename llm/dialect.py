"""What one model at one provider accepts. `workarounds.py` corrects these assumptions when a request is rejected."""

import re

from taskloom.domain.base import Model
from taskloom.domain.errors import InvalidInput
from taskloom.llm.media import MediaSupport
from taskloom.settings import ApiName, ResolvedModel, Settings

_MISTRAL_MODEL = re.compile("[sx]tral", re.IGNORECASE)  # Mistral, Mixtral, Codestral, Devstral and the rest
# Other models' servers constrain the whole turn to a response format, so that no tool can be called, or reject it.
_MODEL_WITH_RESPONSE_FORMAT = re.compile(r"(^|/)(gpt-\d|o\d|claude|gemini-(?![12]\.))", re.IGNORECASE)
_MAX_OPENAI_TOOLS = 128


class Dialect(Model):
    """Each field that differs from `get_dialect`'s value is stored with the turn, so the names must not change."""

    accepts_images: bool = True
    accepts_pdfs: bool = False
    accepts_response_format: bool = False
    accepts_stream_options: bool = True
    accepts_cache_control: bool = False  # at the top level of the request
    accepts_json_schema: bool = True  # False: only the OpenAPI subset that Gemini parses
    is_mistral: bool = False  # call ids have nine characters, and no user message may follow a tool result
    requires_thought_signature: bool = False  # on another model's calls too
    requires_reasoning_content: bool = False  # on another model's turns too
    max_tool_count: int | None = None
    max_output_tokens: int | None = None
    rejected_tools: list[str] = []
    last_rejected_echo_seq: int = -1  # the provider fields of turns up to this `seq` are not sent back

    @property
    def media_support(self) -> MediaSupport:
        return MediaSupport(self.accepts_images, self.accepts_pdfs)


def get_dialect(model: ResolvedModel, api: ApiName) -> Dialect:
    """The documented behaviour of `model` over `api`."""
    kind, name = model.provider.kind, model.name.lower()
    is_openai, is_claude = kind in ("openai", "azure"), "claude" in name
    is_gemini = kind == "gemini" or "gemini" in name
    return Dialect(
        accepts_pdfs=(api == "anthropic" and (is_claude or kind == "anthropic")) or (api == "responses" and is_openai),
        accepts_response_format=kind in ("openai", "anthropic") or bool(_MODEL_WITH_RESPONSE_FORMAT.search(name)),
        accepts_stream_options=kind != "mistral",  # it reports usage without being asked
        accepts_cache_control=api == "anthropic" or (kind == "openrouter" and is_claude),
        accepts_json_schema=not is_gemini,
        is_mistral=kind == "mistral" or bool(_MISTRAL_MODEL.search(name)),
        requires_thought_signature=kind == "gemini",
        max_tool_count=None if api == "anthropic" else _MAX_OPENAI_TOOLS,
    )


def has_web_search(model: ResolvedModel) -> bool:
    """Whether the provider or the API of `model` has a search tool."""
    return model.provider.api != "chat" or model.provider.kind == "openrouter"


def require_web_search(settings: Settings, model: str) -> None:
    """Raise InvalidInput unless the provider of `model` has a search tool."""
    if not has_web_search(resolved := settings.resolve_model(model)):
        provider = resolved.provider
        raise InvalidInput(
            f"web_search is not available for {model}: {provider.name or provider.display_url} has no search tool on "
            "Chat Completions. Use a model of openai, anthropic, azure or openrouter, or turn web_search off."
        )
