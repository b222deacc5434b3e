"""Accounts, their roles and their tokens."""

import builtins
import dataclasses
import re

from taskloom.client.service import Service, route
from taskloom.domain.account import LOCAL_ACCOUNT, ROLE_RANKS, Account, AccountWithToken
from taskloom.domain.base import truncate_text
from taskloom.domain.cron import parse_timezone
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, NotFound
from taskloom.domain.faults import fault_point
from taskloom.store import accounts as store
from taskloom.store import tasks, triggers
lazy from taskloom.client.hosts import Hosts
lazy from taskloom.client.schedules.service import Schedules


class Accounts(Service):
    @route("GET", "/me")
    async def whoami(self) -> Account:
        """Get the calling account."""
        return await store.get_account(self.db, self.account.id) or self.account

    @route("POST", "/accounts", role="admin")
    async def create(self, name: str, role: str = "user") -> AccountWithToken:
        """Create the account `name` with the `role` guest, user or admin. Its token is returned only here."""
        name, role = name.strip(), role.strip().lower()
        if role not in ROLE_RANKS:
            raise InvalidInput(f"Unknown role {truncate_text(role, 40)!r}. Use one of: {', '.join(ROLE_RANKS)}.")
        if not re.fullmatch(r"\w[\w.@+ -]{0,63}", name) or re.fullmatch("[0-9a-fA-F]{32}", name):
            raise InvalidInput("An account's name is up to 64 letters, digits, spaces and . @ + - _. Choose another.")
        token = store.generate_token()
        if account := await store.create_account(self.db, name, role, token):
            return AccountWithToken(**dict(account), token=token)
        raise Conflict(f"There is already an account named {name!r}. Choose another name.")

    @route("GET", "/accounts", role="admin", wrap="accounts")
    async def list(self) -> builtins.list[Account]:
        """List every account, oldest first."""
        return await store.list_accounts(self.db)

    @route("GET", "/accounts/{account_id}", role="admin")
    async def get(self, account_id: str) -> Account:
        """Get an account by `account_id`: its id or name."""
        if account := await store.find_account(self.db, account_id):
            return account
        raise NotFound(f"There is no account {truncate_text(account_id, 64)!r}. `taskloom account list` shows them.")

    @route("PATCH", "/accounts/{account_id}")
    async def update(self, account_id: str, timezone: str | None = None) -> Account:
        """Set the `timezone` of `account_id`: your own, or as an admin any. New tasks and schedules default to it."""
        account = await self._get_own_or_managed(account_id)
        if timezone is not None:
            account = account.model_copy(update={"timezone": parse_timezone(timezone).key})
            await store.set_timezone(self.db, account.id, account.timezone)
        return account

    @route("POST", "/accounts/{account_id}/token", role="guest")
    async def rotate_token(self, account_id: str) -> AccountWithToken:
        """Replace the token of `account_id`: your own, or as an admin any. The old one stops working at once."""
        account = await self._get_own_or_managed(account_id)
        if account.id == LOCAL_ACCOUNT:
            raise Forbidden("The token of `local` belongs to `taskloom up`. Restart that to replace it.")
        return AccountWithToken(**dict(account), token=await store.issue_token(self.db, account.id))

    @route("DELETE", "/accounts/{account_id}", role="admin")
    async def delete(self, account_id: str) -> None:
        """Delete the account `account_id` with its schedules and triggers, cancel its tasks and revoke its tokens."""
        account = await self.get(account_id)
        if account.id == LOCAL_ACCOUNT:
            raise Forbidden("`local` is built in and cannot be removed.")
        # The account is deleted last, so that an interrupted deletion can be repeated.
        owner = dataclasses.replace(self.context, account=account)
        await Schedules(owner).delete_all_for_owner(account.id)
        await Hosts(owner).delete_all_for_owner(account.id)
        fault_point("account_emptied")
        async with self.db.transaction() as sql:
            await store.delete_account(sql, account.id)
            await triggers.mark_deleted(sql, account.id)
            ids = await tasks.request_cancel_all(
                sql, account.id, None, self.account.name, "Its owner's account was removed."
            )
        await self.backend.wake_tasks(ids)

    async def _get_own_or_managed(self, account_id: str) -> Account:
        """The caller's account, or for an admin any account."""
        is_own = account_id.strip().lower() in (self.account.id, self.account.name.lower())
        return await (self.whoami() if is_own else self.get(account_id))
