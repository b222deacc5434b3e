"""Telling the model that its task's round limit is near."""

from taskloom.agent.session import Session
from taskloom.domain.journal import UserEntry

NOTICE_ROUNDS = 3


def create_limit_notice(session: Session, round_count: int) -> UserEntry | None:
    """The notice, if `NOTICE_ROUNDS` rounds remain after `round_count` and it has not been sent."""
    task = session.task
    if not task.max_rounds or round_count != max(task.max_rounds - NOTICE_ROUNDS, 0):
        return None
    for entry in session.entries_since_turn:
        if (
            isinstance(entry, UserEntry)
            and entry.kind == "limit_notice"
            and entry.time
            and entry.time >= task.created_at
        ):
            return None
    text = (
        f"[The round limit for this request is near. Turns left, including the next: {task.max_rounds - round_count}. "
        "Finish within them, or call fail_task and say what remains.]"
    )
    return UserEntry(kind="limit_notice", content=text)
