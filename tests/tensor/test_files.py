import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wg_dask as wg
from tests.support import LOCATIONS, assert_same
from wg_dask.runtime.errors import FileFormatError

MODEL = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)
everywhere = pytest.mark.parametrize("location", LOCATIONS)


def write_set(prefix, parts):
    for i, part in enumerate(parts):
        part.tofile(f"{prefix}_part_{i}_of_{len(parts)}")


@everywhere
@pytest.mark.parametrize("parts", [1, 12, 70])
def test_any_number_of_raw_parts_loads_into_any_number_of_shards(device, tmp_path, location, parts, npartitions):
    write_set(tmp_path / "x", np.array_split(MODEL, parts))
    ids = np.random.default_rng(0).integers(60, size=99)
    for paths in (tmp_path / "x", tmp_path, f"{tmp_path}/x_*"):
        t = wg.Tensor.from_files(paths, 5, "float32", location, npartitions=npartitions)
        assert_same(t.compute(), MODEL)
        assert_same(t.gather(ids), MODEL[ids])
    t.scatter([0], np.zeros((1, 5)))
    assert_same(t.compute(), np.concatenate([np.zeros((1, 5), np.float32), MODEL[1:]]))
    assert_same(wg.Tensor.from_files(tmp_path / "x", dtype="float32", rows=7).compute(), MODEL.ravel()[:7])


def test_wholegraphs_files_are_plain_rows(device, tmp_path):
    t = wg.Tensor.from_array(MODEL, npartitions=4)
    t[:, 1:3].to_wholegraph(tmp_path / "new" / "x")
    assert sorted(p.name for p in (tmp_path / "new").iterdir()) == [f"x_part_{i}_of_4" for i in range(4)]
    assert (tmp_path / "new" / "x_part_1_of_4").read_bytes() == MODEL[15:30, 1:3].tobytes()
    with pytest.raises(ValueError, match="has a set of 4 parts"):
        t.to_wholegraph(tmp_path / "new" / "x", parts=1)


def test_a_ragged_missing_or_doubled_part_is_named(tmp_path):
    write_set(tmp_path / "x", [MODEL[:9], MODEL[9:].ravel()[:-1]])
    with pytest.raises(FileFormatError, match=r"x_part_1_of_2: its 1,016 bytes are no whole number of rows of 20"):
        wg.Tensor.from_files(tmp_path / "x", 5, "float32")
    with pytest.raises(FileFormatError, match="x_part_1_of_2: the files end here, after 299 of 300 rows"):
        wg.Tensor.from_files(tmp_path / "x", dtype="float32", rows=300)
    (tmp_path / "x_part_0_of_2").unlink()
    for paths in (tmp_path / "x", f"{tmp_path}/x_*"):
        with pytest.raises(FileNotFoundError, match="x_part_0_of_2"):
            wg.Tensor.from_files(paths, dtype="float32")
    write_set(tmp_path / "x", [MODEL])
    for paths in (tmp_path / "x", tmp_path):
        with pytest.raises(FileFormatError, match="one set of 1 parts and another of 2"):
            wg.Tensor.from_files(paths, 5, "float32")


@everywhere
def test_npy_files_as_people_save_them(device, tmp_path, location):
    np.save(tmp_path / "1.npy", MODEL[:20])
    np.save(tmp_path / "2.npy", pd.DataFrame(MODEL[20:30]).copy().to_numpy().copy(order="F"))
    np.save(tmp_path / "3.npy", MODEL[:0])
    np.save(tmp_path / "10.npy", MODEL[30:].astype(">f4"))
    assert_same(wg.Tensor.from_files(tmp_path, location=location, npartitions=4).compute(), MODEL)
    half = wg.Tensor.from_files(tmp_path / "1.npy", dtype="float16", location=location)
    assert_same(half.compute(), MODEL[:20].astype(np.float16))
    (tmp_path / "z.npy.gz").write_bytes(gzip.compress((tmp_path / "1.npy").read_bytes()))
    assert_same(wg.Tensor.from_files(tmp_path / "z.npy.gz", location=location).compute(), MODEL[:20])
    small = wg.Tensor.from_files(tmp_path / "1.npy", location=location, quantize="int8")
    np.testing.assert_allclose(small.compute(), MODEL[:20], atol=0.02)


def test_damaged_or_foreign_files_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", MODEL)
    np.save(tmp_path / "b.npy", MODEL[:, :4])
    (tmp_path / "short.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-20])
    (tmp_path / "text.npy").write_text("1,2,3")
    (tmp_path / "x.csv").write_text("1,2\n")
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    shutil.copy(tmp_path / "a.npy", tmp_path / "unnamed.bin")
    for names, message in [
        (["short.npy"], "short.npy: has 1,308 bytes, but its header calls for 1,328"),
        (["text.npy"], "text.npy: cannot be read"),
        (["a.npy", "b.npy"], r"b.npy: holds float32 of shape \(60, 4\)"),
        (["x.csv"], "x.csv: tensors are read from"),
        (["objects.npy"], "objects.npy: holds object"),
        (["unnamed.bin"], r"unnamed.bin: starts as a .npy file does"),
    ]:
        with pytest.raises(wg.WgError, match=message):
            wg.Tensor.from_files([tmp_path / name for name in names], dtype="float32")


def test_a_file_that_changes_under_a_disk_tensor_raises(device, tmp_path):
    np.save(tmp_path / "a.npy", MODEL)
    t = wg.Tensor.from_files(tmp_path / "a.npy", location="disk")
    np.save(tmp_path / "a.npy", MODEL[:50] + 1)
    with pytest.raises(FileFormatError, match=r"a\.npy: the file changed"):
        t.gather([0])


@everywhere
def test_parquet_columns_or_lists(device, tmp_path, location, npartitions):
    frame = pd.DataFrame(MODEL, columns=list("abcde"), index=np.arange(60) ** 2)
    frame.to_parquet(tmp_path / "wide.parquet", row_group_size=7)
    table = {"id": np.arange(60), "list": list(MODEL), "fixed": pa.FixedSizeListArray.from_arrays(MODEL.ravel(), 5)}
    pq.write_table(pa.table(table), tmp_path / "lists.parquet", row_group_size=25)

    def read(name, **options):
        return wg.Tensor.from_files(tmp_path / name, location=location, npartitions=npartitions, **options).compute()

    assert_same(read("wide.parquet"), MODEL)
    assert_same(read("wide.parquet", columns=["c", "a"], rows=33), MODEL[:33, [2, 0]])
    assert_same(read("lists.parquet", columns="id"), np.arange(60))
    for column in ("list", "fixed"):
        assert_same(read("lists.parquet", columns=column), MODEL)
    mixed = pa.table({"flag": [True], "age": [40], "t": pa.FixedShapeTensorArray.from_numpy_ndarray(MODEL[:1])})
    pq.write_table(mixed, tmp_path / "mixed.parquet")
    assert read("mixed.parquet", columns=["flag", "age"], dtype="float32").tolist() == [[1, 40]]
    assert_same(read("mixed.parquet", columns="t"), MODEL[:1])
    with pytest.raises(TypeError, match=r"choose with columns= among id \(int64\)"):
        read("lists.parquet")


@pytest.mark.parametrize(
    ("column", "message"),
    [([[1.0, 2.0], [3.0]], "row 1 of 'x' is not a list of 2"), ([[1.0], None], "row 1"), ([1.0, None], "has a null")],
)
def test_parquet_with_gaps_is_refused(tmp_path, column, message):
    pq.write_table(pa.table({"x": column}), tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=message):
        wg.Tensor.from_files(tmp_path / "x.parquet")


@everywhere
@pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
def test_a_save_opens_anywhere_and_is_never_changed(device, tmp_path, location, dtype):
    source = wg.Tensor.from_array((MODEL * 100).astype(int), dtype, npartitions=2)
    source[5:, 1].save(tmp_path / "view")
    assert_same(wg.Tensor.open(tmp_path / "view", location).compute(), source.compute()[5:, 1])
    source.save(tmp_path / "t")
    t = wg.Tensor.open(tmp_path / "t", location, npartitions=3)
    t.save(tmp_path / "t")
    assert_same(t.compute(), source.compute())
    t.scatter([1], [[0] * 5])
    t.local()[2] = t.local()[1]
    assert_same(wg.Tensor.open(tmp_path / "t").compute(), source.compute())
    assert not t.gather([1, 2]).astype(float).any()


def test_a_damaged_or_newer_save_is_refused(tmp_path):
    wg.Tensor.from_array(MODEL).save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for change, message in [
        ({"version": 2}, "upgrade wg-dask"),
        ({"table": {**manifest["table"], "shape": [2**50, 5], "parts": [2**50]}}, "the manifest calls for"),
        ({"table": {**manifest["table"], "layout": 77}}, "damaged"),
        ({"table": None}, "damaged"),
    ]:
        (tmp_path / "manifest.json").write_text(json.dumps(manifest | change))
        with pytest.raises(FileFormatError, match=message):
            wg.Tensor.open(tmp_path)


def test_a_manifest_past_the_limit_is_refused(tmp_path, monkeypatch):
    wg.Tensor.from_array(MODEL).save(tmp_path)
    monkeypatch.setattr("wg_dask.ops.saved_folder.MOST_MANIFEST_BYTES", 50)
    with pytest.raises(ValueError, match="past the limit of 50 bytes"):
        wg.Tensor.open(tmp_path)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("a.npy", (2**50, 8), "header calls for"), ("a.npy.gz", (2**62, 8), "limit"), ("a.npy.gz", (1, 2**40), "limit")],
)
def test_an_npy_header_that_claims_an_absurd_size_is_refused(tmp_path, name, shape, message):
    with pa.output_stream(tmp_path / name) as file:
        np.lib.format.write_array_header_1_0(file, {"shape": shape, "fortran_order": False, "descr": "<f4"})
    with pytest.raises(ValueError, match=message):
        wg.Tensor.from_files(tmp_path / name)


def test_an_object_store(s3):
    url, options = s3
    t = wg.Tensor.from_array(MODEL, npartitions=2)
    t.save(f"{url}/t", options)
    t.to_wholegraph(f"{url}/w/x", storage_options=options)
    assert_same(wg.Tensor.open(f"{url}/t", "disk", storage_options=options).compute(), MODEL)
    assert_same(wg.Tensor.from_files(f"{url}/w/x", 5, "float32", storage_options=options).compute(), MODEL)
