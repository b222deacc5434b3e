"""A thread of any length fits the context window, and keeps the messages that the current task needs."""

from taskloom.domain.journal import AssistantEntry, UserEntry
from taskloom.llm.transcript import Transcript

MAX_BYTES = 3000


def test_compaction_keeps_the_intent_and_the_current_follow_up_and_otherwise_only_appends():
    transcript = Transcript(
        lambda entries: "".join(entry.text for entry in entries).encode(), requires_turn_after_results=False
    )
    transcript.add_entry(UserEntry(kind="intent", content="<intent>"))
    previous_request = b""
    for task_index in range(60):
        transcript.add_entry(UserEntry(kind="follow_up", content=f"<follow-up {task_index}>".ljust(300)))
        transcript.add_entry(UserEntry(kind="instruction", content=f"<instruction {task_index}>".ljust(100)))
        for _ in range(task_index % 4 * 8 + 1):
            is_compacted = transcript.byte_count > MAX_BYTES and transcript.compact(MAX_BYTES)
            request = b"".join(transcript.get_encoded_steps())
            assert len(request) <= MAX_BYTES and (is_compacted or request.startswith(previous_request))
            for text in ("<intent>", f"<follow-up {task_index}>", f"<instruction {task_index}>"):
                assert text.encode() in request
            previous_request = request
            transcript.add_entry(AssistantEntry(content="turn".ljust(200)))
