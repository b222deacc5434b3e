"""Streams: their members, destinations and messages."""

import builtins
from collections.abc import Mapping
from typing import Annotated, TypedDict, Unpack

from pydantic import Field

from taskloom.client.service import Service, route
from taskloom.connections.secret_key import check_key_before_write
from taskloom.domain.errors import Forbidden
from taskloom.domain.limits import MAX_PAGE_SIZE
from taskloom.domain.stream import Destination, Stream, StreamChanges, StreamMessage, TelegramChat
from taskloom.store import streams as store
lazy from taskloom.client.agents import Agents
lazy from taskloom.connections.streams import resolve_stream
lazy from taskloom.messaging.channel import ChannelContext, ChannelSettings
lazy from taskloom.messaging.registry import CHANNELS
lazy from taskloom.messaging.webhook import assign_signing_secret


class StreamKeywords(TypedDict, total=False):
    """The fields of `StreamChanges`, as keyword arguments."""

    webhook_url: str | None
    apprise_url: str | None
    telegram: TelegramChat | Mapping[str, object] | None
    members: list[str] | None
    agent_id: str | None
    rotate_secret: bool


class Streams(Service):
    @route("GET", "/streams", wrap="streams")
    async def list(self) -> builtins.list[Stream]:
        """Your streams, then those of which you are a member."""
        return await self._to_responses(await store.list_visible_streams(self.db, self.account.id))

    @route("PUT", "/streams/{stream_id}", fields=StreamChanges)
    async def put(self, /, stream_id: str, **changes: Unpack[StreamKeywords]) -> Stream:
        """Create or update the stream `stream_id`. Omitted fields do not change, and null removes a destination.

        A new `webhook_url`, or `rotate_secret`, generates a `webhook_secret`, which only this response contains.
        With an `agent_id`, a plain chat line that answers no question continues the sender's latest thread there.
        """
        key = await self._resolve_address(stream_id)
        if key[0] != self.account.id:
            raise Forbidden("Only a stream's owner may change it. Ask them.")
        context = ChannelContext(self.backend, self.account)
        member_ids = await context.resolve_account_ids(changes.get("members") or [])
        agent_name = (changes.get("agent_id") or "").strip()
        agent_id = (await Agents(self.context).get(agent_name)).id if agent_name else None
        rotate_secret = changes.get("rotate_secret", False)
        values = {name: changes.get(each.field_name) for name, each in CHANNELS.items() if each.field_name in changes}
        if rotate_secret or any(values.values()):
            await check_key_before_write(self.db, self.backend.cipher)
        # Validation may resolve a host or start a process, so it precedes the row lock.
        validated = {
            name: (await CHANNELS[name].validate(context, value)).model_dump()
            for name, value in values.items()
            if value
        }
        async with self.db.transaction() as db:
            stream = await store.lock_stream(db, key)
            previous = stream.destinations
            stream.destinations = {name: settings for name, settings in previous.items() if name not in values}
            stream.destinations.update(validated.items())
            secret = assign_signing_secret(self.backend.cipher, previous, stream.destinations, rotate=rotate_secret)
            if "members" in changes:
                stream.member_ids = [*dict.fromkeys(member_ids)]
            if "agent_id" in changes:
                stream.agent_id = agent_id
            await store.save_stream(db, stream)
        [response] = await self._to_responses([stream])
        return response.model_copy(update={"webhook_secret": secret})

    @route("GET", "/streams/{stream_id}/messages", wrap="messages")
    async def messages(
        self, stream_id: str, limit: Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)] = 100, before: str | None = None
    ) -> builtins.list[StreamMessage]:
        """The latest `limit` messages of `stream_id`, oldest first. With `before`, a message's id, those before it."""
        return await store.list_messages(self.db, await self._resolve_address(stream_id), limit, before)

    async def _resolve_address(self, name: str) -> store.StreamKey:
        """The owner's id and the name of the stream `name`, if the caller may use it."""
        return await resolve_stream(self.backend, self.account, name)

    async def _to_responses(self, streams: builtins.list[store.StoredStream]) -> builtins.list[Stream]:
        account_ids = [account_id for stream in streams for account_id in _list_account_ids(stream)]
        account_names = await store.get_account_names(self.db, account_ids)
        return [_to_response(stream, account_names, is_owner=stream.owner_id == self.account.id) for stream in streams]


def _parse_settings(stream: store.StoredStream) -> dict[Destination, ChannelSettings]:
    return {
        name: channel.settings_model.model_validate(stream.destinations[name])
        for name, channel in CHANNELS.items()
        if name in stream.destinations
    }


def _list_account_ids(stream: store.StoredStream) -> list[str]:
    linked_ids = [account_id for each in _parse_settings(stream).values() for account_id in each.list_account_ids()]
    return stream.member_ids + linked_ids


def _to_response(stream: store.StoredStream, account_names: Mapping[str, str], *, is_owner: bool) -> Stream:
    """Only the owner sees the destinations, and those masked."""
    members = [account_names[account_id] for account_id in stream.member_ids if account_id in account_names]
    masked_fields = {
        CHANNELS[name].field_name: CHANNELS[name].mask(settings, account_names)
        for name, settings in (_parse_settings(stream) if is_owner else {}).items()
    }
    stream_id = stream.name if is_owner else stream.address
    return Stream(
        id=stream_id,
        owner=stream.owner_name,
        name=stream.name,
        members=members,
        agent_id=stream.agent_id,
        **masked_fields,
    )
