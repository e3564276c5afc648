"""A WebSocket over a connection that httpx has upgraded, so that it shares the client's TLS and proxy settings."""

import contextlib
from typing import Any

import httpcore
import httpx
from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.utilities import LocalProtocolError

from ..errors import StreamBrokenError
from ._runtime import Lock
from .bodies import AsyncCloses

PIECE = 64 << 10


class AsyncWebSocket(AsyncCloses):
    """One reader and any number of writers may use it at once."""

    def __init__(self, response: httpx.Response, timeout: float | None) -> None:
        self.timeout = timeout
        """How many seconds the server may stay silent."""
        self._response = response
        self._stream = response.extensions["network_stream"]
        self._protocol = Connection(ConnectionType.CLIENT)
        self._writing = Lock()

    async def send(self, message: bytes | str) -> None:
        """Sends bytes as a binary message, and a string as a text one."""
        await self._send(events.TextMessage(message) if isinstance(message, str) else events.BytesMessage(message))

    async def receive(self) -> bytes | str:
        parts: list[Any] = []
        while True:
            for event in self._protocol.events():
                if isinstance(event, events.Ping):
                    await self._send(event.response())
                elif isinstance(event, events.CloseConnection):
                    await self.aclose()
                    raise StreamBrokenError(f"the connection was closed with {event.code} {event.reason}".strip())
                elif isinstance(event, events.Message):
                    parts.append(event.data)
                    if event.message_finished:
                        return "".join(parts) if isinstance(event, events.TextMessage) else b"".join(parts)
            if self._response.is_closed:
                raise StreamBrokenError("the connection is closed")
            try:
                self._protocol.receive_data(await self._stream.read(PIECE, self.timeout) or None)
            except (httpcore.NetworkError, httpcore.TimeoutException, LocalProtocolError) as error:
                raise StreamBrokenError(f"the connection broke: {error!r}") from error

    async def _send(self, event: events.Event, timeout: float | None = None) -> None:
        try:
            async with self._writing:
                await self._stream.write(self._protocol.send(event), timeout or self.timeout)
        except (httpcore.NetworkError, httpcore.TimeoutException, LocalProtocolError) as error:
            raise StreamBrokenError(f"the connection broke: {error!r}") from error

    async def aclose(self) -> None:
        # The farewell is a courtesy, and must not wait behind a writer that is stuck.
        if self._protocol.state is not ConnectionState.CLOSED and not self._writing.locked():
            with contextlib.suppress(StreamBrokenError):
                await self._send(events.CloseConnection(1000), timeout=1)
        await self._response.aclose()
