"""A connection to a command's terminal."""

import json
from collections.abc import AsyncIterator

from .. import _codec, models
from ..errors import error_for
from .bodies import SILENCE, AsyncCloses
from .websocket import PIECE, AsyncWebSocket


class AsyncTerminal(AsyncCloses):
    """Iterating gives what the terminal shows, until its command exits. Closing it hangs up."""

    def __init__(self, socket: AsyncWebSocket) -> None:
        self.process_id = ""
        self.exit: models.Exit | None = None
        """Set once `read` has returned nothing."""
        self._socket = socket
        socket.timeout = SILENCE

    async def read(self) -> bytes:
        """Waits for output. It returns nothing only after an exit."""
        while self.exit is None:
            if output := await self._receive():
                return output
        return b""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while output := await self.read():
            yield output

    async def _receive(self) -> bytes:
        message = await self._socket.receive()
        if isinstance(message, bytes):
            return message
        event = _codec.decode(models.Event, message)
        if event.error:
            raise error_for(event.error)
        self.process_id, self.exit = event.process_id or self.process_id, event.exit
        return b""

    async def write(self, keys: bytes | str) -> None:
        data = keys.encode() if isinstance(keys, str) else keys
        for start in range(0, len(data), PIECE):
            await self._socket.send(data[start : start + PIECE])

    async def resize(self, rows: int, cols: int) -> None:
        await self._socket.send(json.dumps({"type": "resize", "rows": rows, "cols": cols}))

    async def aclose(self) -> None:
        await self._socket.aclose()
