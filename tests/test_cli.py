import json
import re
import sys

import pandas as pd
import pytest
from dask.utils import parse_bytes

import wg_dask as wg
from tests.support import data_file, l1_distance, networkx_ranks, run_python
from wg_dask.cli import main as cli
from wg_dask.io import write
from wg_dask.runtime import progress
from wg_kernels.targets import has_gpu


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command in a folder that has edges.csv: its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    for for_the_whole_process in ("signal.signal", "gc.set_threshold"):
        monkeypatch.setattr(for_the_whole_process, lambda *arguments: None)
    (tmp_path / "edges.csv").write_text("payer,payee,amount\nann,bob,1\nann,cy,3\nbob,cy,1\n")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["wg-dask", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


PAYMENTS = "edges.csv", "--source", "payer", "--target", "1", "--weight", "amount"
FRAME = pd.DataFrame({"src": ["ann", "ann", "bob"], "dst": ["bob", "cy", "cy"], "weight": [1, 3, 1]})


def test_slashdot_agrees_with_networkx(device, tmp_path):
    path = data_file("snap/soc-Slashdot0902.txt.gz")
    done = run_python("-m", "wg_dask", "pagerank", path, "-o", tmp_path / "ranks.parquet", "--device", device)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    edges = pd.read_csv(path, sep="\t", comment="#", names=["src", "dst"])
    assert l1_distance(pd.read_parquet(tmp_path / "ranks.parquet"), networkx_ranks(edges)) < 1e-5


def test_the_top_rows_go_to_the_terminal(run):
    status, out, errors = run("pagerank", *PAYMENTS, "--top", 2)
    assert (status, errors) == (0, "")
    header, *rows = (line.split() for line in out.splitlines())
    assert header == ["vertex", "pagerank"]
    best = networkx_ranks(FRAME).nlargest(2)
    assert {name: float(rank) for name, rank in rows} == pytest.approx(best.to_dict(), abs=1e-5)


def test_options_reach_the_reader_and_the_algorithm(run):
    options = "--undirected", "--unweighted", "--alpha", 0.5, "--npartitions", 2, "--host-memory", "300MB"
    assert run("pagerank", *PAYMENTS, "-o", "out.csv", *options) == (0, "", "")
    assert l1_distance(pd.read_csv("out.csv"), networkx_ranks(FRAME[["src", "dst"]], False, alpha=0.5)) < 1e-5


def test_a_built_graph_serves_every_command(run, tmp_path):
    assert run("build", *PAYMENTS, "-o", "g") == (0, "saved 3 vertices and 3 edges in g\n", "")
    described = dict(map(str.strip, line.split(":")) for line in run("info", "g")[1].splitlines())
    assert (described["edges"], described["edge attributes"]) == ("3", "weight (float64)")
    assert run("pagerank", "g") == run("pagerank", *PAYMENTS)
    assert run("build", "g", "-o", "g")[0] == 0
    assert run("pagerank", "g", "--undirected")[2].startswith("wg-dask: g is a saved graph")
    (tmp_path / "g" / "manifest.json").unlink()
    assert "manifest.json is missing" in run("pagerank", "g")[2]


def test_outputs_go_to_an_object_store(run, s3):
    url, options = s3
    reach = "--storage-options", json.dumps(options)
    assert run("build", *PAYMENTS, "-o", f"{url}/g", *reach)[0] == 0
    assert run("pagerank", f"{url}/g", "-o", f"{url}/ranks.csv", *reach)[0] == 0
    assert l1_distance(pd.read_csv(f"{url}/ranks.csv", storage_options=options), networkx_ranks(FRAME)) < 1e-5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv: no such file"),
        (["edges.csv"], "payer"),
        ([*PAYMENTS, "--alpha", 2], "alpha must be"),
        ([*PAYMENTS, "--max-iter", 1], "did not converge"),
        ([*PAYMENTS, "--host-memory", "lots"], "host-memory must be"),
        ([*PAYMENTS, "--device", "tpu"], "'tpu' is not one of"),
        ([*PAYMENTS, "--storage-options", "[]"], "JSON object"),
        ([*PAYMENTS, "-o", "out.txt"], "must end in .parquet or .csv"),
        ([*PAYMENTS, "-o", "./edges.csv"], "is one of the input files"),
        ([*PAYMENTS, "--device-memory", "banana"], "device-memory must be"),
        ([*PAYMENTS, "-o", "absent/out.csv"], "does not exist"),
        ([*PAYMENTS, "--scheduler", "nonsense://address"], "cannot reach a Dask scheduler"),
        pytest.param([*PAYMENTS, "--device", "gpu"], "no GPU", marks=pytest.mark.skipif(has_gpu(), reason="has one")),
    ],
)
def test_bad_input_is_one_line_and_no_file(run, tmp_path, arguments, message):
    status, out, errors = run("pagerank", "-o", "out.csv", *arguments)
    assert (status > 0, out, errors.count("\n")) == (True, "", 1)
    assert errors.startswith("wg-dask: ")
    assert message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["edges.csv"]


def test_an_interrupted_write_keeps_the_old_output(run, tmp_path, monkeypatch):
    write_tables = write.write_tables

    def interrupted(tables):
        yield from tables
        raise KeyboardInterrupt

    monkeypatch.setattr(write, "write_tables", lambda tables, *rest: write_tables(interrupted(tables), *rest))
    (tmp_path / "out.parquet").write_text("old")
    assert run("pagerank", *PAYMENTS, "-o", "out.parquet")[0] == 130
    assert {path.name: path.read_text()[:3] for path in tmp_path.iterdir()} == {
        "edges.csv": "pay",
        "out.parquet": "old",
    }


def test_progress_shows_when_work_is_long_and_it_is_wanted(run, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    assert "pagerank:" in run("pagerank", *PAYMENTS, "--progress")[2]
    assert run("pagerank", *PAYMENTS)[2] == ""


def test_the_demo_finds_its_planted_communities_within_a_budget_smaller_than_its_edges():
    edges, tour = 300_000, "import sys; sys.modules['torch'] = None; from wg_dask.cli.main import main; main()"
    done = run_python("-c", tour, "demo", "--edges", edges, "--device", "cpu")
    assert (done.returncode, done.stderr) == (0, "")
    steps = done.stdout.split("==")
    for table in (steps[3], steps[5]):
        rows = [list(map(float, row)) for row in re.findall(r"^team \d +(\S+) +(\S+) +(\S+) +(\S+)$", table, re.M)]
        assert [row.index(max(row)) for row in rows] == [0, 1, 2, 3]
    assert int(re.search(r"in the same team.* (\d+)%", done.stdout)[1]) > 90
    sizes = {name: parse_bytes(size) for name, size in re.findall(r"^(.+): (.+B)$", steps[-1], re.M)}
    assert sizes["host peak"] <= sizes["host budget"] < 8 * edges < sizes["disk to host"]


def test_importing_the_package_loads_nothing_heavy():
    done = run_python("-c", "import sys, wg_dask; print({'numpy', 'dask', 'cupy', 'numba'} & set(sys.modules))")
    assert done.stdout == "set()\n"


def test_sample_writes_batches_that_lead_back_to_their_edges(run, device, tmp_path):
    (tmp_path / "seeds.txt").write_text("vertex\ncy\nbob\ncy\n")
    options = "--seeds", "seeds.txt", "--fanouts", "-1,1", "--batch-size", 2, "--direction", "in", "--expand", "new"
    assert run("sample", *PAYMENTS, *options, "--weighted", "--seed", 1, "-o", "batches.parquet") == (0, "", "")
    found = pd.read_parquet("batches.parquet")
    assert list(found.columns) == ["batch", "hop", "src", "dst", "edge"]
    assert found[["batch", "hop", "edge"]].to_numpy().tolist() == [
        [0, 0, 1],
        [0, 0, 2],
        [0, 0, 0],
        [1, 0, 1],
        [1, 0, 2],
        [1, 1, 0],
    ]
    assert found[["src", "dst"]].to_numpy().tolist() == FRAME.loc[found["edge"], ["src", "dst"]].to_numpy().tolist()
    assert run("sample", *PAYMENTS, "--fanouts", "1", "-o", "all.csv")[0] == 0
    assert pd.read_csv("all.csv")["src"].tolist() == ["ann", "bob"]
    (tmp_path / "seeds.txt").write_text("vertex\ndee\n")
    status, _, errors = run("sample", *PAYMENTS, "--seeds", "seeds.txt", "-o", "none.csv")
    assert (status, "'dee'" in errors, (tmp_path / "none.csv").exists()) == (1, True, False)


def test_embed_writes_vectors_with_their_ids(run, device):
    for name in ("vectors.parquet", "vectors.csv"):
        assert run("embed", *PAYMENTS, "--dim", 3, "--walks", 2, "--seed", 4, "-o", name) == (0, "", "")
    expected = wg.node2vec(wg.Graph.from_edges(FRAME, weight="weight"), 3, 4, walks=2).compute()
    assert pd.read_parquet("vectors.parquet")["vertex"].tolist() == ["ann", "bob", "cy"]
    assert wg.Tensor.from_files("vectors.parquet", columns="vector").compute().tolist() == expected.tolist()
    assert pd.read_csv("vectors.csv", index_col="vertex").to_numpy("float32").tolist() == expected.tolist()
