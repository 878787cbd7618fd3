import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import wg_dask as wg

ROOT = Path(__file__).parents[1]
# The page on edge files reads files that are not there.
PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if p.name != "edge-files.md"]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def run(code, folder):
    """From a file, since kernels are compiled from their source."""
    (script := folder / "example.py").write_text(code)
    return runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_a_pages_examples_run_and_show_something(page, capsys, tmp_path):
    if "import torch" in page.read_text():
        pytest.importorskip("torch_geometric")
    run("\n".join(examples(page)), tmp_path)
    assert capsys.readouterr().out


@pytest.mark.parametrize("workers", [False, pytest.param(True, marks=pytest.mark.xdist_group("cluster"))])
def test_the_first_operator_keeps_to_an_eighth_of_its_input(device, workers, request, tmp_path):
    if workers:
        request.getfixturevalue("client")
    code = examples(ROOT / "docs/operators.md")[0]
    made = run(code.replace("    print(plan", "    wg.memory_stats(reset=True)\n    print(plan"), tmp_path)
    data, (step,), tier = made["data"], made["plan"].steps, made["tier"]
    expected = np.flatnonzero(np.linalg.norm(data.astype(float) - data[0], axis=1) < 1)
    assert made["rows"].tolist() == expected.tolist()
    assert np.array_equal(made["points"], data[expected])
    assert (step.name, step.device) == ("within", device)
    assert 0 < step.bound <= made["plan"].budget == data.nbytes // 8
    assert 0 < wg.memory_stats()[tier]["peak"] <= data.nbytes // 8


def test_the_api_reference_is_that_of_the_docstrings():
    pytest.importorskip("torch_geometric")
    maker = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert maker["page"]() == maker["PAGE"].read_text(), "run make docs"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in (ROOT / "README.md").read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
