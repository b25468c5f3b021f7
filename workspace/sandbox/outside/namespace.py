"""Opens listening sockets on a sandbox's own loopback, so that no program is needed inside."""

import ctypes
import fcntl
import os
import socket
from contextlib import suppress

_NS_GET_USERNS = 0xB701
_MOST_AT_ONCE = 200


def listen(pid: int, ports: list[int]) -> list[socket.socket]:
    """Return sockets that listen on these ports in the network namespace of a process.

    A child makes them, since joining the namespace would cut this process off from the network.
    """
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    child = os.fork()
    if child == 0:
        try:
            _join(pid)
            for port in ports:
                listeners = _listen_on(port)
                socket.send_fds(theirs, [b"."], [each.fileno() for each in listeners])
        except OSError as error:
            theirs.send(os.fsencode(str(error)))
        finally:
            os._exit(0)
    theirs.close()
    found = []
    with ours:
        for _port in ports:
            message, descriptors, _, _ = socket.recv_fds(ours, 4096, 2)
            if not descriptors:
                raise OSError(f"its network cannot be set up: {os.fsdecode(message)}")
            found += [socket.socket(fileno=descriptor) for descriptor in descriptors]
    os.waitpid(child, 0)
    return found


def _join(pid: int) -> None:
    """Enter the network namespace, by way of the user namespace that owns it."""
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    is_ours = os.fstat(owner).st_ino == os.stat("/proc/self/ns/user").st_ino
    libc = ctypes.CDLL(None, use_errno=True)
    for descriptor in (network,) if is_ours else (owner, network):
        if libc.setns(descriptor, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _listen_on(port: int) -> list[socket.socket]:
    # Any address will do: the namespace has only its loopback, which may not be up yet.
    listeners = [socket.create_server(("0.0.0.0", port), backlog=_MOST_AT_ONCE)]
    with suppress(OSError):  # the kernel may have no IPv6
        listeners.append(socket.create_server(("::", port), family=socket.AF_INET6))
    return listeners
