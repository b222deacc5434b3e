"""Killing all of a command's processes so that none of them runs another statement.

The watchdog in `shell` runs this file as a script, with `command_id` and the pid, so it imports no taskloom code.
"""

import contextlib
import os
import signal
import sys
from collections import defaultdict

import psutil

COMMAND_ID_VARIABLE = "TASKLOOM_COMMAND"


def kill_tree(leader_pid: int, command_id: str) -> None:
    """Stop processes until no new one appears, then kill them. A shell that saw its child die would continue.

    Parents stop first, since a shell with job control also continues when its child stops. Children die first,
    since the kernel continues a stopped process group that loses its parent.
    """
    signal_group(leader_pid, signal.SIGSTOP)
    stopped: dict[psutil.Process, None] = {}
    previous_count = -1
    while len(stopped) > previous_count:
        previous_count = len(stopped)
        for process in _find_processes(leader_pid, command_id):
            with contextlib.suppress(psutil.Error):
                process.suspend()
                stopped[process] = None
    for process in reversed(stopped):
        with contextlib.suppress(psutil.Error):
            process.kill()
    signal_group(leader_pid, signal.SIGKILL)


def signal_group(leader_pid: int, *signals: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        for signal_number in signals:
            os.killpg(leader_pid, signal_number)


def _find_processes(leader_pid: int, command_id: str) -> list[psutil.Process]:
    """The command's session, daemons with `command_id` in their environment, and their descendants, parents first."""
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    member_pids = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
            if os.getsid(pid) == leader_pid or process.environ().get(COMMAND_ID_VARIABLE) == command_id:
                member_pids.add(pid)
    all_pids = {process.pid for siblings in children.values() for process in siblings}
    parent_pids = [pid for pid in children if pid == 0 or pid not in all_pids]
    members = []
    for parent_pid in parent_pids:  # breadth first: the list grows
        for process in children.pop(parent_pid, []):
            parent_pids.append(process.pid)
            if process.pid in member_pids or parent_pid in member_pids:
                member_pids.add(process.pid)
                members.append(process)
    return members


if __name__ == "__main__":
    kill_tree(int(sys.argv[2]), sys.argv[1])
