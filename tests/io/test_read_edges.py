import gzip

import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import assert_frames_match, canonical, computed, data_file, skewed_edges

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("wg_dask.io.read.PIECE_ROWS", 100)


@pytest.mark.parametrize(
    ("name", "directed", "vertices", "edges"),
    [
        ("cugraph/karate.csv", False, 34, 78),
        ("cugraph/karate.mtx", None, 34, 78),
        ("cugraph/netscience.mtx", None, 1589, 2742),
        ("cugraph/email-Eu-core.csv", None, 1005, 25_571),
        ("cugraph/negative-vertex-id.csv", None, 3, 3),
        ("snap/soc-Slashdot0902.txt.gz", None, 82_168, 948_464),
        ("snap/wiki-Vote.txt", None, 7115, 103_689),
        ("snap/facebook_combined.txt.gz", False, 4039, 88_234),
        ("konect/foodweb-baydry.konect", None, 128, 2137),
        ("konect/out.moreno_crime_crime", None, 829 + 551, 1476),
        ("cora/cora.cites", None, 2708, 5429),
        ("ldbc/example-directed.e", None, 10, 17),
    ],
)
def test_public_graphs_have_their_known_sizes(name, directed, vertices, edges):
    g = wg.read_edges(data_file(name), directed=directed)
    assert (g.num_vertices, g.num_edges) == (vertices, edges)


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
