"""How the lines of a batch file are read and keyed."""

import tracemalloc

import pytest

from taskloom.cli.batch_file import BatchLine, read_batch
from taskloom.cli.batch_keys import derive_line_keys
from taskloom.domain.errors import TaskloomError, TooLarge

OBJECT_LINE = '{"intent": "Résumé", "max_rounds": 2}'
OBJECT_FIELDS = {"intent": "Résumé", "max_rounds": 2}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content):
        (path := tmp_path / "batch.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_batch(path, {"group": "g"})

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_lines(read_content, encoding, line_end):
    content = line_end.join(["Translate the report ", "", OBJECT_LINE, ""]).encode(encoding)
    assert read_content(content) == [BatchLine(1, {"intent": "Translate the report"}), BatchLine(3, OBJECT_FIELDS)]


def test_a_legacy_encoding_is_read_and_named(read_content, capsys):
    intent = "Résume le procès-verbal de la réunion d'équipe, et déplace-le à côté du précédent \u2013 avant 5 €"
    assert read_content(intent.encode("cp1252")) == [BatchLine(1, {"intent": intent})]
    assert "Reading it as cp1252" in capsys.readouterr().err


def test_a_byte_order_mark_is_ignored_on_any_line(read_content):
    lines = read_content(f"first\n\ufeff{OBJECT_LINE}\n\ufeff\r\n\ufeff\ufefflast")
    assert lines == [BatchLine(1, {"intent": "first"}), BatchLine(2, OBJECT_FIELDS), BatchLine(4, {"intent": "last"})]


def test_unicode_separators_and_lone_surrogates_stay_in_their_line(read_content):
    lines = read_content('a\u2028b\x85c\n{"intent": "d\u2028e \\ud83d"}')
    assert [line.fields["intent"] for line in lines] == ["a\u2028b\x85c", "d\u2028e \ufffd"]


@pytest.mark.parametrize(
    "intent",
    [
        "[urgent] Fix the build",
        "[1] is a dead link",
        "[ ] Buy stamps",
        "[[Roadmap]] needs a summary",
        '["Dune"] is misquoted',
        "[docs](https://example.com) is stale",
        "[{name}] is not replaced",
        "#123 is failing",
        "{name} is misspelled",
        "{{ user.name }}: why is it empty?",
        '{id} should become {"id": 1}',
        'Explain {"intent": "x"}',
        '["urgent"] fix the "login"',
        "--force is undocumented",
        "/etc/hosts has a duplicate",
        "👍",
    ],
)
def test_an_intent_may_begin_with_punctuation(read_content, intent):
    assert read_content(f"{intent}\n{OBJECT_LINE}") == [BatchLine(1, {"intent": intent}), BatchLine(2, OBJECT_FIELDS)]


@pytest.mark.parametrize("text", ["# Summarise", "#TODO", "// later", "```jsonl", "~~~", "<!-- x -->", "---", "]"])
def test_a_comment_or_fence_is_rejected_only_beside_an_object(read_content, text):
    assert read_content(f"plain\n{text}")[1] == BatchLine(2, {"intent": text})
    with pytest.raises(TaskloomError, match=r"line 2: It is a (comment|Markdown fence)"):
        read_content(f"plain\n{text}\n{OBJECT_LINE}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"[{OBJECT_LINE}]", "JSON list"),
        (f"[\n{OBJECT_LINE}\n]", "JSON list"),
        (f"[ {OBJECT_LINE},\n{OBJECT_LINE} ]", "JSON list"),
        ('["a", "b"]', "JSON list"),
        ('["a",\n"b"]', "JSON list"),
        ("[]", "JSON list"),
        ("[1, 2]", "JSON list"),
        ("[true]", "JSON list"),
        ('["a", {"intent": "b"}]', "JSON list"),
        ('{\n  "intent": "a"\n}', "on one line"),
        (f"{OBJECT_LINE},", "Extra data at column 38"),
        ("{'intent': 'a'}", "not one JSON object"),
        ("{intent: a}", "not one JSON object"),
        ("{broken", "not one JSON object"),
        (f"# {OBJECT_LINE}", "text before a JSON object"),
        (f"1. {OBJECT_LINE}", "text before a JSON object"),
        ('"{""intent"": ""a""}"', "text before a JSON object"),
        ('{"intent": "a", "colour": 1}', "colour: unknown key"),
        ('{"intent": " "}', "intent is empty"),
        ('{"intent": "a", "cron_expr": "0 9 * * *"}', "cron_expr"),
        ('{"intent": "a", "timezone": "Mars/Olympus"}', "not a time zone"),
        (f'{{"intent": "a", "title": "{"é" * 501}"}}', "title is over the limit"),
        ("a\0b", "not text"),
    ],
)
def test_an_invalid_line_is_rejected_by_number(read_content, text, expected):
    with pytest.raises(TaskloomError, match=f"line 3[:,] .*{expected}"):
        read_content(f"plain\r\n\r\n{text}")


def test_a_blank_file_is_rejected(read_content):
    with pytest.raises(TaskloomError, match="is empty"):
        read_content("\ufeff \n")


def test_too_many_lines_are_rejected_without_being_split(read_content):
    content = b"a\r\n" * 20_000_000
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match="100,000 lines"):
            read_content(content)
        assert tracemalloc.get_traced_memory()[1] < 2 * len(content)
    finally:
        tracemalloc.stop()


def test_a_key_depends_on_content_and_occurrence_only(read_content):
    before = derive_line_keys("k", read_content(f"a\n{OBJECT_LINE}\na"))
    after = derive_line_keys("k", read_content('new\n\n{"max_rounds":2,"intent":"Résumé"}\n{"intent": "a"}\n a '))
    assert [after[4], after[3], after[5]] == [before[1], before[2], before[3]]
    assert len(set(after.values())) == 4
