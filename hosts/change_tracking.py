"""Counting the lines that a task's file tools change."""

import threading
from dataclasses import dataclass, field

from cachetools import LRUCache

from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.file_changes import MAX_PATH_CHARS, FileChange, count_changed_lines
from taskloom.domain.limits import KB, MB
from taskloom.hosts.file_versions import compute_version


@dataclass(frozen=True)
class _Baseline:
    content: bytes  # before the run's first change
    written_version: str = ""  # after its last change
    lines_added: int = 0
    lines_removed: int = 0


# By run and path. Without its baseline, as after a restart, a change's counts are added to the earlier ones.
_baselines: LRUCache[tuple[str, str], _Baseline] = LRUCache(64 * MB, lambda baseline: len(baseline.content) + KB)
_baselines_lock = threading.Lock()


@dataclass
class ChangeTracker:
    """Collects one call's changes for the run `run_id`. With None, it collects nothing."""

    run_id: str | None = None
    increments: list[FileChange] = field(default_factory=list)  # to add to the run's counts; they may be negative

    def record_change(self, path: str, old: bytes, new: bytes) -> None:
        """Record that `path`, relative to the workspace, changed from `old` to `new`.

        Consecutive changes of one file count as one diff. What anything else changed between them is not counted.
        """
        if self.run_id is None:
            return
        with _baselines_lock:
            baseline = _baselines.get((self.run_id, path))
        if baseline is None or baseline.written_version != compute_version(old):
            baseline = _Baseline(old)
        lines_added, lines_removed = count_changed_lines(baseline.content, new)
        with _baselines_lock:
            _baselines[self.run_id, path] = _Baseline(
                baseline.content, compute_version(new), lines_added, lines_removed
            )
        self.increments.append(
            FileChange(
                path=truncate_text(sanitize_text(path), MAX_PATH_CHARS),
                lines_added=lines_added - baseline.lines_added,
                lines_removed=lines_removed - baseline.lines_removed,
            )
        )
