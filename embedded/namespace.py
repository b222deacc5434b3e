"""A private network namespace, whose loopback ports no process outside it can reach."""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


def can_enter_namespace() -> bool:
    """Tested in a fork, because AppArmor permits unshare() and denies the next step, and unshare() is irreversible."""
    if sys.platform != "linux":
        return False
    if (pid := os.fork()) == 0:
        try:
            enter_namespace()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def enter_namespace() -> None:
    """Move this single-threaded process to a new network namespace. Sockets that are already open stay outside."""
    if sys.platform != "linux":
        raise OSError("Network namespaces require Linux.")
    try:
        os.unshare(os.CLONE_NEWNET)
    except PermissionError:
        uid, gid = os.geteuid(), os.getegid()
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        for name, content in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(content)
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
