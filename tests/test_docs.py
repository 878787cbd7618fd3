import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# The page on edge files reads files that are not there.
PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if p.name != "edge-files.md"]


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda page: page.name)
def test_a_pages_examples_run_and_show_something(page, capsys):
    if "import torch" in page.read_text():
        pytest.importorskip("torch_geometric")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    assert capsys.readouterr().out
