"""What the blocking client does differently from the asynchronous one."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext as shielded
from threading import Lock
from time import sleep
from typing import IO, Any, TypeVar

__all__ = ["Content", "Finish", "Lock", "chunks", "in_thread", "opens", "settle", "shielded", "sleep"]

T = TypeVar("T")

Content = str | bytes | IO[bytes] | Iterable[bytes]
Finish = Callable[[Any], T]


def opens(function: T) -> T:
    return function


def in_thread(function: Callable[..., T], *args: object) -> T:
    return function(*args)


def settle(outcome: object) -> None:
    if inspect.iscoroutine(outcome):
        outcome.close()
        raise TypeError("a callback that is a coroutine function needs AsyncClient")


def chunks(content: Content) -> Iterator[bytes]:
    pieces: Iterable[Any]
    if isinstance(content, str | bytes | bytearray | memoryview):
        pieces = [content]
    elif read := getattr(content, "read1", None) or getattr(content, "read", None):
        # read1 gives what a pipe has now, where read would wait for more.
        pieces = iter(lambda: read(256 << 10) or None, None)
    elif isinstance(content, Iterable):
        pieces = content
    else:
        raise TypeError(f"content is text, bytes, an open file or an iterable of bytes, not {type(content).__name__}")
    return (piece.encode() if isinstance(piece, str) else bytes(memoryview(piece)) for piece in pieces)
