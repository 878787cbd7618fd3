"""Run the benchmarks for this machine, and write their pages: ``python -m tests.benchmarks [suite ...]``.

Each suite is a module that prints Markdown, and whose docstring is its title and method. It runs in a process of its
own, and replaces its section of docs/results-cpu.md or docs/results-gpu.md. A missed floor makes the exit status 1.
"""

import ast
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from wg_kernels.targets import get_target, has_gpu

HERE = Path(__file__).parent
SUITES = {
    "cpu": ["cpu", "algorithms", "algorithms 20 shapes", "inputs", "ways", "operators", "text", "cluster", "bounded"],
    "gpu": [
        *["gpu", "tables", "sampling", "algorithms_gpu", "algorithms_gpu 22 shapes", "ways", "operators"],
        *["cluster peer", "streaming", "past_32_bits"],
    ],
}
TOP = """# Results on the {}

`make bench` writes this page, and `python -m tests.benchmarks` with a suite's name rewrites that section.
[Performance](performance.md) gives the common method, and what bounds each figure.
"""


def hardware(device):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    if device == "cpu":
        return cores
    return f"{get_target('gpu').xp.cuda.runtime.getDeviceProperties(0)['name'].decode()} with {cores}"


def run(suite, device):
    """The suite's section, or None if it crashed or gave a wrong answer."""
    module, *arguments = suite.split()
    title, _, method = ast.get_docstring(ast.parse((HERE / f"{module}.py").read_text())).partition("\n\n")
    command, lines = [sys.executable, "-m", f"tests.benchmarks.{module}", *arguments], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=HERE.parents[1]) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    tables = "".join(line for line in lines if line[0] in "|\n").strip()
    remarks = "".join(f"- {line}" for line in lines if line[0] not in "|\n").strip()
    if process.returncode and "BELOW FLOOR" not in tables:
        return None
    heading = f"## {title.rstrip('.')}{f' ({arguments[-1]})' if arguments else ''}"
    return "\n\n".join(filter(None, [heading, f"Suite `{suite}`, on {hardware(device)}. {method}", tables, remarks]))


def shortfalls(text):
    """Each row that has a goal, with the share of it that was reached, worst first."""
    rows = re.findall(r"^\| (.*?) \| .*? \| (.*?) \| .*? \| ([\d.]+) \| [\d.-]+ / ([\d.]+) \|", text, re.MULTILINE)
    return sorted((float(ratio) / float(goal), f"{work}, against {peer}") for work, peer, ratio, goal in rows)


def main(*chosen):
    device = "gpu" if has_gpu() else "cpu"
    if unknown := set(chosen) - set(SUITES[device]):
        sys.exit(f"the suites on the {device.upper()} are {SUITES[device]}, not {sorted(unknown)}")
    page, failed = HERE.parents[1] / "docs" / f"results-{device}.md", []
    old = re.split(r"\n(?=## )", page.read_text())[1:] if page.exists() else []
    sections = {re.search(r"Suite `(.*?)`", section)[1]: section.strip() for section in old}
    for suite in chosen or SUITES[device]:
        if section := run(suite, device):
            sections[suite] = section
            kept = [sections[name] for name in SUITES[device] if name in sections]
            page.write_text("\n".join([TOP.format(device.upper()), "\n\n".join(kept), ""]))
        if not section or "BELOW FLOOR" in section:
            failed.append(suite)
    print("\nThe share of each goal that is reached:")
    for share, work in shortfalls("\n".join(sections.values())):
        print(f"{share:6.0%}  {work}")
    return f"failed, or below a floor: {failed}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
