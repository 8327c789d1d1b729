"""Pickled objects over a local socket, without ever blocking: the other end may be stopped."""

import pickle
import socket
from contextlib import suppress
from typing import Any

from es_engine.cluster.bell import Bell

_LENGTH_BYTES = 8
_CHUNK_BYTES = 1 << 16


class Stream:
    """One end of a connection. `bell` wakes whenever `read` has something to do."""

    def __init__(self, connection: socket.socket, bell: Bell) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._bell = bell
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._flush()

    def write(self, value: Any) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._outgoing += len(data).to_bytes(_LENGTH_BYTES) + data
        self._flush()

    def read(self) -> list[Any]:
        """Return the objects that have arrived. Raise EOFError once the other end has closed and all are read."""
        self._flush()
        ended = False
        try:
            while chunk := self._connection.recv(_CHUNK_BYTES):
                self._incoming += chunk
            ended = True
        except BlockingIOError:
            pass
        except ConnectionError:
            ended = True
        values = []
        while len(self._incoming) >= (end := _LENGTH_BYTES + int.from_bytes(self._incoming[:_LENGTH_BYTES])):
            values.append(pickle.loads(self._incoming[_LENGTH_BYTES:end]))
            del self._incoming[:end]
        if ended and not values:
            raise EOFError
        return values

    def _flush(self) -> None:
        with suppress(BlockingIOError, ConnectionError):  # `read` reports a closed connection
            while self._outgoing:
                del self._outgoing[: self._connection.send(self._outgoing)]
        self._bell.watch(self._connection, writing=bool(self._outgoing))
