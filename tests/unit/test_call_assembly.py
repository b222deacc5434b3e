"""A closing chunk that repeats a call without its arguments."""

from taskloom.llm.call_assembly import RawCall, merge_repeated_calls


def test_an_empty_object_after_whole_arguments_is_dropped():
    assert RawCall("c1", "echo", ['{"a":', "1}", "{}"]).join_arguments() == '{"a":1}'


def test_an_empty_object_inside_the_arguments_is_kept():
    assert RawCall("c1", "echo", ['{"a":', "{}", "}"]).join_arguments() == '{"a":{}}'


def test_a_call_repeated_without_arguments_is_merged_only_if_it_has_the_same_id():
    first, repeated, other = RawCall("c1", "ls", ['{"a":1}']), RawCall("c1", "ls", ["{}"]), RawCall("c2", "ls", ["{}"])
    assert merge_repeated_calls([first, repeated, other]) == [first, other]
