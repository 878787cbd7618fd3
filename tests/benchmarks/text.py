"""Reading text.

Both sides turn a file of 8 M rows into typed Arrow columns, on all cores. Building the graph is not timed.
"""

import gzip
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tests.benchmarks.harness import Report, race, rmat
from wg_dask.io.scan import scan_edges

FORMS = {
    # name: file name, string ids, delimiter, quoting
    "integers": ("edges.csv", False, ",", "none"),
    "blanks": ("edges.txt", False, " ", "none"),
    "strings": ("edges.csv", True, ",", "none"),
    "quoted": ("edges.csv", True, ",", "needed"),
    "gzip": ("edges.tsv.gz", False, "\t", "none"),
    "gzip-strings": ("edges.csv.gz", True, ",", "none"),
}


def write(path, rows, strings, delimiter, quoting):
    src, dst = (pa.array(ids, pa.int64()) for ids in rmat(np, 20, rows))
    if strings:
        src, dst = (pc.binary_join_element_wise("user", ids.cast(pa.string()), "_") for ids in (src, dst))
    options = csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
    with gzip.open(path, "wb", compresslevel=2) if path.suffix == ".gz" else path.open("wb") as stream:
        stream.write(f"src{delimiter}dst\n".encode())
        csv.write_csv(pa.table({"src": src, "dst": dst}), stream, options)


def read(path):
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        groups = pool.map(lambda piece: list(piece()), scan_edges(path).pieces)
        return pa.concat_tables(table for tables in groups for table in tables)


def same_tables(results):
    assert results["ours"].equals(results["PyArrow"])


def compare(report, form, path, delimiter):
    cpu = defaultdict(list)

    def counting(name, call):
        def counted():
            began, result = time.process_time(), call()
            cpu[name].append(time.process_time() - began)
            return result

        return counted

    options = csv.ParseOptions(delimiter=delimiter)
    calls = {"ours": lambda: read(path), "PyArrow": lambda: csv.read_csv(path, parse_options=options)}
    wall, _ = race(lambda _: {name: counting(name, call) for name, call in calls.items()}, same_tables, 7)
    ours, theirs = (statistics.median(cpu[name][1:]) for name in calls)
    note = f"CPU time {ours:.2f} s against {theirs:.2f} s"
    report.row(form, "PyArrow", wall["ours"], wall["PyArrow"], floor=0.5, goal=0.5, note=note)


def main(rows=8_000_000, *forms):
    report = Report()
    for form in forms or FORMS:
        name, strings, delimiter, quoting = FORMS[form]
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), int(rows), strings, delimiter, quoting)
            compare(report, form, path, delimiter)
    return report.missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
