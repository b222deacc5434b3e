"""Leading reasoning is removed from a model's text, and a mention of its tags is kept."""

import pytest

from taskloom.llm.reasoning import ReasoningFilter, split_reasoning

TAGGED = [
    ("<think>a</think>b", "b"),
    ("\n <think>\n\n</think>\n\n{}", "{}"),
    ("<Thinking>a </think> b</thinking> c", "c"),
    ("<think>a</think>\n<think>b</think>\nc", "c"),
    ("<think>a</think>Use <think> and </think>.", "Use <think> and </think>."),
    ("<think>a</think>", ""),
    ("<think>never closed", ""),
    ("<think>a</think><think>never closed", ""),
]
UNCHANGED = [
    "Put notes in <think>these</think> tags.",
    "End the block with </think>\n\nand then answer.",
    "The closing tag is:\n</think>",
    "Example:\n```\nnotes\n</think>\n\nanswer\n```",
    "Example:\n<think>\nnotes\n</think>\n\nanswer",
    "<thinker>Rodin</thinker>",
    "<b>Bold</b>",
]
CASES = [*TAGGED, *((text, text) for text in UNCHANGED)]


@pytest.mark.parametrize(("text", "expected"), [*CASES, ("notes\n</think>\n\nanswer", "answer"), ("  a", "  a")])
def test_split_reasoning_returns_the_answer_and_loses_no_text(text, expected):
    reasoning, answer = split_reasoning(text)
    assert (answer, reasoning + answer) == (expected, text)


@pytest.mark.parametrize(("text", "expected"), CASES)
@pytest.mark.parametrize("fragment_length", [1, 3, 100])
def test_streamed_text_is_filtered_wherever_fragments_end(text, expected, fragment_length):
    draft_filter = ReasoningFilter()
    fragments = (text[start : start + fragment_length] for start in range(0, len(text), fragment_length))
    assert "".join(map(draft_filter.filter_fragment, fragments)) == expected
