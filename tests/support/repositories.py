"""A git repository for a test."""

import shutil
import subprocess
from pathlib import Path

NOTES = "".join(f"line {number}\n" for number in range(1, 10))


class Repository:
    """It starts with one commit, of `notes.txt` and `files`. Leaving `with` deletes its worktrees."""

    def __init__(self, directory, **files):
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")
        self.commit({"notes.txt": NOTES, **files})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for path in self.directory.glob(".git/worktrees/*/gitdir"):
            worktree = Path(path.read_text().strip()).parent
            shutil.rmtree(worktree, ignore_errors=True)
            for state_file in worktree.parent.glob(f"{worktree.name}.*"):
                state_file.unlink()

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"]
        process = subprocess.run(["git", *identity, *arguments], cwd=self.directory, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    def commit(self, files):
        write_files(self.directory, files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "Change")

    def read_files(self):
        """The bytes of each file outside `.git`, by relative path."""
        paths = (path.relative_to(self.directory) for path in self.directory.rglob("*") if path.is_file())
        return {str(path): (self.directory / path).read_bytes() for path in paths if path.parts[0] != ".git"}


def write_files(directory, files):
    """Write each text or bytes of `files` below `directory`. None deletes the file."""
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
