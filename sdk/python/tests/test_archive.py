"""Unpacking an archive that a hostile sandbox has made."""

import io
import os
import tarfile

import pytest

from bulkhead import ArchiveError
from bulkhead._archive import pack, unpack


def entry(name, kind=tarfile.REGTYPE, data=b"", form=tarfile.PAX_FORMAT, **fields):
    header = tarfile.TarInfo(name)
    header.type, header.size = kind, len(data)
    for field, value in fields.items():
        setattr(header, field, value)
    return header.tobuf(form) + data + bytes(-len(data) % 512)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, kind, linkname=str(target))


def archive(*entries):
    return io.BytesIO(b"".join(entries) + bytes(1024))


@pytest.fixture
def outside(tmp_path):
    """A directory beside the target, which must come through every test unchanged."""

    def state():
        found = [(p, p.stat()) for p in [tmp_path / "outside", *tmp_path.glob("outside/*")]]
        return [(p, s.st_mode, s.st_size, s.st_mtime_ns, s.st_nlink) for p, s in found]

    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/kept").write_text("kept")
    before = state()
    yield tmp_path / "outside"
    assert state() == before
    assert sorted(os.listdir(tmp_path)) == ["outside", "root"]
    assert not list(tmp_path.glob("root/.bulkhead-*"))


REFUSED = {
    "dots": lambda out: [entry("../outside/new")],
    "inner dots": lambda out: [entry("a/../../outside/new")],
    "absolute": lambda out: [entry(f"{out}/new")],
    "dots in an extended name": lambda out: [entry("a", pax_headers={"path": "../outside/new"})],
    "through a link": lambda out: [link("a", out), entry("a/new")],
    "through a chain of links": lambda out: [link("a", "."), link("b", "a/.."), entry("b/outside/new")],
    "a link's mode": lambda out: [link("a", out), entry("a", tarfile.DIRTYPE, mode=0o777)],
    "a directory swapped for a link": lambda out: [entry("a", tarfile.DIRTYPE, mode=0o777), link("a", out)],
    "the target swapped for a link": lambda out: [link(".", out)],
    "a hard link out": lambda out: [link("a", "../outside/kept", tarfile.LNKTYPE)],
    "a hard link through a link": lambda out: [link("a", out), link("b", "a/kept", tarfile.LNKTYPE)],
    "a hard link to a link": lambda out: [link("a", out / "kept"), link("b", "a", tarfile.LNKTYPE)],
    "a pipe": lambda out: [entry("a", tarfile.FIFOTYPE)],
    "a sparse file": lambda out: [entry("a", pax_headers={"GNU.sparse.size": str(1 << 50)})],
    "a negative size": lambda out: [entry("a", pax_headers={"size": "-512"})],
    "an impossible time": lambda out: [entry("a", pax_headers={"mtime": "nan"})],
    "a huge header": lambda out: [entry("a" * (2 << 20))],
    "a header that never advances": lambda out: [entry("x", tarfile.XHDTYPE, b"0 path=a\n"), entry("a")],
    "a damaged header": lambda out: [entry("a"), b"x" * 512],
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(name, outside):
    with pytest.raises(ArchiveError):
        unpack(archive(*REFUSED[name](outside)), outside.parent / "root")


def test_a_file_replaces_a_link_and_loses_its_set_id_bits(outside):
    root = outside.parent / "root"
    unpack(archive(link("a", outside / "kept"), entry("a", data=b"new", mode=0o6755)), root)
    assert ((root / "a").read_bytes(), (root / "a").lstat().st_mode) == (b"new", 0o100755)


@pytest.mark.parametrize("length", [0, 100, 600])
def test_a_break_keeps_the_old_file(outside, length):
    root = outside.parent / "root"
    unpack(archive(entry("a", data=b"old")), root)
    with pytest.raises(ArchiveError, match="breaks off"):
        unpack(io.BytesIO(entry("a", data=bytes(2000))[:length]), root)
    assert (root / "a").read_bytes() == b"old"


def test_a_long_gnu_name(tmp_path):
    unpack(archive(entry("n" * 200, data=b"long", form=tarfile.GNU_FORMAT)), tmp_path)
    assert (tmp_path / ("n" * 200)).read_bytes() == b"long"


def test_a_tree_comes_back_as_it_was(tmp_path):
    source, copy, name = tmp_path / "source", tmp_path / "copy", "shut/" + "ü" * 100 + os.fsdecode(b"\xff")
    (source / "shut").mkdir(parents=True)
    (source / name).write_bytes(b"x" * 700)
    os.utime(source / name, (1e9, 1e9))
    os.link(source / name, source / "twin")
    os.mkfifo(source / "pipe")
    (source / "link").symlink_to(name)
    (source / "shut").chmod(0o500)
    unpack(io.BytesIO(b"".join(pack(source))), copy)
    assert sorted(os.listdir(copy)) == ["link", "shut", "twin"]
    assert (os.readlink(copy / "link"), (copy / "link").read_bytes()) == (name, b"x" * 700)
    assert (copy / "twin").samefile(copy / name)
    assert ((copy / name).stat().st_mtime, (copy / "shut").stat().st_mode & 0o777) == (1e9, 0o500)
