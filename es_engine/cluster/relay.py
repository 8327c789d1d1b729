"""The program of the MPI job behind `workers=N`. Its rank 0 passes messages between the caller and the other ranks."""

import os
import socket
import sys
from contextlib import suppress

from es_engine.cluster.ending import abort
from es_engine.cluster.joining import join
from es_engine.cluster.link import MpiLink
from es_engine.cluster.member import MemberPool
from es_engine.cluster.messages import Close
from es_engine.cluster.signals import ignore_stop_signals
from es_engine.cluster.stream import Stream
from es_engine.errors import UsageError


def main(address: str) -> None:
    """Serve the process that listens at `address`."""
    ignore_stop_signals()
    try:
        link = join()
    except UsageError as error:
        sys.exit(str(error))
    assert link is not None
    if link.rank == 0:
        _relay(link, address)
    else:
        with suppress(BaseException):  # the caller reports its own exception
            MemberPool(link).serve()


def _relay(link: MpiLink, address: str) -> None:
    closed = False
    with suppress(OSError, EOFError), socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
        finally:
            os.unlink(address)
            os.rmdir(os.path.dirname(address))
        socket.send_fds(connection, [b"!"], link.memory.descriptors)
        stream = Stream(connection, link.bell)
        stream.write(link.places)
        while True:
            for rank, message in stream.read():
                closed |= isinstance(message, Close)
                link.send(rank, message)
            for letter in link.receive():
                stream.write(letter)
            link.wait()
    if not closed:
        abort(link, 0)
    link.release()
    link.status = 0
