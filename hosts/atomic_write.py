"""Replacing a file so that a crash or a full disk never leaves part of it."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from taskloom.domain.errors import Forbidden


def replace_file(file: Path, data: bytes) -> str:
    """Write `data` to a temporary file and rename it to `file`. Returns a note on lost metadata, or an empty string."""
    old_status = file.stat() if file.exists() else None
    if old_status and not os.access(file, os.W_OK):
        raise Forbidden(f"{file.name} is read-only.")
    temporary_path = file.with_name(f".taskloom-{secrets.token_hex(8)}")
    try:
        with open(
            os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old_status else 0o666), "wb"
        ) as output:
            output.write(data)
            output.flush()
            if old_status:
                _copy_metadata(file, old_status, temporary_path)
            os.fsync(output.fileno())
            new_status = os.fstat(output.fileno())
        temporary_path.replace(file)
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(file.parent)
    return _describe_lost_metadata(old_status, new_status) if old_status else ""


def _describe_lost_metadata(old: os.stat_result, new: os.stat_result) -> str:
    """Sentences to append to a result, each with a leading space."""
    notes = ""
    if old.st_nlink > 1:
        notes += (
            f" It was one of {old.st_nlink} hard links and is now a separate file: the others keep the old content."
        )
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        notes += f" Its owner and group changed from {old.st_uid}:{old.st_gid} to {new.st_uid}:{new.st_gid}."
    return notes


def _copy_metadata(source: Path, status: os.stat_result, target: Path) -> None:
    """Owner, group, mode and extended attributes such as ACLs, as far as this user and the file system allow."""
    for user_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(target, user_id, group_id)
    with contextlib.suppress(OSError):
        shutil.copystat(source, target)
        os.utime(target)
    target.chmod(status.st_mode & 0o777)  # without setuid and setgid, which an ordinary write clears too


def _sync_directory(directory: Path) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot sync a directory, and the file is already replaced
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
