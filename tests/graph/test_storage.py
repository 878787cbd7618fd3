import errno
import json
import textwrap

import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import assert_frames_match, computed, run_python, skewed_edges
from wg_dask.ops import table_files


def rich_graph(npartitions=3, directed=True):
    edges = skewed_edges(40, 600).astype({"src": str, "dst": str})
    edges["kind"] = ["é", None, ""] * 200
    edges["time"] = pd.date_range("2020", periods=600, freq="h", tz="CET")
    people = pd.DataFrame({"vertex": np.arange(45).astype(str), "age": pd.array([1, None, 2] * 15, "Int16")})
    options = {"directed": directed, "duplicates": "keep", "npartitions": npartitions}
    return wg.Graph.from_edges(edges, weight="weight", attrs=["kind", "time"], vertices=people, **options)


def assert_same_graph(a, b):
    assert (a.directed, a.num_vertices, a.num_edges) == (b.directed, b.num_vertices, b.num_edges)
    for read in (lambda g: g.edges, lambda g: g.vertices, wg.Graph.degrees):
        pd.testing.assert_frame_equal(computed(read(a)), computed(read(b)))
    assert_frames_match(computed(wg.pagerank(a)), computed(wg.pagerank(b)), rtol=1e-5)


def tiny(count):
    return wg.Graph.from_edges({"src": range(count), "dst": range(1, count + 1)}, npartitions=2)


def data_files(folder):
    return sorted(folder.glob("data-*/*"))


@pytest.mark.parametrize("directed", [True, False])
def test_a_saved_graph_opens_whole(device, tmp_path, npartitions, directed, nothing_runs):
    g = rich_graph(npartitions, directed)
    for graph in (g, g.filter(wg.src("age").isna()), g.subgraph([])):
        graph.save(tmp_path / "g")
        with nothing_runs():
            opened = wg.Graph.open(tmp_path / "g")
            assert (opened.num_edges, opened.npartitions) == (graph.num_edges, graph.npartitions)
        assert_same_graph(opened, graph)
        assert_same_graph(wg.Graph.open(tmp_path / "g").compute(), graph)
    assert len(list((tmp_path / "g").iterdir())) == 2


def test_a_graph_saved_whole_opens_under_a_small_budget_without_spilling_its_arcs(budget, tmp_path):
    g = wg.Graph.from_edges(skewed_edges(500, 1_000_000), weight="weight")
    g.save(tmp_path)
    expected = computed(g.groupby(wg.src()).agg(total=(wg.edge("weight") + wg.dst()).sum()))
    del g
    with budget("1MiB"):
        wg.memory_stats(reset=True)
        found = wg.Graph.open(tmp_path).groupby(wg.src()).agg(total=(wg.edge("weight") + wg.dst()).sum())
        assert_frames_match(computed(found), expected)
    assert wg.memory_stats()["moved"]["host_to_disk"] < 1_000_000


def test_the_documented_format_is_readable_with_numpy(tmp_path):
    wg.Graph.from_edges({"src": [30, 10, 10], "dst": [10, 30, 20], "w": [1.0, 2.0, 3.0]}, weight="w").save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    (ids,), (part,) = manifest["vertices"], manifest["partitions"]

    def read(table, array):
        path = tmp_path / manifest["data"] / table["file"]
        assert f"{np.fromfile(path, '<u8').sum():016x}" == table["checksum"]
        return np.memmap(path, array["dtype"], "r", array["start"], array["count"]).tolist()

    assert (manifest["format"], manifest["version"]) == ("wg-dask graph", 1)
    assert read(ids, ids["columns"][0]["values"]) == [10, 20, 30]
    assert [read(part, part["index"][name]) for name in ("rows", "offsets")] == [[0, 2], [0, 2, 3]]
    assert [read(part, column["values"]) for column in part["columns"]] == [[1, 2, 0], [3.0, 2.0, 1.0]]


def test_a_graph_may_be_saved_over_its_own_folder(tmp_path):
    tiny(5).save(tmp_path)
    opened, unread = wg.Graph.open(tmp_path), wg.Graph.open(tmp_path)
    opened.filter(wg.src() > 1).save(tmp_path)
    assert wg.Graph.open(tmp_path).edges.compute()["src"].tolist() == [2, 3, 4]
    with pytest.raises(FileNotFoundError, match=r"\.bin is missing.*open it again"):
        unread.edges.compute()


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "data-old/x"])
def test_a_folder_that_is_not_ours_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = sorted(tmp_path.rglob("*"))
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(ValueError, match=r"will not be replaced|is a file"):
            tiny(2).save(path)
    assert (sorted(tmp_path.rglob("*")), (tmp_path / name).read_text()) == (before, "{}")


def test_a_file_kept_beside_a_saved_graph_survives(tmp_path):
    tiny(2).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    tiny(3).save(tmp_path)
    assert ((tmp_path / "notes.txt").read_text(), wg.Graph.open(tmp_path).num_edges) == ("mine", 3)


def test_each_cut_missing_or_altered_file_is_named(tmp_path):
    rich_graph().save(tmp_path)
    for path in [*data_files(tmp_path), tmp_path / "manifest.json"]:
        content = path.read_bytes()
        path.write_bytes(content[:-9])
        with pytest.raises(ValueError, match=f"{path.name} is cut short"):
            wg.Graph.open(tmp_path)
        path.write_bytes(bytes([content[0] ^ 1]) + content[1:])
        with pytest.raises(ValueError, match=f"{path.name} is .*damaged"):
            wg.Graph.open(tmp_path).persist()
        path.unlink()
        with pytest.raises(FileNotFoundError, match=f"{path.name} is missing"):
            wg.Graph.open(tmp_path)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format version 2: upgrade"),
        ('"num_vertices": 6', '"num_vertices": 6000000000000', "damaged"),
        ('"count": 6', '"count": 600000000000000', "does not fit"),
        ('"count": 6', '"count": 6e14', "count must be a whole number"),
        ('"num_edges": 5', '"num_edges": 5e14', "num_edges must be a whole number"),
        ('"num_edges": 5', '"num_edges": 500000000000000', "num_edges is wrong"),
        ("part-00000.bin", "../../secret.bin", "not the name of a data file"),
        ('"int64"', '"object"', "damaged"),
        ('"partitions"', '"parts"', "it lacks 'partitions'"),
    ],
)
def test_a_manifest_that_does_not_hold_together_is_refused(tmp_path, old, new, message):
    tiny(5).save(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        wg.Graph.open(tmp_path)


def test_a_full_disk_leaves_what_was_there(tmp_path, monkeypatch):
    def full(file, array):
        raise OSError(errno.ENOSPC, "No space left on device")

    tiny(2).save(tmp_path / "old")
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(table_files, "write_array", full)
    for name in ("old", "new"):
        with pytest.raises(OSError, match=r"cannot write .*No space left"):
            tiny(3).save(tmp_path / name)
    assert sorted(tmp_path.rglob("*")) == before


KILLER = """
    import os, shutil, sys
    import dask, wg_dask as wg

    dask.config.set({"wg-dask.device": "cpu", "scheduler": "sync", "num_workers": 1})
    root = sys.argv[1]
    wg.Graph.from_edges({"src": [0], "dst": [1]}).save(f"{root}/old")
    new = wg.Graph.from_edges({"src": [5, 6], "dst": [6, 7]}, npartitions=2)
    new.save(f"{root}/warm")
    for point in range(1000):
        shutil.copytree(f"{root}/old", f"{root}/run-{point}")
        if not os.fork():
            events = iter(range(point, -1, -1))

            def die_at_the_point(event, arguments):
                if (event == "open" or event.startswith(("os.", "shutil."))) and not next(events):
                    os._exit(9)

            sys.addaudithook(die_at_the_point)
            new.save(f"{root}/run-{point}")
            os._exit(0)
        if not os.wait()[1]:
            break
"""


def test_a_save_killed_at_any_file_operation_leaves_the_old_graph_or_the_new(tmp_path):
    done = run_python("-c", textwrap.dedent(KILLER), tmp_path)
    assert done.returncode == 0, done.stderr
    folders = sorted(tmp_path.glob("run-*"), key=lambda path: int(path.name[4:]))
    found = [wg.Graph.open(folder).edges.compute().to_numpy().tolist() for folder in folders]
    old, new = found.count([[0, 1]]), found.count([[5, 6], [6, 7]])
    assert found == [[[0, 1]]] * old + [[[5, 6], [6, 7]]] * new
    assert min(old, new) > 3
    for folder in folders:
        tiny(3).save(folder)
        assert len(list(folder.iterdir())) == 2


def test_an_object_store_takes_a_save_and_gives_it_back(s3):
    g, (url, options) = rich_graph(), s3
    url += "/run[1]"
    tiny(2).save(f"{url}/g", options)
    g.save(f"{url}/g", options)
    assert_same_graph(wg.Graph.open(f"{url}/g", options), g)
    store = pytest.importorskip("s3fs").S3FileSystem(**options)
    store.invalidate_cache()
    assert len(store.ls(f"{url}/g")) == 2
    store.pipe(f"{url}/other/notes.txt", b"mine")
    with pytest.raises(ValueError, match="will not be replaced"):
        g.save(f"{url}/other", options)
