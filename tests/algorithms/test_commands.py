import networkx as nx
import pandas as pd
import pytest
from click.testing import CliRunner

import wg_dask as wg
from wg_dask.cli.main import command_line


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    edges = nx.to_pandas_edgelist(nx.karate_club_graph())
    edges.to_csv("numbers.csv", index=False)
    edges.assign(source=edges["source"].map("{:03}".format), target=edges["target"].map("{:03}".format)).to_csv(
        "words.csv", index=False
    )
    return lambda line: CliRunner().invoke(command_line, line.split(), catch_exceptions=False).output


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("connected-components", {}),
        (
            "bfs --start 8 --start 33 --direction in --max-depth 1",
            {"source": [8, 33], "direction": "in", "max_depth": 1},
        ),
        ("sssp --start 1", {"source": 1}),
        ("sssp --start 1 --unweighted", {"source": 1, "weight": None}),
        ("louvain --seed 3 --resolution 2", {"seed": 3, "resolution": 2}),
        ("leiden --max-level 1 --unweighted", {"max_level": 1, "weight": None}),
        ("label-propagation --max-iter 2", {"max_iter": 2}),
        ("triangles", {}),
        ("clustering", {}),
        ("core-number", {}),
        ("katz --alpha 0.01 --beta 2 --raw", {"alpha": 0.01, "beta": 2, "normalized": False}),
        ("hits --tol 0 --max-iter 2", {"tol": 0, "max_iter": 2}),
    ],
)
def test_each_command_writes_and_prints_its_functions_result(run, line, arguments):
    expected = getattr(wg, line.split()[0].replace("-", "_"))(wg.read_edges("numbers.csv"), **arguments).compute()
    assert run(f"{line} numbers.csv -o out.parquet") == ""
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").astype(float), expected.astype(float))
    header, first = (row.split() for row in run(f"{line} numbers.csv --top 1").splitlines())
    values = expected.iloc[:, -1]
    if values.name in ("community", "component"):
        assert (header, int(first[1])) == ([values.name, "vertices"], values.value_counts().max())
    elif values.name == "predecessor":
        assert (header, first[1]) == (list(expected), "0")
    else:
        assert (header, float(first[-1])) == (list(expected), pytest.approx(values.max(), rel=1e-5))


@pytest.mark.parametrize("edges", ["numbers.csv", "words.csv"])
@pytest.mark.parametrize("output", ["teams.csv", "teams.parquet"])
def test_modularity_reads_what_louvain_wrote(run, edges, output):
    run(f"louvain {edges} -o {output}")
    teams = (pd.read_csv if output.endswith("csv") else pd.read_parquet)(output).astype(int)
    expected = nx.community.modularity(nx.karate_club_graph(), teams.groupby("community")["vertex"].agg(set))
    assert float(run(f"modularity {edges} {output}")) == pytest.approx(expected, abs=1e-6)


def test_a_start_is_read_as_the_graphs_kind_of_id(run):
    assert run("bfs words.csv --start 001 --top 1").split()[3] == "001"
    for line, message in {
        "bfs numbers.csv --start ann": "ids are integers",
        "bfs words.csv --start 1": "'1' is not a vertex",
        "modularity numbers.csv absent.csv": "no such file",
        "modularity numbers.csv words.csv": "must have the column 'vertex'",
    }.items():
        with pytest.raises(wg.WgError, match=message):
            run(line)
