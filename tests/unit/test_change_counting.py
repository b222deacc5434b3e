"""Counting changed lines."""

import functools
import random

from taskloom.domain.file_changes import count_changed_lines
from taskloom.hosts.change_tracking import ChangeTracker


def test_counts_are_those_of_a_minimal_diff():
    @functools.cache
    def count_common(old, new):
        if not (old and new):
            return 0
        if old[0] == new[0]:
            return 1 + count_common(old[1:], new[1:])
        return max(count_common(old[1:], new), count_common(old, new[1:]))

    generator = random.Random(1)
    for _ in range(200):
        old, new = (tuple(generator.choices([b"a\n", b"b\n", b"c\n"], k=generator.randrange(12))) for _ in "ab")
        common_count = count_common(old, new)
        assert count_changed_lines(b"".join(old), b"".join(new)) == (len(new) - common_count, len(old) - common_count)


def test_a_large_file_is_counted():
    old = b"".join(b"%d\n" % number for number in range(50_000))
    assert count_changed_lines(old, old.replace(b"\n777\n", b"\nx\ny\n")) == (2, 1)


def test_a_runs_edits_add_up_to_one_diff_without_another_writers_changes():
    tracker = ChangeTracker("run")

    def record(old, new):
        tracker.record_change("file", old, new)
        return tuple(
            sum(getattr(change, name) for change in tracker.increments) for name in ("lines_added", "lines_removed")
        )

    assert record(b"a\nb\n", b"a\nc\n") == (1, 1)
    assert record(b"a\nc\n", b"a\nd\n") == (1, 1)
    assert record(b"a\nd\n", b"a\nb\n") == (0, 0)
    assert record(b"other\nwriter\n", b"other\nwriter\ne\n") == (1, 0)
