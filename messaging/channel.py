"""The protocol that every destination implements, and what it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from pydantic import ConfigDict, Field

from taskloom.domain.account import Account
from taskloom.domain.base import Model, truncate_text
from taskloom.domain.errors import NotFound, Unavailable
from taskloom.domain.stream import Destination, OutgoingMessage
from taskloom.store import streams as store
lazy from taskloom.connections.backend import Backend
lazy from taskloom.connections.secrets import expand_secrets


class ChannelSettings(Model):
    """One destination's entry in `streams.destinations`. The aliases are the stored keys, and unknown keys are kept.

    The values of a `users` mapping, if a subclass has one, are account ids, and those accounts are stream members.
    """

    model_config = ConfigDict(extra="allow", validate_by_name=True, serialize_by_alias=True)

    encrypted_address: str = Field(validation_alias="sealed", serialization_alias="sealed")
    """The URL or token as the owner wrote it, which may contain `${secret:NAME}`."""
    masked_address: str = Field(validation_alias="shown", serialization_alias="shown")

    def list_account_ids(self) -> list[str]:
        """The accounts whose names `Channel.mask` needs."""
        return []


class DeliveryError(Unavailable):
    """A failed send. `retry_after_seconds` is the delay that the receiver requested, if any."""

    def __init__(self, message: str, *, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


@dataclass(frozen=True)
class ChannelContext:
    """The stream's `owner`, whose secrets and role apply, and the process's connections."""

    backend: Backend
    owner: Account

    @property
    def blocks_private_addresses(self) -> bool:
        return not self.owner.is_admin

    async def expand_secrets(self, address: str) -> str:
        """`address` with the owner's secrets substituted, without the trailing newline of a pasted secret."""
        return (await expand_secrets(self.backend, self.owner, address)).strip()

    async def resolve_address(self, settings: ChannelSettings) -> str:
        """The decrypted URL or token of `settings`, with secrets substituted."""
        return await self.expand_secrets(self.backend.cipher.decrypt(settings.encrypted_address))

    async def resolve_account_ids(self, references: Sequence[str]) -> list[str]:
        """The id of each account name or id in `references`. Raises `NotFound` for an unknown one."""
        references = [reference.strip().lower() for reference in references]
        names = await store.get_account_names(self.backend.db, references)
        ids = {name.lower(): account_id for account_id, name in names.items()}
        ids |= {account_id: account_id for account_id in names}
        if unknown := [reference for reference in references if reference not in ids]:
            raise NotFound(f"There is no account {truncate_text(unknown[0], 60)!r}. Check its name.")
        return [ids[reference] for reference in references]

    def build_answer_url(self, message: OutgoingMessage) -> str | None:
        """The link that answers `message.question`. None without a question or `public_url`."""
        public_url = self.backend.settings.public_url
        if not (message.question and public_url):
            return None
        return f"{public_url}/answer/{self.backend.cipher.encrypt(f'answer:{message.task_id}:{message.question.id}')}"


class Channel[Value, Settings: ChannelSettings](Protocol):
    """A kind of destination. `Value` is the type of its field in `StreamChanges` and `Stream`."""

    name: ClassVar[Destination]
    field_name: ClassVar[str]
    settings_model: type[Settings]

    async def validate(self, context: ChannelContext, value: Value) -> Settings:
        """Check the `value` that the owner sent, and return the settings to store. Sends nothing."""

    def mask(self, settings: Settings, account_names: Mapping[str, str]) -> Value:
        """What the owner sees of `settings`. `account_names` maps the ids of live accounts to names."""

    async def send(
        self, context: ChannelContext, settings: Settings, message: OutgoingMessage, sent_part_count: int
    ) -> None:
        """Make one attempt, or raise a `TaskloomError` that contains no secret.

        `sent_part_count` is the last value that an earlier attempt passed to `store.record_sent_parts`, or 0.
        """
