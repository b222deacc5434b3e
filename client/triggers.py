"""Webhook triggers. Each belongs to one account, and not even an admin sees another's."""

import builtins
from contextlib import suppress
from typing import Annotated, Unpack

from pydantic import Field

from taskloom.client.service import Service, route
from taskloom.domain.base import truncate_text
from taskloom.domain.cron import parse_timezone
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthorized, Unavailable
from taskloom.domain.limits import MAX_PAGE_SIZE, MAX_TITLE_BYTES, check_text
from taskloom.domain.schedule import Deleted
from taskloom.domain.trigger import (
    EXPRESSION_FIELDS,
    DeliveryDetails,
    DeliveryPage,
    StoredTrigger,
    Trigger,
    TriggerArguments,
    TriggerChangeArguments,
    TriggerChanges,
    TriggerDefinition,
)
lazy from taskloom.client.schedules.validation import get_implied_changes, validate_run_options
lazy from taskloom.client.tasks.intake import get_default_timezone
lazy from taskloom.client.trigger_dispatch import dispatch_deliveries
lazy from taskloom.connections.secret_key import check_key_before_write
lazy from taskloom.domain.webhook_auth import check_secret, generate_secret
lazy from taskloom.domain.webhook_expressions import check_expression
lazy from taskloom.domain.webhook_payload import MAX_PROMPT_BYTES
lazy from taskloom.store import trigger_deliveries, triggers


class Triggers(Service):
    @route("POST", "/triggers", fields=TriggerDefinition)
    async def create(
        self, /, *, secret: str | None = None, idempotency_key: str | None = None, **fields: Unpack[TriggerArguments]
    ) -> Trigger:
        """Create a URL at which a webhook starts a task or sends an event. Only this response has its `secret`.

        Args:
            secret: The secret, if the sender chooses it. By default one is generated.
            idempotency_key: Repeating the call with the same key returns the same trigger.
            **fields: The fields of `TriggerDefinition`: `name`, and either `prompt` or `event_name_expression`.
        """
        self._check_caller_is_person()
        trigger_id, digest = self.derive_id_and_digest("trigger", idempotency_key, [secret, fields])
        if not await triggers.get_trigger(self.db, trigger_id):
            definition = TriggerDefinition.parse({"timezone": await get_default_timezone(self.context), **fields})
            await self._validate_definition(definition, set(TriggerDefinition.model_fields))
            sealed_secret = await self._encrypt_secret(definition, (secret or "").strip() or generate_secret())
            await triggers.insert_trigger(self.db, trigger_id, self.account.id, definition, sealed_secret, digest)
        if (stored := await triggers.get_trigger(self.db, trigger_id)) is None:
            raise Unauthorized("Your account has been removed. Ask an admin.")
        if stored.request != digest or stored.state == "deleted":
            raise Conflict("That Idempotency-Key belongs to a different or deleted trigger. Use a new key.")
        # A repeated request may follow a lost response. After an edit, the first response is known to have arrived.
        is_new = stored.revision == 1
        return stored.to_response(self.settings.public_url, self._decrypt_secret(stored) if is_new else None)

    @route("GET", "/triggers", wrap="triggers")
    async def list(self) -> builtins.list[Trigger]:
        """Your triggers, oldest first."""
        owned = await triggers.list_triggers(self.db, self.account.id)
        return [stored.to_response(self.settings.public_url) for stored in owned]

    @route("GET", "/triggers/{trigger_id}")
    async def get(self, trigger_id: str) -> Trigger:
        """Your trigger with the id `trigger_id`."""
        return (await self._get_own_trigger(trigger_id)).to_response(self.settings.public_url)

    @route("PATCH", "/triggers/{trigger_id}", fields=TriggerChanges)
    async def update(
        self,
        /,
        trigger_id: str,
        *,
        secret: str | None = None,
        rotate_secret: bool = False,
        **changes: Unpack[TriggerChangeArguments],
    ) -> Trigger:
        """Change the trigger `trigger_id`.

        Args:
            secret: A new secret. The old one stops working at once.
            rotate_secret: Generate a new secret, which only this response has.
            **changes: The fields of `TriggerChanges`. `state` pauses and resumes it.
        """
        self._check_caller_is_person()
        secret = (secret or "").strip() or (generate_secret() if rotate_secret else None)
        while not (updated := await self._try_update(await self._get_own_trigger(trigger_id), changes, secret)):
            pass
        await self._dispatch_pending(updated.id)
        return updated.to_response(self.settings.public_url, secret)

    @route("DELETE", "/triggers/{trigger_id}")
    async def delete(self, trigger_id: str) -> Deleted:
        """Delete `trigger_id`. Its tasks continue, and each pending delivery gets one more attempt."""
        self._check_caller_is_person()
        stored = await self._get_own_trigger(trigger_id)
        await triggers.mark_deleted(self.db, self.account.id, stored.id)
        await self._dispatch_pending(stored.id)
        return Deleted(deleted=True, id=stored.id)

    @route("GET", "/triggers/{trigger_id}/deliveries")
    async def deliveries(
        self,
        trigger_id: str,
        limit: Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)] = MAX_PAGE_SIZE,
        after: str | None = None,
    ) -> DeliveryPage:
        """Up to `limit` deliveries of `trigger_id`, newest first. `after` is the previous page's `next_cursor`."""
        stored = await self._get_own_trigger(trigger_id)
        cursor = await trigger_deliveries.find_delivery(self.db, stored.id, after.strip().lower()) if after else None
        if after and cursor is None:
            raise InvalidInput("`after` is not a delivery of this trigger. Pass next_cursor as it was given.")
        found = await trigger_deliveries.list_deliveries(self.db, stored.id, limit + 1, cursor.id if cursor else None)
        return DeliveryPage(deliveries=found[:limit], next_cursor=found[limit - 1].id if len(found) > limit else None)

    @route("GET", "/triggers/{trigger_id}/deliveries/{delivery_id}")
    async def get_delivery(self, trigger_id: str, delivery_id: str) -> DeliveryDetails:
        """A delivery of `trigger_id`, with its payload if it is still kept. `delivery_id` may be a unique prefix."""
        stored = await self._get_own_trigger(trigger_id)
        if delivery := await trigger_deliveries.find_delivery(self.db, stored.id, delivery_id.strip().lower()):
            return delivery
        raise NotFound(f"The trigger has no single delivery {truncate_text(delivery_id, 40)!r}. List them for its id.")

    def _check_caller_is_person(self) -> None:
        if self.context.task:
            raise Forbidden("Only a person sets a trigger. Ask the user to do this with `taskloom trigger`.")

    async def _get_own_trigger(self, trigger_id: str) -> StoredTrigger:
        stored = await triggers.get_trigger(self.db, trigger_id.strip().lower())
        if stored is None or stored.owner != self.account.id or stored.state == "deleted":
            raise NotFound(f"You have no trigger {truncate_text(trigger_id, 40)!r}. List them to find its id.")
        return stored

    async def _try_update(
        self, stored: StoredTrigger, changes: TriggerChangeArguments, secret: str | None
    ) -> StoredTrigger | None:
        """None if a concurrent update came first. Only changed fields are validated, so pausing always works."""
        previous = stored.definition
        values = {**get_implied_changes(previous, changes), **changes}
        definition = previous.model_copy(update={name: value for name, value in values.items() if name != "state"})
        changed = definition.get_changed_fields(previous) if previous.prompt else set(TriggerDefinition.model_fields)
        await self._validate_definition(definition, changed)
        if definition.auth_scheme != previous.auth_scheme:
            secret = secret or self._decrypt_secret(stored)
        sealed_secret = await self._encrypt_secret(definition, secret) if secret else stored.sealed_secret
        return await triggers.update_trigger(
            self.db, stored, changes.get("state", stored.state), definition, sealed_secret
        )

    async def _validate_definition(self, definition: TriggerDefinition, changed: set[str]) -> None:
        """Normalize `definition` in place."""
        definition.name = " ".join(check_text("name", definition.name, MAX_TITLE_BYTES).split())
        definition.timezone = parse_timezone(definition.timezone).key
        for name in EXPRESSION_FIELDS:
            setattr(definition, name, expression := (getattr(definition, name) or "").strip() or None)
            if expression:
                check_expression(name, expression)
        definition.prompt = definition.prompt if (definition.prompt or "").strip() else None
        if (definition.prompt is None) == (definition.event_name_expression is None):
            raise InvalidInput(
                "A trigger has either a prompt, to start tasks, or an event_name_expression, to send events. "
                "Set exactly one of them."
            )
        if definition.prompt:
            check_text("prompt", definition.prompt, MAX_PROMPT_BYTES)
            await validate_run_options(self.context, definition, changed)
        elif definition.thread_key_expression:
            raise InvalidInput("A trigger that sends events has no threads. Remove thread_key_expression.")

    async def _encrypt_secret(self, definition: TriggerDefinition, secret: str) -> str:
        check_secret(definition.auth_scheme, secret)
        await check_key_before_write(self.db, self.backend.cipher)
        return self.backend.cipher.encrypt(secret)

    def _decrypt_secret(self, stored: StoredTrigger) -> str | None:
        return stored.sealed_secret and self.backend.cipher.decrypt_secret(stored.sealed_secret)

    async def _dispatch_pending(self, trigger_id: str) -> None:
        with suppress(Unavailable):  # the change is stored, and reconciliation dispatches them
            await dispatch_deliveries(self.backend, trigger_id)
