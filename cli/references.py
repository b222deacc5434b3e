"""Resolving the name or id prefix by which a command's argument refers to a scheduled task or a trigger."""

from collections.abc import Sequence
from typing import Protocol

from taskloom.cli.output import shorten_id
from taskloom.domain.errors import InvalidInput, NotFound

_MAX_LISTED_IDS = 10


class _Named(Protocol):
    id: str
    name: str


def find_by_reference[T: _Named](items: Sequence[T], reference: str, kind: str, command_group: str) -> T:
    """The one of `items` whose name is `reference`, or else whose id starts with it.

    An error message calls an item `kind`, and names the `list` command of `command_group`.
    """
    query = reference.strip().casefold()
    matches = [item for item in items if item.name.casefold() == query]
    match matches or [item for item in items if query and item.id.startswith(query)]:
        case []:
            raise NotFound(f"You have no {kind} {reference!r}. `taskloom {command_group} list` shows them.")
        case [item]:
            return item
        case several:
            short_ids = ", ".join(shorten_id(item.id) for item in several[:_MAX_LISTED_IDS])
            raise InvalidInput(f"{reference!r} matches {short_ids}. Give one id.")
