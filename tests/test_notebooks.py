from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

# Each runs as a last cell of its notebook.
CHECKS = {
    "analytics": """
import networkx as nx

table = payments.assign(home=cities[payer % 5], away=cities[payee % 5])
between = table[table.home != table.away]
np.testing.assert_allclose(by_city["paid"].to_numpy(), table.groupby("home").amount.sum())
np.testing.assert_allclose(by_city["paid_away"].to_numpy(), between.groupby("home").amount.sum())
assert received["payments"].tolist() == between[between.amount > 100].groupby("away").size().tolist()
reference = nx.from_pandas_edgelist(payments, "payer", "payee", "amount", nx.MultiDiGraph)
expected = pd.Series(nx.pagerank(reference, weight="amount", tol=1e-10)).nlargest(5)
assert leaders["vertex"].tolist() == expected.index.tolist()
assert np.trace(overlap) > 0.99 * n
""",
    "larger-than-memory": """
assert g.num_edges == 3_000_000
assert stats[tier]["peak"] <= 12e6 < 8 * g.num_edges < max(stats["moved"].values())
assert abs(ranks["pagerank"].sum() - 1) < 1e-4 and ranks["pagerank"].idxmax() == 0 and difference < 1e-5
assert hit_rate > 0.5 and abs(trained - 1) < 0.05
""",
    "training-a-gnn": "assert alone < 0.6 < 0.9 < accuracy and losses[-1] < losses[0] / 4",
    "writing-an-operator": """
assert np.abs(centres - planted).max() < 0.02 and sizes.tolist() == np.bincount(truth).tolist()
assert len(far) and far.tolist() == np.flatnonzero(((data - centres[truth]) ** 2).sum(axis=1) > 55).tolist()
assert verdict.startswith("centred gives one answer")
""",
}


def test_every_check_has_its_notebook():
    assert CHECKS.keys() <= {path.stem for path in NOTEBOOKS}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells), "commit it without outputs"
    if any("import torch" in cell.source for cell in cells):
        pytest.importorskip("torch_geometric")
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS.get(path.stem, "")))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    assert [output.text for cell in cells for output in cell.outputs if output.get("name") == "stderr"] == []
    for cell in cells:
        assert "wg.plot." not in cell.source or "image/png" in cell.outputs[-1].data
    assert list(tmp_path.iterdir()) == []
