"""A seccomp filter that keeps a command from the machine's sockets.

A network namespace separates IP and abstract sockets, but a read-only mount does not stop `connect` to a Unix socket's
file. A filter cannot read the address of `connect`, so it refuses to create a socket that could reach one.
"""

import errno
import platform
import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from taskloom.domain.errors import Unavailable


class _Architecture(NamedTuple):
    audit_id: int
    socket_call: int
    socketpair_call: int
    keyring_calls: tuple[int, ...]  # add_key, request_key and keyctl, which reach the user's session keyring


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, 41, 53, (248, 249, 250)),
    "aarch64": _Architecture(0xC00000B7, 198, 199, (217, 218, 219)),
}
_IO_URING_SETUP_CALL = 425  # its operations create sockets without passing the filter
_FIRST_X32_CALL = 0x40000000
_AF_NETLINK, _SOCKET_TYPE_MASK = 16, 0xF
# Classic BPF opcodes, and offsets in `struct seccomp_data`.
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL_OFFSET, _ARCHITECTURE_OFFSET, _FIRST_ARGUMENT_OFFSET, _SECOND_ARGUMENT_OFFSET = 0, 4, 16, 24
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def build_socket_filter(*, allows_unix_sockets: bool) -> bytes:
    """The compiled filter, for bubblewrap's `--seccomp`. Raises Unavailable on an unsupported processor.

    Set `allows_unix_sockets` only if Landlock restricts them.
    """
    architecture = _ARCHITECTURES.get(platform.machine())
    if architecture is None:
        raise Unavailable(f"it supports {' and '.join(_ARCHITECTURES)}, and this processor is {platform.machine()}")
    families = [socket.AF_INET, socket.AF_INET6, _AF_NETLINK]  # each is private to the namespace
    pair_types = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET]
    if allows_unix_sockets:
        families.append(socket.AF_UNIX)
        pair_types.append(socket.SOCK_DGRAM)  # such a pair can send to any path
    check_socket = [
        _encode(_LOAD, _FIRST_ARGUMENT_OFFSET),
        *_return_if_in(families, _ALLOW),
        _encode(_RETURN, _REFUSE),
    ]
    check_socketpair = [
        _encode(_LOAD, _SECOND_ARGUMENT_OFFSET),
        _encode(_AND, _SOCKET_TYPE_MASK),
        *_return_if_in(pair_types, _ALLOW),
        _encode(_RETURN, _REFUSE),
    ]
    instructions = [
        _encode(_LOAD, _ARCHITECTURE_OFFSET),
        _encode(_JUMP_IF_EQUAL, architecture.audit_id, skip_if_true=1),
        _encode(_RETURN, _REFUSE),
        _encode(_LOAD, _CALL_OFFSET),
        _encode(_JUMP_IF_AT_LEAST, _FIRST_X32_CALL, skip_if_false=1),
        _encode(_RETURN, _REFUSE),
        *_return_if_in((_IO_URING_SETUP_CALL, *architecture.keyring_calls), _REFUSE),
        _encode(_JUMP_IF_EQUAL, architecture.socket_call, skip_if_false=len(check_socket)),
        *check_socket,
        _encode(_JUMP_IF_EQUAL, architecture.socketpair_call, skip_if_false=len(check_socketpair)),
        *check_socketpair,
        _encode(_RETURN, _ALLOW),
    ]
    return b"".join(instructions)


def _return_if_in(values: Sequence[int], action: int) -> list[bytes]:
    pairs = ((_encode(_JUMP_IF_EQUAL, value, skip_if_false=1), _encode(_RETURN, action)) for value in values)
    return [instruction for pair in pairs for instruction in pair]


def _encode(opcode: int, operand: int, *, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", opcode, skip_if_true, skip_if_false, operand)
