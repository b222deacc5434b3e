"""The OS user at the other end of a loopback TCP connection, from Linux's `sock_diag` netlink interface."""

import os
import socket
import struct
import sys
import threading
from contextlib import suppress

LOOPBACK = "127.0.0.1"

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_LISTEN = 10
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence number, port id
_REQUEST = struct.Struct("=BBxxI36sIII")  # inet_diag_req_v2: family, protocol, states, endpoints, interface, cookie
_ENDPOINTS = struct.Struct("!HH16s16s")  # source port, destination port, source address, destination address
_RESPONSE = struct.Struct("=xBxx48x12xII")  # inet_diag_msg: state, uid, inode


class PeerFilter:
    """Keeps the network namespace and the user namespace in which it was created."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("sock_diag requires Linux.")
        self._netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
        self._lock = threading.Lock()
        self._allowed_uids = {os.geteuid(), 0}  # root can read the data anyway, and WSL forwards ports as root

    def is_allowed(self, connection: socket.socket) -> bool:
        """Whether this user or root owns the socket at the other end of the accepted `connection`."""
        (peer_ip, peer_port), (own_ip, own_port) = connection.getpeername(), connection.getsockname()
        endpoints = _ENDPOINTS.pack(peer_port, own_port, socket.inet_aton(peer_ip), socket.inet_aton(own_ip))
        request = _REQUEST.pack(socket.AF_INET, socket.IPPROTO_TCP, _ANY, endpoints, 0, _ANY, _ANY)
        header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
        with self._lock:
            self._netlink.send(header + request)
            response = self._netlink.recv(8192)
        if _HEADER.unpack_from(response)[1] != _SOCK_DIAG_BY_FAMILY:
            return False
        state, uid, inode = _RESPONSE.unpack_from(response, _HEADER.size)
        # A closed socket has inode 0 and reports uid 0. With no exact match, the kernel returns a listener.
        return inode != 0 and state != _TCP_LISTEN and uid in self._allowed_uids


def create_peer_filter() -> PeerFilter | None:
    """None where the kernel cannot identify this process's own connection."""
    with (
        suppress(OSError),
        socket.create_server((LOOPBACK, 0)) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        if (peer_filter := PeerFilter()).is_allowed(accepted):
            return peer_filter
    return None
