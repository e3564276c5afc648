"""What the asynchronous client does differently from the blocking one."""

import functools
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import TracebackType
from typing import IO, Any, Generic, ParamSpec, TypeVar

import anyio
import anyio.to_thread
from anyio import Lock, sleep

from .._sync import _runtime as blocking

__all__ = ["Content", "Finish", "Lock", "chunks", "in_thread", "opens", "settle", "shielded", "sleep"]

P = ParamSpec("P")
T = TypeVar("T")
Opened = TypeVar("Opened", bound=AbstractAsyncContextManager[Any])

Content = str | bytes | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]
Finish = Callable[[Any], Awaitable[T]]


class Opening(Generic[Opened]):
    """Something being opened. Await it, or give it straight to `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, Opened]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._opening.__await__()

    async def __aenter__(self) -> Opened:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._opened.__aexit__(kind, error, trace)


def opens(function: Callable[P, Coroutine[Any, Any, Opened]]) -> Callable[P, Opening[Opened]]:
    @functools.wraps(function)
    def opening(*args: P.args, **kwargs: P.kwargs) -> Opening[Opened]:
        return Opening(function(*args, **kwargs))

    return opening


def shielded() -> AbstractContextManager[object]:
    """Lets a cleanup run in a task that has been cancelled."""
    return anyio.CancelScope(shield=True)


async def in_thread(function: Callable[..., T], *args: object) -> T:
    return await anyio.to_thread.run_sync(function, *args)


async def settle(outcome: object) -> None:
    """Lets a callback be a coroutine function."""
    if inspect.isawaitable(outcome):
        await outcome


def chunks(content: Content) -> AsyncIterator[bytes]:
    if isinstance(content, AsyncIterable):
        # Wrapped, since httpx would read an asynchronous file as a blocking one.
        return (chunk async for chunk in content)
    return _from_thread(blocking.chunks(content))


async def _from_thread(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (piece := await in_thread(next, pieces, None)) is not None:
        yield piece
