"""A TCP connection to a port in a sandbox."""

from collections.abc import AsyncIterator

from .bodies import AsyncCloses
from .websocket import AsyncWebSocket


class AsyncPortConnection(AsyncCloses):
    """Its two directions end apart. Iterating gives what the port sends, until that ends."""

    def __init__(self, socket: AsyncWebSocket) -> None:
        self._socket = socket
        self._ended = False

    async def read(self) -> bytes:
        """Waits for bytes. It returns none only once the other side has ended its output; a break is an error."""
        while not self._ended:
            message = await self._socket.receive()
            if isinstance(message, str):
                self._ended = True
            elif message:
                return message
        return b""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def write(self, data: bytes) -> None:
        # A text message would end the input.
        await self._socket.send(bytes(memoryview(data)))

    async def close_write(self) -> None:
        """Ends the port's input."""
        await self._socket.send("eof")

    async def aclose(self) -> None:
        await self._socket.aclose()
