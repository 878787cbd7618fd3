import gzip
import re

import dask
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import assert_frames_match, canonical, computed, data_file, skewed_edges

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("wg_dask.io.read.PIECE_ROWS", 100)


# The vertices, edges and components of every public edge file. None: no count of components is published.
PUBLIC = {
    "cora/cora.cites": (2708, 5429, None),
    "cugraph/dolphins_multi_edge.csv": (62, 325, None),
    "cugraph/dolphins_s_loop.csv": (62, 321, None),
    "cugraph/email-Eu-core.csv": (1005, 25_571, 20),
    "cugraph/karate.csv": (34, 78, None),
    "cugraph/karate.mtx": (34, 78, None),
    "cugraph/negative-vertex-id.csv": (3, 3, None),
    "cugraph/netscience.mtx": (1589, 2742, None),
    "konect/foodweb-baydry.konect": (128, 2137, None),
    "konect/out.moreno_crime_crime": (829 + 551, 1476, 20),
    "ldbc/example-directed.e": (10, 17, None),
    "ldbc/example-undirected.e": (9, 12, None),
    "snap/facebook_combined.txt.gz": (4039, 88_234, None),
    "snap/soc-Slashdot0902.txt.gz": (82_168, 948_464, None),
    "snap/wiki-Vote.txt": (7115, 103_689, 24),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_graphs_have_their_known_sizes(name):
    options = {"directed": False} if name.endswith(("karate.csv", "facebook_combined.txt.gz")) else {}
    g, (vertices, edges, components) = wg.read_edges(data_file(name), **options), PUBLIC[name]
    assert (g.num_vertices, g.num_edges) == (vertices, edges)
    if components:
        assert computed(wg.connected_components(g)).iloc[:, 1].nunique() == components


def test_a_truncated_archive_gives_no_graph():
    with pytest.raises(ValueError, match=r"soc-Epinions1\.truncated\.txt\.gz.*cut short"):
        wg.read_edges(data_file("snap/soc-Epinions1.truncated.txt.gz"))


@pytest.mark.parametrize("name", ["e.csv", "e.tsv.gz", "e.parquet"])
def test_a_file_read_in_pieces_is_the_frame_that_was_saved(name, tmp_path, small_pieces, npartitions):
    edges, path = skewed_edges(80, 1000).astype({"weight": float}).assign(kind=["a", "b"] * 500), tmp_path / name
    if "parquet" in name:
        edges.to_parquet(path, row_group_size=400)
    else:
        edges.to_csv(path, index=False, sep="\t" if "tsv" in name else ",")
    assert_frames_match(computed(wg.read_edges(path, attrs=["kind"], npartitions=npartitions).edges), canonical(edges))


@pytest.mark.parametrize("last", ["007,1,1.50", "1,x,1.50", "1,2,word"])
def test_a_column_that_turns_to_words_late_is_read_as_written(write, small_pieces, last):
    text = "src,dst,note\n" + "7,1,1.50\n" * 1000 + last
    found = computed(wg.read_edges(write(text), attrs=["note"]).edges).drop_duplicates()
    ids, notes = int if "word" in last else str, str if "word" in last else float
    expected = {(ids(src), ids(dst), notes(note)) for src, dst, note in (row.split(",") for row in ("7,1,1.50", last))}
    assert set(found.itertuples(index=False, name=None)) == expected


def test_a_bad_row_deep_in_an_archive_is_found_by_line(write, small_pieces):
    path = write(gzip.compress(b"src,dst\r\n" + b"1,2\r\n" * 700_000 + b"3\r\n4,5\r\n"), "e.csv.gz")
    with pytest.raises(ValueError, match="line 700002: expected 2 values"):
        wg.read_edges(path)


def test_vertices_come_from_a_file_or_from_values(write):
    edges = write("src,dst\n1,2\n")
    g = wg.read_edges(edges, vertices=write("id,team\n2,b\n1,a\nx,c\n", "people.csv"))
    assert computed(g.vertices).to_dict("list") == {"vertex": ["1", "2", "x"], "team": ["a", "b", "c"]}
    assert wg.read_edges(edges, vertices=np.arange(5)).num_vertices == 5
    assert wg.read_edges(edges, vertices=["1", "2", "3"]).num_edges == 1


def test_matrix_market_is_counted_across_pieces(write, small_pieces):
    text = "%%MatrixMarket matrix coordinate pattern general\n9 9 1001\n" + "1 2\n" * 1000
    with pytest.raises(ValueError, match="declares 1,001 entries, but the file holds 1,000"):
        wg.read_edges(write(text, "e.mtx"))


def test_parquet_with_a_null_id_names_its_column(tmp_path):
    pd.DataFrame({"From": pd.array([1, None], "Int64"), "To": [1, 2]}).to_parquet(tmp_path / "e.parquet")
    with pytest.raises(ValueError, match="'From' has a null id"):
        wg.read_edges(tmp_path / "e.parquet")


def test_a_size_line_with_more_vertices_than_fit_is_refused(write):
    path = write(f"%%MatrixMarket matrix coordinate pattern general\n{2**31 - 1} {2**31 - 1} 1\n1 2\n", "e.mtx")
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": "1GB"}):
        with pytest.raises(MemoryError, match=r"e\.mtx declares 2,147,483,647 vertices"):
            wg.read_edges(path)
        assert wg.read_edges(path, vertices=[1, 2]).num_vertices == 2


def test_an_id_keeps_its_unicode_form_but_may_not_have_two(write):
    composed, apart = "zo\xeb", "zoe\u0308"
    g = wg.read_edges(write(f"src,dst\n{apart},ren\xe9\nzoe,{apart}\n"))
    assert computed(g.vertices)["vertex"].tolist() == ["ren\xe9", "zoe", apart]
    with pytest.raises(ValueError, match=r"edges\.csv: the id .* is written in two Unicode forms"):
        wg.read_edges(write(f"src,dst\n{apart},ren\xe9\nzoe,{composed}\n"))


def test_blocks_of_one_piece_may_differ_in_type(write, monkeypatch):
    monkeypatch.setattr("wg_dask.io.lines.BLOCK_BYTES", 64)
    found = computed(wg.read_edges(write("src,dst,n\n" + "7,1,\n" * 40 + "7,1,2\n" * 40 + "x,1,2.5"), attrs="n").edges)
    assert found["src"].tolist() == ["7"] * 80 + ["x"]
    assert sorted(found["n"].dropna()) == [2.0] * 40 + [2.5]


@pytest.mark.parametrize("spelling", ["2.0", "2,0", "1e+05", "1,000", "1.000", "1\xa0000", "-12 345 678"])
def test_whole_numbers_that_were_formatted_are_not_taken_for_names(write, small_pieces, spelling):
    rows = "src;dst\n" + "1;2\n" * 500 + f"2;{spelling}\n"
    with pytest.raises(ValueError, match=re.escape(f"separators, as {spelling!r} has")):
        wg.read_edges(write(rows))
    assert spelling in computed(wg.read_edges(write(rows + "ann;1\n")).vertices)["vertex"].tolist()


def test_ids_that_went_through_floats_at_one_end_or_both_are_refused(write):
    for text in ("src,dst\n1,2.0\n2,3.0\n", "src,dst\n1.0,2.0\n2.0,3.0\n", "1E+00,2\n2E+00,3\n"):
        with pytest.raises(ValueError, match="decimal point"):
            wg.read_edges(write(text))
    assert wg.read_edges(write("src,dst\n1.0,1.1\n192.168.100.200,1\n")).num_vertices == 4
