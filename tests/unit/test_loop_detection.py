"""Which sequences of calls are loops, and at which turn they are warned about and stopped."""

import itertools

import pytest

from taskloom.agent.loop_detection import LoopDetector
from taskloom.domain.journal import (
    AnswerEntry,
    AssistantEntry,
    ToolCall,
    ToolResultEntry,
    UserEntry,
)


def create_turn(name="check", arguments=None, **result_fields):
    call = ToolCall(id="a", name=name, arguments=arguments or {})
    result = ToolResultEntry(tool_call_id="a", tool_name=name, **{"content": "same", "duration": 0.01} | result_fields)
    return [AssistantEntry(tool_calls=[call]), result]


def run_detector(turns):
    """The numbers of the turns that are followed by a warning, and of the one that fails, within 40 turns."""
    detector, warning_turns = LoopDetector(), []
    for number, entries in enumerate(itertools.islice(turns, 40), 1):
        for entry in entries:
            detector.add_entry(entry)
        if detector.create_failure():
            return warning_turns, number
        if warning := detector.create_warning():
            detector.add_entry(warning)
            warning_turns.append(number)
    return warning_turns, None


@pytest.mark.parametrize(("names", "expected"), [("a", ([3], 5)), ("ab", ([6], 8)), ("aab", ([9], 12))])
def test_a_cycle_is_warned_about_and_then_fails(names, expected):
    assert run_detector(map(create_turn, itertools.cycle(names))) == expected


def test_a_model_that_obeys_the_warning_gets_a_new_one_for_a_later_loop():
    assert run_detector(map(create_turn, "aaaabccc")) == ([3, 8], None)


@pytest.mark.parametrize(
    "turn",
    [
        create_turn("run_command", {"command": "grep sleep notes.txt"}),
        create_turn("run_command", {"command": "sleep 5; check"}, duration=None, is_error=True),
        create_turn("check", {"timeout_seconds": 30}),
        create_turn("send_message", {"text": "I will sleep 5 seconds."}),
        [AssistantEntry(content="Again."), UserEntry(kind="reminder"), *create_turn()],
    ],
    ids=["word in a command", "denied sleep", "timeout", "word in a message", "text between calls"],
)
def test_a_turn_that_did_not_wait_is_counted(turn):
    assert run_detector(itertools.repeat(turn)) == ([3], 5)


@pytest.mark.parametrize(
    "pause",
    [
        create_turn("run_command", {"command": "sleep 0.1; check"}, is_error=True),
        create_turn("run_command", {"command": "python -c 'import time; time.sleep(1)'"}),
        create_turn("wait_for_build"),
        create_turn("pause", {"seconds": 0.5}, duration=0.51),
        create_turn("long_poll", duration=20),
        [create_turn("ask_user")[0], AnswerEntry(tool_call_id="a"), create_turn("ask_user")[1]],
        [UserEntry(kind="instruction", content="Again.")],
    ],
    ids=["sleep", "sleep in a script", "wait tool", "delay parameter", "slow call", "question", "instruction"],
)
def test_polling_that_waits_is_no_loop(pause):
    assert run_detector(itertools.cycle([create_turn(), pause])) == ([], None)


def test_changing_arguments_or_results_are_no_loop():
    assert run_detector(create_turn(content=str(number)) for number in itertools.count()) == ([], None)
    assert run_detector(create_turn(arguments={"page": number}) for number in itertools.count()) == ([], None)
    assert run_detector(create_turn(output_digest=str(number)) for number in itertools.count()) == ([], None)
