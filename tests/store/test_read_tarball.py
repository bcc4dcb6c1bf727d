"""The fast way through a small tarball gives what `tarfile` gives."""

import gzip
import io
import tarfile

import pytest

from htsweep.store import read_tarball
from htsweep.store.read_tarball import UnreadableTarball, open_files

PLAIN = {"results/a.csv": b"1" * 513, "./results/empty": b"", "results/caf\udce9": b"2" * 512}


def make_archive(files, format=tarfile.GNU_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
        for kind in (tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE):
            other = tarfile.TarInfo("results/other")
            other.type = kind
            archive.addfile(other)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def read(tmp_path, packed):
    (tmp_path / "t.tar.gz").write_bytes(packed)
    with open_files(str(tmp_path / "t.tar.gz")) as files:
        return {name: content.read(size + 1) for name, size, content in files}


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize(
    "extra", [{}, {"long/" * 25 + "b.csv": b"3"}, {"big": bytes(read_tarball.SMALL_ARCHIVE_BYTES)}]
)
def test_every_kind_of_archive_gives_its_files(tmp_path, format, extra):
    assert read(tmp_path, gzip.compress(make_archive(PLAIN | extra, format), 1)) == PLAIN | extra


def test_a_plain_archive_does_not_need_tarfile(tmp_path, monkeypatch):
    packed = gzip.compress(make_archive(PLAIN))
    monkeypatch.delattr(tarfile, "TarFile")
    assert read(tmp_path, packed) == PLAIN


def test_an_archive_in_several_gzip_members_is_read_to_its_end(tmp_path):
    data = make_archive(PLAIN)
    assert read(tmp_path, gzip.compress(data[:3072]) + gzip.compress(data[3072:])) == PLAIN


def test_damage_is_reported(tmp_path):
    data = make_archive(PLAIN)
    packed = gzip.compress(data)
    wrong_checksum = packed[:-8] + bytes(4) + packed[-4:]
    for damaged in (b"", packed[:-3], wrong_checksum, gzip.compress(data[:2100]), gzip.compress(b"X" + data[1:])):
        with pytest.raises(UnreadableTarball):
            read(tmp_path, damaged)
