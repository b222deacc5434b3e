"""A process's entry point to every model. It routes each one to its provider's connection."""

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import AssistantEntry, UserEntry
from taskloom.llm.api import RequestOptions
from taskloom.llm.connection import ProviderConnection
from taskloom.llm.conversation import Conversation
from taskloom.llm.errors import ModelError
from taskloom.llm.media import LoadBlobs
from taskloom.settings import Provider, Settings


class Endpoint:
    """One for each worker."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings.with_model_endpoint(
            settings.get_model_base_url(with_password=True) or "", settings.get_model_api_key()
        )
        self._connections: dict[Provider, ProviderConnection] = {}

    def get_connection(self, provider: Provider) -> ProviderConnection:
        if provider not in self._connections:
            self._connections[provider] = ProviderConnection(provider)
        return self._connections[provider]

    async def get_default_model(self) -> str:
        """The model of a task that names none. Raises InvalidInput if there is no such model."""
        if model := self.settings.get_default_model():
            return model
        provider = self.settings.resolve_model("").provider
        try:
            names = await self.get_connection(provider).list_models()
            hint = f"It offers: {truncate_text(', '.join(names), 1000)}." if names else "It lists none."
        except ModelError as error:
            hint = f"Its list could not be read: {error}"
        advice = "Set TASKLOOM_MODEL to one of its models, or run `taskloom setup`."
        raise InvalidInput(f"No model is set for {provider.display_url}. {advice} {hint}")

    async def check(self) -> None:
        """Raise unless the default model or a fallback is reachable and has an accepted key. It uses no tokens."""
        errors: list[ModelError] = []
        for model in (await self.get_default_model(), *self.settings.fallback_models):
            try:
                await self.get_connection(self.settings.resolve_model(model).provider).list_models()
            except ModelError as error:
                errors.append(error)
            else:
                return
        raise errors[0]

    def create_conversation(self, options: RequestOptions, load_blobs: LoadBlobs | None = None) -> Conversation:
        """`load_blobs` reads the images and PDFs of the entries that are added."""
        return Conversation(self.settings, self.get_connection, options, load_blobs)

    async def ask(self, model: str, instructions: str, text: str) -> AssistantEntry:
        """Send `text` to `model` in a single call with no tools."""
        conversation = self.create_conversation(RequestOptions(model, instructions))
        conversation.add_entry(UserEntry(content=text))
        return await conversation.request_turn(lambda _: None)

    async def aclose(self) -> None:
        for connection in self._connections.values():
            await connection.aclose()
