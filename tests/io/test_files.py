import bz2
import gzip
import io
import lzma
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import whole
from wg_dask.io.scan import scan_edges
from wg_dask.ops.input_files import File
from wg_dask.runtime.errors import ArgumentError, FileFormatError, MissingFileError

EDGES = [(n, n * n) for n in range(20)]
TEXT = ("src,dst\n" + "".join(f"{a},{b}\n" for a, b in EDGES)).encode()


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, data in enumerate(members):
            archive.writestr(f"{number}.csv", data)
    return buffer.getvalue()


def parquet(edges=EDGES):
    buffer = io.BytesIO()
    columns = {"note": ["x"] * len(edges), "src": [a for a, _ in edges], "dst": [b for _, b in edges]}
    pq.write_table(pa.table(columns), buffer, row_group_size=2)
    return buffer.getvalue()


PACKED = {
    "e.csv.gz": gzip.compress(TEXT[:50]) + gzip.compress(TEXT[50:]),
    "e.CSV.BZ2": bz2.compress(TEXT),
    "e.xz": lzma.compress(TEXT),
    "e.csv.zst": pa.compress(TEXT, "zstd", asbytes=True),
    "e.csv.lz4": pa.compress(TEXT, "lz4", asbytes=True),
    "e.zip": zipped(TEXT),
    "e.parquet": parquet(),
    "parquet-with-no-ending": parquet(),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_file_reads_whole_or_not_at_all(name, write, edge_rows):
    assert edge_rows(write(PACKED[name], name)) == EDGES
    with pytest.raises(FileFormatError, match=f"{name}: .*cut short"):
        edge_rows(write(PACKED[name][:-12], name))


def test_an_archive_of_several_files_is_refused(write):
    with pytest.raises(FileFormatError, match="holds 2 files"):
        scan_edges(write(zipped(TEXT, TEXT), "e.zip"))


def test_parquet_pieces_are_runs_of_row_groups(write, edge_rows):
    pieces = scan_edges(write(parquet(), "e.parquet"), piece_rows=7).pieces
    assert [len(whole(piece())) for piece in pieces] == [6, 6, 6, 2]
    assert edge_rows(write(parquet([]), "empty.parquet")) == []


def test_folders_globs_and_lists_give_the_same_rows(write, tmp_path, edge_rows):
    paths = [write(parquet(EDGES[:9]), "g/a.parquet"), write(parquet(EDGES[9:]), "g/day=2/b.parquet")]
    for litter in ("_SUCCESS", ".a.parquet.crc", "_temporary/c.parquet"):
        write("x", f"g/{litter}")
    for path in (paths, tmp_path / "g", f"{tmp_path}/g/", f"{tmp_path}/g/*", f"file://{tmp_path}/g"):
        assert edge_rows(path) == EDGES


def test_empty_parts_of_text_are_skipped_but_not_those_of_parquet(write, edge_rows):
    assert edge_rows([write("", "part-0"), write(TEXT, "part-1")]) == EDGES
    with pytest.raises(FileFormatError, match=r"b\.parquet"):
        scan_edges([write(parquet(), "a.parquet"), write("", "b.parquet")])


def test_files_must_be_alike(write, tmp_path):
    paths = [write(TEXT, "a.csv"), write("src,dst,weight\n1,2,3\n", "b.txt")]
    with pytest.raises(FileFormatError, match=r"b\.txt: its columns \(src, dst, weight\) are not those of"):
        scan_edges(paths)
    with pytest.raises(ArgumentError, match="several kinds"):
        scan_edges(tmp_path)


@pytest.mark.parametrize(("name", "content"), [("e.csv", TEXT), ("e.parquet", parquet())], ids=["csv", "pq"])
def test_pieces_of_a_url_read_side_by_side(name, content, tmp_path):
    url = f"memory://{tmp_path.name}/{name}"
    fsspec.filesystem("memory").pipe(url, content)
    with ThreadPoolExecutor(4) as pool:
        tables = pool.map(lambda piece: whole(piece()), scan_edges(url, piece_rows=2).pieces)
    assert pa.concat_tables(tables)["dst"].to_pylist() == [b for _, b in EDGES]
    fsspec.filesystem("memory").rm(url)


def test_storage_options_reach_the_store(write, edge_rows):
    assert edge_rows("zip://0.csv", storage_options={"fo": str(write(zipped(TEXT), "e.zip"))}) == EDGES


def test_a_relative_path_with_brackets_outlives_the_working_directory(write, tmp_path, monkeypatch):
    write(TEXT, "sub/edges[1].csv")
    monkeypatch.chdir(tmp_path / "sub")
    (piece,) = scan_edges("edges[1].csv").pieces
    monkeypatch.chdir(tmp_path)
    assert len(whole(piece())) == len(EDGES)


@pytest.mark.parametrize("name", ["none.csv", "*.csv", ""])
def test_a_path_that_matches_no_file_is_named(name, tmp_path):
    with pytest.raises(MissingFileError) as raised:
        scan_edges(tmp_path / name)
    assert f"{tmp_path / name}: no such file" in str(raised.value)


@pytest.mark.parametrize("path", [[], "", None, [7], "nosuchscheme://x"])
def test_a_path_that_is_no_path_is_refused(path):
    with pytest.raises(ArgumentError, match="path"):
        scan_edges(path)


@pytest.mark.parametrize(("name", "content"), [("e.csv", TEXT), ("e.parquet", parquet())], ids=["csv", "pq"])
def test_a_file_that_changes_after_the_scan_is_an_error(name, content, write):
    path = write(content, name)
    (piece,) = scan_edges(path).pieces
    os.utime(path, (0, 0))
    with pytest.raises(FileFormatError, match=f"{name}: the file changed"):
        whole(piece())
    write(content[:30], name)
    with pytest.raises(FileFormatError, match=f"{name}: the file changed"):
        whole(piece())
    path.unlink()
    with pytest.raises(MissingFileError, match=name):
        whole(piece())


def test_the_query_of_a_web_address_does_not_hide_its_ending():
    file = File(fsspec.filesystem("memory"), "https://example.org/edges.mtx.gz?signature=a.b", None, ())
    assert (file.suffix, file.compression) == (".mtx", ".gz")
