"""Packs and unpacks directory trees, keeping modes, times and links. Unpacking treats the archive as hostile."""

import contextlib
import os
import secrets
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .errors import ArchiveError

BLOCK = tarfile.BLOCKSIZE
CHUNK = 256 << 10
# These bound the work and memory that one archive can ask for.
MAX_ENTRIES = 1_000_000
MAX_HEADER = 1 << 20


def pack(directory: Path) -> Iterator[bytes]:
    """Yields a directory's contents as tar. Links are stored, not followed; sockets, pipes and devices are left out."""
    first_names: dict[tuple[int, int], str] = {}
    pending = sorted(directory.iterdir(), reverse=True)
    while pending:
        path = pending.pop()
        found = path.lstat()
        entry = tarfile.TarInfo(path.relative_to(directory).as_posix())
        entry.mode, entry.mtime = found.st_mode & 0o777, int(found.st_mtime)
        if stat.S_ISDIR(found.st_mode):
            entry.type = tarfile.DIRTYPE
            pending += sorted(path.iterdir(), reverse=True)
        elif stat.S_ISLNK(found.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif not stat.S_ISREG(found.st_mode):
            continue
        elif found.st_nlink > 1 and first_names.setdefault((found.st_dev, found.st_ino), entry.name) != entry.name:
            entry.type, entry.linkname = tarfile.LNKTYPE, first_names[found.st_dev, found.st_ino]
        else:
            entry.size = found.st_size
        yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
        if entry.size:
            with path.open("rb") as file:
                yield from _exactly(file, entry.size, f"{path} shrank while it was being read")
            yield bytes(-entry.size % BLOCK)
    yield bytes(2 * BLOCK)


def unpack(archive: IO[bytes], root: Path) -> None:
    """Touches nothing outside root. Each file is replaced whole or not at all; owners and set-ID bits are dropped."""
    root.mkdir(parents=True, exist_ok=True)
    # A directory gets its own mode last, since that mode may forbid writing to it.
    directories: dict[Path, tuple[int, float]] = {}
    for entry in _entries(archive):
        path = _locate(root, entry.name)
        if entry.isdir():
            if path != root:
                _make_directory(path)
                directories[path] = entry.mode, entry.mtime
        elif path == root or _is_directory(path):
            raise ArchiveError(f"{entry.name!r} would replace a directory")
        else:
            _replace(root, path, entry, archive)
    for path in sorted(directories, reverse=True):
        _set_attributes(path, *directories[path])


def _exactly(source: IO[bytes], size: int, complaint: str = "the archive breaks off") -> Iterator[bytes]:
    while size:
        if not (piece := source.read(min(size, CHUNK))):
            raise ArchiveError(complaint)
        size -= len(piece)
        yield piece


def _content(archive: IO[bytes], size: int) -> Iterator[bytes]:
    yield from _exactly(archive, size)
    archive.read(-size % BLOCK)


def _entries(archive: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    """TarFile is no use here: it takes a damaged header for the end, and bounds neither its headers nor its memory."""
    extended: dict[str, str] = {}
    for _ in range(MAX_ENTRIES):
        block = b"".join(_exactly(archive, BLOCK))
        if not any(block):
            return
        try:
            entry = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            if entry.type in (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
                extended |= _extension(entry, archive)
                continue
            entry.name, entry.linkname = extended.get("path", entry.name), extended.get("linkpath", entry.linkname)
            entry.size, entry.mtime = int(extended.get("size", entry.size)), float(extended.get("mtime", entry.mtime))
        except (tarfile.TarError, ValueError) as error:
            raise ArchiveError(f"not an uncompressed tar: {error}") from error
        if entry.type == tarfile.GNUTYPE_SPARSE or "sparse" in extended:
            raise ArchiveError(f"{entry.name!r} is a sparse file, which could unpack to any size")
        if entry.size < 0 or not abs(entry.mtime) < 2**40 or "\0" in entry.name + entry.linkname:
            raise ArchiveError(f"{entry.name!r} has an impossible size, time or name")
        extended = {}
        yield entry
    raise ArchiveError(f"more than {MAX_ENTRIES} entries")


def _extension(entry: tarfile.TarInfo, archive: IO[bytes]) -> dict[str, str]:
    """Reads what a PAX or GNU header says about the next entry."""
    if not 0 <= entry.size <= MAX_HEADER:
        raise ValueError(f"a header of {entry.size} bytes")
    data = b"".join(_content(archive, entry.size))
    if entry.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
        key = "path" if entry.type == tarfile.GNUTYPE_LONGNAME else "linkpath"
        return {key: data.rstrip(b"\0").decode("utf-8", "surrogateescape")}
    found, start = {}, 0
    while entry.type == tarfile.XHDTYPE and start < len(data):
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if not space < end <= len(data):
            raise ValueError("a malformed extended header")
        key, _, value = data[space + 1 : end - 1].decode("utf-8", "surrogateescape").partition("=")
        if key.startswith("GNU.sparse."):
            found["sparse"] = value
        elif key in ("path", "linkpath", "size", "mtime"):
            found[key] = value
        start = end
    return found


def _locate(root: Path, name: str) -> Path:
    """Makes the parents of an entry, and refuses one that lies beyond a link or outside root."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    # Windows has more separators, and drops a name's last dots and spaces.
    odd = os.name == "nt" and any("\\" in part or ":" in part or part[-1] in ". " for part in parts)
    if name.startswith("/") or ".." in parts or odd:
        raise ArchiveError(f"{name!r} is outside the target")
    for part in parts[:-1]:
        root /= part
        _make_directory(root)
    return root.joinpath(*parts[-1:])


def _is_directory(path: Path) -> bool:
    try:
        found = path.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(found.st_mode) and not getattr(found, "st_reparse_tag", 0)


def _make_directory(path: Path) -> None:
    if not _is_directory(path):
        try:
            path.mkdir(0o755)
        except FileExistsError:
            raise ArchiveError(f"{str(path)!r} is a link or a file, and the archive needs a directory") from None


def _replace(root: Path, path: Path, entry: tarfile.TarInfo, archive: IO[bytes]) -> None:
    # Renaming replaces a link that is in the way, where opening would follow it.
    scratch = path.with_name(".bulkhead-" + secrets.token_hex(8))
    try:
        if entry.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
            with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines(_content(archive, entry.size))
            _set_attributes(scratch, entry.mode, entry.mtime)
        elif entry.issym():
            scratch.symlink_to(entry.linkname)
        elif entry.islnk():
            twin = _locate(root, entry.linkname)
            if twin.is_symlink() or not twin.is_file():
                raise ArchiveError(f"{entry.name!r} is a hard link to {entry.linkname!r}, which is not a file")
            os.link(twin, scratch)
        else:
            raise ArchiveError(f"{entry.name!r} is not a file, directory or link")
        scratch.replace(path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            scratch.unlink()


def _set_attributes(path: Path, mode: int, modified: float) -> None:
    os.utime(path, (modified, modified))
    path.chmod(mode & 0o777)
