"""Accounts and roles."""

from datetime import datetime
from typing import Literal

from taskloom.domain.base import Model

Role = Literal["guest", "user", "admin"]
ROLE_RANKS: dict[Role, int] = {"guest": 0, "user": 1, "admin": 2}
LOCAL_ACCOUNT = "local"  # the id and name of the built-in admin


class Account(Model):
    id: str
    name: str
    role: Role
    timezone: str = "UTC"  # the default for its tasks and scheduled tasks
    created_at: datetime | None = None

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"


class AccountWithToken(Account):
    token: str
