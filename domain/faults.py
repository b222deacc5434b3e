"""Named points between the two steps of a write, where a test can make a process die."""

from collections.abc import Callable

listeners: list[Callable[[str], None]] = []


def fault_point(name: str) -> None:
    for listener in listeners:
        listener(name)
