"""A command's output as it is written, across broken connections."""

import codecs
import time
from collections.abc import AsyncIterator
from typing import Protocol

from .. import models
from ..errors import APIError, BulkheadError, OutputGapError, ProtocolError, StreamBrokenError
from ._runtime import Content, chunks, settle, sleep
from .bodies import AsyncCloses, AsyncEvents
from .operations import AsyncOperations
from .transport import is_final

# How many seconds a broken stream is tried for.
RESUME_FOR = 60.0


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...


class AsyncStream(AsyncCloses):
    """Iterating gives each event after the start, bar heartbeats. Closing leaves the command running.

    Output that is no longer kept is a gap event. `text` and `wait` raise OutputGapError for it, after the exit.
    """

    def __init__(
        self, client: AsyncOperations, session_id: str, events: AsyncEvents[models.Event], offset: int
    ) -> None:
        self.session_id = session_id
        self.process_id = ""
        self.offset = offset
        """How far the output has been read."""
        self.exit: models.Exit | None = None
        self._client, self._events = client, events
        self._missing = 0
        self._closed = False

    async def _start(self) -> None:
        try:
            self.process_id = (await anext(self._events)).process_id or ""
        finally:
            if not self.process_id:
                await self.aclose()
        if not self.process_id:
            raise ProtocolError("the stream did not begin with a start event")

    def __aiter__(self) -> AsyncIterator[models.Event]:
        return self

    async def __anext__(self) -> models.Event:
        while True:
            try:
                event = await anext(self._events)
            except (StreamBrokenError, APIError) as error:
                if isinstance(error, APIError) and error.code != "worker_unavailable":
                    raise
                await self._resume(error)
                continue
            self.offset, self.exit = max(self.offset, event.offset or 0), event.exit
            self._missing += event.missing or 0
            if event.type not in ("start", "heartbeat"):
                return event

    async def _resume(self, broken: BulkheadError) -> None:
        deadline = time.monotonic() + RESUME_FOR
        while time.monotonic() < deadline and not self._closed:
            await sleep(0.25)
            try:
                self._events = await self._client.attach(self.session_id, self.process_id, offset=self.offset)
                return
            except BulkheadError as error:
                if is_final(error):
                    raise
        raise broken

    async def text(self) -> AsyncIterator[tuple[str, str]]:
        """Yields ("stdout" or "stderr", text) up to the exit. A character that spans two events comes whole."""
        decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        async with self:
            async for event in self:
                if event.type in decoders and (text := decoders[event.type].decode(event.data)):
                    yield event.type, text
        for name, decoder in decoders.items():
            if text := decoder.decode(b"", True):
                yield name, text
        self._outcome()

    async def wait(self, stdout: Writer | None = None, stderr: Writer | None = None) -> models.Exit:
        """Waits for the exit, and copies the output to binary files if any are given."""
        async with self:
            async for event in self:
                if (into := {"stdout": stdout, "stderr": stderr}.get(event.type)) is not None:
                    await settle(into.write(event.data))
        return self._outcome()

    def _outcome(self) -> models.Exit:
        if self.exit is None:
            raise StreamBrokenError("the stream was closed before the command's exit")
        if self._missing:
            raise OutputGapError(self._missing, self.exit)
        return self.exit

    async def write(self, data: bytes | str, *, close: bool = False) -> None:
        """Writes to a command that was started with `stdin_open` or `tty`. `close` then ends its input."""
        await self._client.write_stdin(self.session_id, self.process_id, data, close=close)

    async def feed(self, content: Content) -> None:
        """Copies all of content to the command, and ends its input. A command that stops reading is no error."""
        try:
            # Each piece is a call of its own, because input can pause for any time.
            async for piece in chunks(content):
                await self.write(piece)
            await self.write(b"", close=True)
        except APIError as error:
            if error.code not in ("stdin_closed", "process_finished"):
                raise

    async def signal(self, signal: str) -> None:
        """Sends a signal, such as "SIGTERM", to the command's whole process tree."""
        await self._client.signal(self.session_id, self.process_id, signal)

    async def aclose(self) -> None:
        self._closed = True
        await self._events.aclose()
