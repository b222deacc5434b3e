"""The protocol that each model API implements.

To add an API, write a module with a `ModelApi` and list it in `registry.py`. Connections, error classification,
compaction and token accounting are shared, and an adapter only translates to and from its wire format.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from taskloom.domain.journal import AssistantEntry, ToolResultEntry, UserEntry
from taskloom.llm.dialect import Dialect
from taskloom.llm.reply import Reply
from taskloom.settings import ApiName

type ToolSchema = Mapping[str, object]  # a tool's `name`, `description` and `parameters` (a JSON Schema)
type TranscriptItems = Sequence[Mapping[str, object]]


@dataclass(frozen=True)
class RequestOptions:
    """Everything in a request except the transcript."""

    model: str
    instructions: str = ""
    tools: Sequence[ToolSchema] = ()
    reasoning_effort: str | None = None
    max_output_tokens: int | None = None
    output_schema: Mapping[str, object] | None = None
    web_search: bool = False


class ModelApi(Protocol):
    """A stateless translator between journal entries and one API's JSON."""

    @property
    def name(self) -> ApiName:
        """The value of a provider's `api`. It is also stored with each turn."""

    path: str  # of the POST request, relative to the base URL

    def build_headers(self, api_key: str) -> dict[str, str]:
        """The request headers, including the one for `api_key` unless it is empty."""

    def build_request(self, options: RequestOptions, dialect: Dialect) -> dict[str, object]:
        """The body of a streaming request. Its last value must be the list to which transcript items are appended."""

    def encode_user_message(self, entry: UserEntry, dialect: Dialect) -> TranscriptItems:
        """The transcript items for `entry`."""

    def encode_turn(
        self, turn: AssistantEntry, results: Sequence[ToolResultEntry], echo: dict[str, object], dialect: Dialect
    ) -> TranscriptItems:
        """The items for `turn` and its `results`. `echo` is its `Reply.echo`, or empty if another model wrote it."""

    async def read_stream(self, events: AsyncIterator[str], reply: Reply) -> None:
        """Fill `reply` from the data of the server-sent `events`. Raises `ModelError` or `ProviderError`."""
