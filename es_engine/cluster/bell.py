"""Lets the ranks of a node wake each other, and tell whether a neighbour is dead.

A blocked MPI receive spins, so ranks sleep between probes. A datagram ends that sleep at once. It carries no data, and
where it cannot be had (off Linux, or between containers) the next probe finds the message a little later.
"""

import os
import select
import socket
import time
from contextlib import suppress


class Bell:
    """A socket without a file, which disappears with its process."""

    def __init__(self) -> None:
        self.name = b"\0es-engine-" + os.urandom(12).hex().encode()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        with suppress(OSError):
            self._socket.bind(self.name)
        self._inner, self._outer = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._inner.setblocking(False)
        self._outer.setblocking(False)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._poller.register(self._inner, select.POLLIN)

    def ring(self, name: bytes) -> None:
        """Wake the process whose bell has this name."""
        with suppress(OSError):
            self._socket.sendto(b"!", name)

    def wake(self) -> None:
        """End this process's own sleep, from another thread."""
        with suppress(OSError):
            self._outer.send(b"!")

    def watch(self, other: socket.socket, writing: bool) -> None:
        """Also wake when `other` can be read or, with `writing`, written."""
        self._poller.register(other, select.POLLIN | (select.POLLOUT if writing else 0))

    def forget(self, other: socket.socket) -> None:
        self._poller.unregister(other)

    def sleep(self, seconds: float) -> bool:
        """Sleep until woken or for `seconds`, and say whether another process rang."""
        if seconds < 1e-3:  # poll counts in whole milliseconds
            time.sleep(seconds)
        ready = {descriptor for descriptor, _ in self._poller.poll(int(seconds * 1e3))}
        for source in (self._socket, self._inner):
            if source.fileno() in ready:
                with suppress(BlockingIOError):
                    while source.recv(1):
                        pass
        return self._socket.fileno() in ready

    def close(self) -> None:
        for each in (self._socket, self._inner, self._outer):
            each.close()


def is_silenced(name: bytes) -> bool:
    """Whether no process holds the bell of this name. A stopped or busy one still does."""
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            probe.connect(name)
    except (ConnectionRefusedError, FileNotFoundError):
        return True
    except OSError:  # such as a lack of descriptors, which proves nothing
        pass
    return False
