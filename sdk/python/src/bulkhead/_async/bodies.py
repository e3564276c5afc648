"""Replies that are read as they arrive."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from types import TracebackType
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import httpx

from .. import _codec, models
from ..errors import StreamBrokenError, error_for
from ._runtime import shielded

if TYPE_CHECKING:
    from typing_extensions import Self

# The server fills every five seconds of a stream's silence with a heartbeat.
SILENCE = 30.0


class _Event(Protocol):
    type: str
    error: models.Problem | None


E = TypeVar("E", bound=_Event)


class AsyncCloses(ABC):
    """Closes at the end of its scope."""

    @abstractmethod
    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with shielded():
            await self.aclose()


class AsyncDownload(AsyncCloses):
    """Bytes, in pieces or all at once. If the transfer breaks, reading fails; it never ends early."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with self:
            try:
                async for chunk in self._response.aiter_bytes():
                    yield chunk
            except httpx.RequestError as error:
                raise StreamBrokenError(f"the transfer broke: {error!r}") from error

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self])

    async def aclose(self) -> None:
        await self._response.aclose()


class AsyncEvents(AsyncCloses, Generic[E]):
    """One connection's events, heartbeats included. An error event is raised, and so is an early end."""

    def __init__(self, response: httpx.Response, model: type[E]) -> None:
        # Only from here on: the reply itself may have had to wait for a session to wake.
        response.request.extensions["timeout"]["read"] = SILENCE
        self._response, self._model = response, model
        self._chunks = response.aiter_bytes()
        self._buffer = bytearray()
        self._ended = False

    def __aiter__(self) -> AsyncIterator[E]:
        return self

    async def __anext__(self) -> E:
        if self._ended:
            raise StopAsyncIteration
        end = await self._await_line()
        event = _codec.decode(self._model, bytes(self._buffer[:end]))
        del self._buffer[: end + 1]
        if event.error or event.type in ("exit", "end"):
            await self.aclose()
        if event.error:
            raise error_for(event.error)
        return event

    async def _await_line(self) -> int:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            try:
                self._buffer += await anext(self._chunks)
            except (httpx.RequestError, StopAsyncIteration) as error:
                await self._response.aclose()
                raise StreamBrokenError(f"the stream stopped before its last event: {error!r}") from error
        return end

    async def aclose(self) -> None:
        self._ended = True
        await self._response.aclose()
