"""The pages that a provider's web search used, listed in the task's result."""

from taskloom.agent.session import Session
from taskloom.domain.journal import AssistantEntry
from taskloom.llm.reply import MAX_SOURCES


def append_sources(result: str, session: Session, unstored_turn: AssistantEntry | None) -> str:
    """Add each source of the task's turns that `result` does not already link. A typed result stays JSON."""
    task = session.task
    if task.output_schema is not None or not session.context.agent.web_search:
        return result
    turns = [unstored_turn] if unstored_turn else []
    turns += (
        entry
        for entry in reversed(session.entries)
        if isinstance(entry, AssistantEntry) and entry.time and entry.time >= task.created_at
    )
    urls = dict.fromkeys(url for turn in turns for url in turn.sources or () if url not in result)
    lines = [f"- {url}" for url in list(urls)[:MAX_SOURCES]]
    return "\n".join([result, "", "Sources:", *lines]) if lines else result
