"""A question names only the ways of answering that work where it is sent."""

from datetime import UTC, datetime

from taskloom.domain.chat import parse_line, split_question_id
from taskloom.domain.state import Question
from taskloom.domain.stream import OutgoingMessage, format_answer_hint, format_one_way_text

TASK_ID, NOW = "0123456789abcdef" * 2, datetime.now(UTC)
APPROVAL = Question(id="k7m2qp", kind="approval", text="Allow it?", expires_at=NOW, tool_call_id="call")


def test_a_one_way_destination_is_given_the_link_or_the_inbox():
    message = OutgoingMessage("id", "question", "local:ops", TASK_ID, None, APPROVAL.text, [], APPROVAL, NOW)
    assert (
        format_one_way_text(message, "https://taskloom.example/a")
        == "Allow it?\n\nAnswer at https://taskloom.example/a"
    )
    assert format_one_way_text(message, None).endswith("Answer in the board's inbox, or run `taskloom inbox`.")


def test_a_chat_is_given_a_command_that_names_the_approval():
    command = parse_line(format_answer_hint(TASK_ID, APPROVAL).split("`")[1])
    assert (command.verb, command.task_id, split_question_id(command.text)) == ("reply", TASK_ID[:8], ("yes", "k7m2qp"))
