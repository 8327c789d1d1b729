"""Lets the ranks of a node wake each other, and tell whether a neighbour is dead.

A blocked MPI receive spins, so ranks sleep between probes. A datagram ends that sleep at once. Where it cannot be sent
(off Linux, or between containers), the next probe finds the message a little later.
"""

import os
import select
import socket
import time
import weakref
from contextlib import suppress


class Wakeup:
    """A sleep that other processes and threads can end. Its socket has no file, and disappears with the process."""

    def __init__(self) -> None:
        self.address = b"\0es-engine-" + os.urandom(12).hex().encode()
        self._from_processes = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        with suppress(OSError):
            self._from_processes.bind(self.address)
        self._from_threads, self._to_self = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        for each in self._sockets():
            each.setblocking(False)
        self._poller = select.poll()
        self._poller.register(self._from_processes, select.POLLIN)
        self._poller.register(self._from_threads, select.POLLIN)
        _wakeups.add(self)

    def wake_process(self, address: bytes) -> None:
        """End the sleep of the process whose `Wakeup` has this address."""
        with suppress(OSError):
            self._from_processes.sendto(b"!", address)

    def wake(self) -> None:
        """End this process's own sleep, from another thread."""
        with suppress(OSError):
            self._to_self.send(b"!")

    def sleep(self, seconds: float) -> bool:
        """Sleep until woken, or for `seconds`. Return whether another process did the waking."""
        milliseconds = int(seconds * 1e3)
        if not milliseconds:  # `poll` counts in whole milliseconds.
            time.sleep(seconds)
        readable = {descriptor for descriptor, _ in self._poller.poll(milliseconds)}
        for source in (self._from_processes, self._from_threads):
            if source.fileno() in readable:
                _drain(source)
        return self._from_processes.fileno() in readable

    def close(self) -> None:
        for each in self._sockets():
            each.close()

    def _sockets(self) -> list[socket.socket]:
        return [self._from_processes, self._from_threads, self._to_self]


_wakeups: weakref.WeakSet[Wakeup] = weakref.WeakSet()


def _close_in_child() -> None:
    """A child of the user's may outlive its rank, and would make the rank seem alive."""
    for wakeup in _wakeups:
        wakeup.close()


os.register_at_fork(after_in_child=_close_in_child)


def _drain(source: socket.socket) -> None:
    with suppress(BlockingIOError):
        while source.recv(1):
            pass


def is_dead(address: bytes) -> bool:
    """Whether no process holds the `Wakeup` of this address. A stopped or busy process still does."""
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
    except (ConnectionRefusedError, FileNotFoundError):
        return True
    except OSError:  # Another error, such as a lack of descriptors, proves nothing.
        pass
    return False
