"""A session's file system."""

from __future__ import annotations

import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from .. import _archive, models
from ..errors import ArchiveError
from ._runtime import Content, in_thread, opens
from .bodies import AsyncCloses, AsyncDownload, AsyncEvents
from .operations import AsyncOperations


class AsyncWatcher(AsyncCloses):
    """Iterating gives the changes in a directory."""

    def __init__(self, events: AsyncEvents[models.FileEvent]) -> None:
        self._events = events

    def __aiter__(self) -> AsyncIterator[models.FileEvent]:
        return self

    async def __anext__(self) -> models.FileEvent:
        while (event := await anext(self._events)).type == "heartbeat":
            pass
        return event

    async def aclose(self) -> None:
        await self._events.aclose()


class AsyncFiles:
    """Relative paths start at the template's working directory."""

    def __init__(self, client: AsyncOperations, session_id: str, user: str | None = None) -> None:
        self._client, self._id, self._user = client, session_id, user

    def as_user(self, user: str) -> AsyncFiles:
        """The file system as another account sees it, which needs `sandbox.root`."""
        return AsyncFiles(self._client, self._id, user)

    @opens
    async def open(self, path: str) -> AsyncDownload:
        """Streams a file."""
        return await self._client.read_file(self._id, path, user=self._user)

    async def read(self, path: str) -> bytes:
        return await (await self.open(path)).read()

    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    async def write(self, path: str, content: Content, *, mode: int | None = None) -> models.FileInfo:
        """Replaces a file whole or not at all, and makes its parents. With no mode it keeps its own, or has 0o644."""
        octal = None if mode is None else f"{mode:04o}"
        return await self._client.write_file(self._id, path, content, mode=octal, user=self._user)

    async def stat(self, path: str) -> models.FileInfo:
        return await self._client.stat_file(self._id, path, user=self._user)

    def list(self, path: str = ".") -> AsyncIterator[models.FileInfo]:
        return self._client.list_directory(self._id, path, user=self._user)

    async def mkdir(self, path: str) -> models.FileInfo:
        """Makes a directory and its parents."""
        return await self._client.make_directory(self._id, path, user=self._user)

    async def move(self, path: str, to: str) -> models.FileInfo:
        """Renames a path, replacing a file that is in the way."""
        return await self._client.move_file(self._id, path, to, user=self._user)

    async def remove(self, path: str, *, recursive: bool = False) -> None:
        await self._client.remove_file(self._id, path, recursive=recursive, user=self._user)

    @opens
    async def read_archive(self, path: str) -> AsyncDownload:
        """Streams a directory's contents as tar. It comes from the workload, so prefer `download_dir`."""
        return await self._client.read_archive(self._id, path, user=self._user)

    async def write_archive(self, path: str, archive: Content) -> models.FileInfo:
        """Unpacks an uncompressed tar into a directory, making it if need be."""
        return await self._client.write_archive(self._id, path, archive, user=self._user)

    async def upload_dir(self, local: str | os.PathLike[str], path: str) -> models.FileInfo:
        """Copies a local directory's contents to path, with modes and links."""
        if not await in_thread(os.path.isdir, local):
            raise NotADirectoryError(f"{os.fspath(local)!r} is not a directory")
        return await self.write_archive(path, _archive.pack(Path(local)))

    async def download_dir(self, path: str, local: str | os.PathLike[str], *, max_bytes: int | None = None) -> None:
        """Copies the contents of path into a local directory, with modes and links.

        Whatever the sandbox sends, nothing outside that directory is touched. The archive goes through
        a temporary file, and is refused if it is larger than `max_bytes`.
        """
        with tempfile.TemporaryFile() as spool:
            async with self.read_archive(path) as archive:
                async for chunk in archive:
                    if max_bytes is not None and spool.tell() + len(chunk) > max_bytes:
                        raise ArchiveError(f"the archive of {path!r} has more than {max_bytes} bytes")
                    await in_thread(spool.write, chunk)
            spool.seek(0)
            await in_thread(_archive.unpack, spool, Path(local))

    @opens
    async def watch(self, path: str, *, recursive: bool = False) -> AsyncWatcher:
        """Returns once changes in a directory are being reported."""
        events = await self._client.watch_directory(self._id, path, recursive=recursive, user=self._user)
        await anext(events)
        return AsyncWatcher(events)
