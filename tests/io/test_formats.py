import gzip

import pyarrow as pa
import pytest

from tests.support import DATA, whole
from wg_dask.io.scan import scan_edges
from wg_dask.runtime.errors import ArgumentError, FileFormatError, LimitError

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is not beside the checkout")
BANNER = "%%MatrixMarket matrix coordinate "


@needs_data
@pytest.mark.parametrize(
    ("name", "vertices", "rows", "directed", "weighted"),
    [
        ("cora/cora.cites", 2708, 5429, True, False),
        ("cugraph/dolphins_multi_edge.csv", 62, 325, True, False),
        ("cugraph/dolphins_s_loop.csv", 62, 321, True, False),
        ("cugraph/email-Eu-core.csv", 1005, 25571, True, False),
        ("cugraph/karate.csv", 34, 156, True, False),
        ("cugraph/karate.mtx", 34, 78, False, False),
        ("cugraph/negative-vertex-id.csv", 3, 3, True, False),
        ("cugraph/netscience.mtx", 1589, 2742, False, True),
        ("konect/foodweb-baydry.konect", 128, 2137, True, True),
        ("konect/out.moreno_crime_crime", 829 + 551, 1476, False, False),
        ("ldbc/example-directed.e", 10, 17, True, True),
        ("ldbc/example-undirected.e", 9, 12, True, True),
        ("snap/facebook_combined.txt.gz", 4039, 88234, True, False),
        ("snap/soc-Slashdot0902.txt.gz", 82168, 948464, True, False),
        ("snap/wiki-Vote.txt", 7115, 103689, True, False),
    ],
)
def test_public_files_read_with_no_options(name, vertices, rows, directed, weighted):
    files = scan_edges(DATA / name, piece_rows=1000)
    edges = pa.concat_tables(whole(piece()) for piece in files.pieces)
    ids = pa.chunked_array(edges[files.source].chunks + edges[files.target].chunks).unique()
    assert ids.type == pa.int64()
    assert len(files.vertices if isinstance(files.vertices, range) else ids) == vertices
    assert (len(edges), files.directed, files.weight is not None) == (rows, directed, weighted)


@needs_data
def test_the_public_archive_that_is_cut_short_raises(edge_rows):
    with pytest.raises(FileFormatError, match=r"Epinions1\.truncated\.txt\.gz: .*cut short"):
        edge_rows(DATA / "snap/soc-Epinions1.truncated.txt.gz")


@pytest.mark.parametrize(
    ("comment", "argument", "directed"),
    [
        ("# Undirected graph: com-dblp.txt", None, False),
        ("# Undirected graph: com-dblp.txt", True, True),
        ("# Directed graph (each unordered pair of nodes is saved once)", None, True),
        ("# Directed graph", False, False),
        ("# Made from an undirected graph", None, True),
    ],
)
def test_direction_comes_from_the_argument_then_the_header(comment, argument, directed, write):
    files = scan_edges(write(f"{comment}\n# FromNodeId\tToNodeId\n1\t2\n", "g.txt"), directed=argument)
    assert (files.directed, files.source, files.target) == (directed, "FromNodeId", "ToNodeId")


def test_files_that_disagree_on_direction_need_the_argument(write):
    paths = [write("# Directed graph\n1 2\n", "a.txt"), write("# Undirected graph\n1 2\n", "b.txt")]
    with pytest.raises(FileFormatError, match="pass directed="):
        scan_edges(paths)
    assert len(scan_edges(paths, directed=True).pieces) == 2


@pytest.mark.parametrize(
    ("text", "edges", "directed", "duplicates"),
    [
        ("% asym posweighted\n% 2 2 2\n1\t2  0.5\n2 1 3 \n", [(1, 2, 0.5), (2, 1, 3.0)], True, None),
        ("% sym unweighted\n1 2 1 1700000000\n", [(1, 2)], False, None),
        ("% sym positive\n1 2\n% more\n1 2\n", [(1, 2), (1, 2)], False, "keep"),
        ("% sym multisigned\n1 2 -1\n", [(1, 2, -1.0)], False, "keep"),
        ("% bip unweighted\n1 1\n2 1\n1 2\n", [(1, -1), (2, -1), (1, -2)], False, None),
    ],
)
def test_konect(text, edges, directed, duplicates, write, edge_rows):
    path = write(text, "out.graph")
    assert edge_rows(path) == edges
    assert (scan_edges(path).directed, scan_edges(path).duplicates) == (directed, duplicates)


def test_konect_times_are_an_attribute(write, edge_rows):
    assert edge_rows(write("% asym unweighted\n1 2 1 99\n"), attrs=["time"]) == [(1, 2, 99)]


def test_matrix_market(write, edge_rows):
    path = write(BANNER + "integer general\n% note\n\n 5  5  3\n1 2 7\n\n 2  1  -1\n3 3 0\n", "m.mtx")
    assert edge_rows(path) == [(1, 2, 7.0), (2, 1, -1.0), (3, 3, 0.0)]
    assert (scan_edges(path).vertices, scan_edges(path).directed) == (range(1, 6), True)
    assert edge_rows(write(BANNER + "pattern symmetric\n4 4 0\n")) == []
    with pytest.raises(ArgumentError, match="read it alone"):
        scan_edges([path, path])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n", "line 1: a Matrix Market file must start"),
        ("%%MatrixMarket matrix array real general\n1 1\n1\n", "'matrix array real general' is not read"),
        (BANNER + "complex general\n1 1 1\n1 1 1 1\n", "is not read"),
        (BANNER + "real skew-symmetric\n2 2 1\n2 1 1\n", "is not read"),
        (BANNER + "pattern general\n", "expected the size line"),
        (BANNER + "pattern general\n2 3 1\n1 3\n", "line 2: the matrix is 2 x 3"),
        (BANNER + "pattern general\n2 2 3\n1 2\n2 1\n", "declares 3 entries, but the file holds 2"),
        (BANNER + "pattern general\n2 2 1\n1 2\n2 1\n", "declares 1 entries, but the file holds 2"),
        (BANNER + "pattern general\n2 2 2\n1 2\n3 1\n", "line 4: the id '3' .* from 1 to 2"),
        (BANNER + "pattern general\n2 2 2\n1 2\n1 0\n", "line 4: the id '0'"),
        (BANNER + "pattern general\n2 2 2\n1 2\n1 x\n", "line 4: the id 'x'"),
        (BANNER + "real general\n2 2 1\n1 2\n", "line 3: expected 3 values"),
        ("% sym dynamic\n1 2 +1 5\n", "additions and removals"),
        ("% sym weighted\n1 2\n", "line 2: the header says 'weighted'"),
        ("% bip unweighted\n1 0\n", "line 2: the id '0'"),
    ],
)
def test_a_file_that_breaks_its_format_is_refused(text, message, write, edge_rows):
    with pytest.raises(FileFormatError, match=message):
        edge_rows(write(text, "out.graph" if text.startswith("% ") else "m.mtx"))


@pytest.mark.parametrize("size", [f"{2**31} {2**31} 1", f"2 2 {10**30}"])
def test_an_absurd_size_is_refused_at_once(size, write):
    with pytest.raises(LimitError, match="line 2: the size"):
        scan_edges(write(f"{BANNER}pattern general\n{size}\n1 1\n"))


@pytest.mark.parametrize("size", [f"1 {2**31} 2", f"{10**30} 2 2"])
def test_an_absurd_konect_size_is_refused_at_once(size, write):
    with pytest.raises(LimitError, match="line 2: the size"):
        scan_edges(write(f"% sym unweighted\n% {size}\n1 2\n"))


def test_graphalytics(write, edge_rows):
    path = write(gzip.compress(b"1 2 0.5\n"), "g-1.5.e.gz")
    assert edge_rows(path) == [(1, 2, 0.5)]
    assert (scan_edges(path).vertices, scan_edges(path).directed) == (None, True)
    write("1\n2\n9\n", "g-1.5.v")
    write("# graph.old.directed = true\ngraph.g-1.5.directed = false\n", "g-1.5.properties")
    files = scan_edges(path)
    assert [whole(piece()).to_pydict() for piece in files.vertices] == [{"vertex": [1, 2, 9]}]
    assert not files.directed
