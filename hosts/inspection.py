"""Resolving a path and previewing a change to it, so that a call can be decided before it runs."""

import contextlib
import os
from pathlib import Path

from taskloom.domain import host_call as calls
from taskloom.domain.errors import TaskloomError
from taskloom.domain.text_encoding import decode_text
from taskloom.hosts.diffs import build_unified_diff
from taskloom.hosts.file_versions import compute_version
from taskloom.hosts.files import Workspace
from taskloom.hosts.git_paths import is_git_control_file
from taskloom.hosts.text_file import TextFile


def inspect_path(workspace: Workspace, operation: calls.InspectPath) -> calls.PathInspection:
    """Inspect `operation.path` in `workspace`, and change nothing. Raises Forbidden as the call itself would."""
    file, root = workspace.resolve_path(operation.path), workspace.real_root
    inspection = calls.PathInspection(
        resolved=workspace.describe_path(file), is_git_control_file=is_git_control_file(root, file)
    )
    unresolved = Path(os.path.normpath(workspace.root / os.path.expanduser(operation.path)))
    for alias in (workspace.mount_point or workspace.root, workspace.root, root):
        if unresolved.is_relative_to(alias):
            inspection.unresolved = workspace.describe_path(root / unresolved.relative_to(alias))
    if operation.change:
        with contextlib.suppress(TaskloomError, OSError):  # the call itself reports why it fails
            inspection.diff = _preview_change(workspace, file, operation.change)
    return inspection


def _preview_change(workspace: Workspace, file: Path, change: calls.WriteFile | calls.EditFile) -> str | None:
    old_data = workspace.read_bytes(change.path) if file.exists() else None
    text_file = TextFile(change.path, old_data or b"")
    if isinstance(change, calls.EditFile):
        new_data, _, _ = text_file.replace(change.old_text, change.new_text, change.replace_all)
    elif old_data is not None and workspace.versions.is_stale(file, compute_version(old_data)):
        return None
    else:
        new_data = text_file.rewrite(change.content, change.convert_to_utf8)
    old_text = None if old_data is None else decode_text(old_data).text
    if text_file.is_binary:
        old_text = f"[a binary file of {len(old_data or b''):,} bytes]\n"
    return build_unified_diff(str(file.relative_to(workspace.real_root)), old_text, decode_text(new_data).text)
