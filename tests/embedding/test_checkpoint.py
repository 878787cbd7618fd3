import importlib.util
import json
import os

import numpy as np
import pytest

import wg_dask as wg
from tests.support import LOCATIONS, assert_same, run_python
from wg_dask.runtime.errors import FileFormatError


def train(e, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        e.apply_gradients(rng.zipf(1.3, 60) % len(e), rng.normal(size=(60, e.shape[1])).astype(np.float32))
    return e


def everything(e):
    return [e.compute(), *(e.state(name).compute() for name in e.state_names)]


def assert_alike(found, expected):
    for ours, theirs in zip(everything(found), everything(expected), strict=True):
        assert_same(ours, theirs)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_saving_on_2_shards_and_going_on_with_3_equals_never_stopping(device, tmp_path, location, dtype):
    def fresh():
        ids = [f"vé{i}" for i in range(50)]
        return wg.Embedding((50, 8), wg.AdamW(0.1, 0.01, beta1=0.8), wg.Cache(0.4), location, "auto", 2, dtype, ids=ids)

    train(fresh(), range(3)).save(tmp_path, extra=b"\0model")
    saved, e = contents(tmp_path), wg.Embedding.open(tmp_path, location, wg.Cache(0.2), npartitions=3)
    assert (e.extra, e.optimizer, e.ids.tolist()) == (b"\0model", fresh().optimizer, fresh().ids.tolist())
    assert_alike(train(e, range(3, 6)), train(fresh(), range(6)))
    e.writeback()
    assert contents(tmp_path) == saved


def test_a_save_that_fails_at_any_rename_leaves_the_last_one(tmp_path, monkeypatch):
    e, replace = train(wg.Embedding((20, 4), wg.Adam(0.1), npartitions=2), [0]), os.replace
    e.save(tmp_path, extra=b"old")
    old, failures = wg.Embedding.open(tmp_path), 0
    train(e, [1])
    while True:
        left = iter(range(failures))

        def failing(*paths, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            replace(*paths)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", failing)
                e.save(tmp_path, extra=b"new")
            break
        except KeyboardInterrupt:
            failures += 1
            assert_alike(found := wg.Embedding.open(tmp_path), old)
            assert found.extra == b"old"
    assert failures >= 10
    assert_alike(wg.Embedding.open(tmp_path), e)
    assert len(list(tmp_path.iterdir())) == 2


def test_damage_is_named(tmp_path):
    wg.Embedding((20, 4), wg.Adam(0.1)).save(tmp_path, extra=b"four")
    with pytest.raises(FileFormatError, match="is a saved embedding, not a saved tensor"):
        wg.Tensor.open(tmp_path)
    for name in ("extra.bin", "v-00000.bin"):
        next(tmp_path.rglob(name)).write_bytes(b"x")
        with pytest.raises(FileFormatError, match=f"{name}: has 1 bytes"):
            wg.Embedding.open(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"optimizer": {"kind": "Lion"}}))
    with pytest.raises(FileFormatError, match="damaged"):
        wg.Embedding.open(tmp_path)


@pytest.mark.parametrize(("rows", "message"), [(2**50, "the manifest calls for"), (2**70, "past the limit")])
def test_a_manifest_that_claims_an_absurd_size_is_refused(tmp_path, rows, message):
    wg.Embedding((20, 4), wg.Adam(0.1)).save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["tensors"]["table"] |= {"shape": [rows, 4], "parts": [rows]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(FileFormatError, match=message):
        wg.Embedding.open(tmp_path)


def test_wholegraphs_format_goes_both_ways(device, tmp_path):
    e = train(wg.Embedding((50, 7), wg.Adam(0.05), wg.Cache(0.5), "disk", npartitions=3), range(3))
    e.to_wholegraph(tmp_path / "e")
    assert (tmp_path / "e_beta12t_part_2_of_3").read_bytes() == e.state("beta12t").compute()[34:].tobytes()
    assert_alike(wg.Embedding.from_wholegraph(tmp_path / "e", 7, "float32", e.optimizer), e)
    # A cached table's files end in padding.
    for path in tmp_path.glob("*_part_2_of_3"):
        path.write_bytes(path.read_bytes() + bytes(path.stat().st_size // 16 * 14))
    assert_alike(wg.Embedding.from_wholegraph(tmp_path / "e", 7, "float32", e.optimizer, rows=50), e)
    for path in tmp_path.glob("e_m_*"):
        path.unlink()
    with pytest.raises(FileNotFoundError, match="e_m_part"):
        wg.Embedding.from_wholegraph(tmp_path / "e", 7, "float32", e.optimizer)


@pytest.mark.skipif(not importlib.util.find_spec("pylibwholegraph"), reason="it needs pylibwholegraph and a GPU")
def test_pylibwholegraph_loads_our_checkpoint_and_goes_on_alike(device, tmp_path):
    script = """
import os, sys, numpy as np, torch
from tests.benchmarks.wholegraph import connect
theirs, comm = connect()
e = theirs.create_embedding(comm, "chunked", "cuda", torch.float32, [50, 7])
optimizer = theirs.create_wholememory_optimizer(e, "adam", {})
e.load(sys.argv[1], part_count=2)
e.add_gradients(torch.arange(50, device="cuda"), torch.ones(50, 7, device="cuda"))
e.apply_gradients(0.05)
torch.cuda.synchronize()
e.save(sys.argv[2])
os._exit(0)
"""
    e = train(wg.Embedding((50, 7), wg.Adam(0.05), npartitions=2), range(3))
    e.to_wholegraph(tmp_path / "ours")
    done = run_python("-c", script, tmp_path / "ours", tmp_path / "theirs")
    assert done.returncode == 0, done.stderr
    e.apply_gradients(np.arange(50), np.ones((50, 7), np.float32))
    back = wg.Embedding.from_wholegraph(tmp_path / "theirs", 7, "float32", e.optimizer)
    for found, expected in zip(everything(back), everything(e), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_format_1_opens_as_the_manual_describes_it(tmp_path):
    def write(kind, files, /, **keys):
        data = tmp_path / kind / f"data-{'0' * 32}"
        data.mkdir(parents=True)
        for name, content in files.items():
            (data / name).write_bytes(content)
        manifest = {"format": f"wg-dask {kind}", "version": 1, "data": data.name, **keys}
        (data.parent / "manifest.json").write_text(json.dumps(manifest))
        return data.parent

    def floats(*values):
        return np.array(values, "<f4").tobytes()

    entry = {"shape": [1, 3], "dtype": "float32", "parts": [0, 1], "layout": 2 | 4 << 8 | 3 << 24}
    files = {"table-00000.bin": b"", "table-00001.bin": floats(0.5) + b"\xf7\x02\0\0"}
    assert wg.Tensor.open(write("tensor", files, table=entry)).compute().tolist() == [[3.5, -0.5, 1]]
    entry = {"shape": [2, 1], "dtype": "float32", "parts": [2], "layout": 0}
    files = {"table-00000.bin": floats(1, 2), "v-00000.bin": floats(3, 4), "extra.bin": b"hi"}
    optimizer = {"kind": "RMSProp", "lr": 0.5, "weight_decay": 0.0, "alpha": 0.9, "epsilon": 1e-8}
    keys = {"tensors": {"table": entry, "v": entry}, "optimizer": optimizer, "steps": 9, "files": {"extra.bin": 2}}
    e = wg.Embedding.open(write("embedding", files, **keys))
    assert [array.ravel().tolist() for array in everything(e)] == [[1, 2], [3, 4]]
    assert (e.optimizer, e.extra) == (wg.RMSProp(0.5, alpha=0.9), b"hi")


def test_wholegraphs_files_are_never_mixed_or_lost(tmp_path, monkeypatch):
    e = train(wg.Embedding((9, 4), wg.Adam(0.1)), [0])
    e.to_wholegraph(tmp_path / "e")
    with pytest.raises(ValueError, match="e_beta12t would pass for a state"):
        wg.Embedding((9, 4), wg.SGD(1)).to_wholegraph(tmp_path / "e")
    with monkeypatch.context() as patch:
        patch.setattr("fsspec.implementations.local.LocalFileSystem.mv", lambda *paths: 1 / 0)
        with pytest.raises(ZeroDivisionError, match="The new files are whole"):
            train(e, [1]).to_wholegraph(tmp_path / "e")
    for path in tmp_path.iterdir():
        path.rename(path.with_suffix(""))
    assert_alike(wg.Embedding.from_wholegraph(tmp_path / "e", 4, optimizer=e.optimizer), e)
