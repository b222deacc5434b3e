"""Detecting that the disk under a home is full."""

import os
from pathlib import Path

from taskloom.domain.errors import Unavailable

MIN_FREE_BYTES = 16 * 1024**2  # one Postgres WAL segment


def check_disk_space(directory: Path) -> None:
    """Raise Unavailable if the servers cannot write to the file system of `directory`."""
    status = os.statvfs(directory)
    free_bytes = status.f_frsize * (status.f_bfree if os.geteuid() == 0 else status.f_bavail)
    is_out_of_inodes = status.f_files > 0 and status.f_favail == 0
    if free_bytes < MIN_FREE_BYTES or is_out_of_inodes:
        remaining = "no free inodes" if is_out_of_inodes else f"{free_bytes // 1024**2} MB free"
        raise Unavailable(
            f"The disk that holds {directory} is full ({remaining}). Free some space; no task is lost meanwhile."
        )
