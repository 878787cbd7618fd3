import pandas as pd
import pyarrow as pa
import pytest

from tests.support import whole
from wg_dask.io.scan import scan_edges, scan_vertices
from wg_dask.runtime.errors import ArgumentError, FileFormatError, NotFoundError


@pytest.fixture(params=["csv", "parquet"])
def table_with(request, tmp_path):
    def table_with(header):
        path = tmp_path / f"table.{request.param}"
        names = header.split()
        frame = pd.DataFrame([range(len(names))], columns=names)
        getattr(frame, f"to_{request.param}")(path, index=True)
        return path

    return table_with


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("time DST Src", {}, ("Src", "DST", None, ())),
        ("from to Weight source", {}, ("from", "to", "Weight", ())),
        ("destination source x", {}, ("source", "destination", None, ())),
        ("payer payee", {}, ("payer", "payee", None, ())),
        ("payer payee", {"source": "payee"}, ("payee", "payer", None, ())),
        ("id payer to", {"source": "PAYER"}, ("payer", "to", None, ())),
        ("src dst weight cost", {"weight": "cost", "attrs": "weight"}, ("src", "dst", "cost", ("weight",))),
        ("src dst weight t", {"attrs": ["t", "weight", "t"]}, ("src", "dst", "weight", ("t",))),
    ],
)
def test_columns_are_found_by_name(header, options, expected, table_with):
    files = scan_edges(table_with(header), **options)
    assert (files.source, files.target, files.weight, files.attrs) == expected
    row = whole(files.pieces[0]()).to_pylist()[0]
    assert row == {name: header.split().index(name) for name in filter(None, expected[:3] + expected[3])}


@pytest.mark.parametrize("header", ["txn_id payer payee", "src dst from to", "target weight", "to whom"])
def test_the_ends_are_never_guessed(header, table_with):
    with pytest.raises(ArgumentError, match=f"pass source= and target=.*{', '.join(header.split())}"):
        scan_edges(table_with(header))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"weight": "cost"}, NotFoundError, "weight='cost' is not a column; the columns are: .*src, dst"),
        ({"attrs": [9]}, NotFoundError, "attrs=9 is not a column"),
        ({"source": 1.5}, ArgumentError, "source takes a column's name or position, not 1.5"),
        ({"weight": True}, ArgumentError, "weight takes"),
        ({"source": "src", "target": "src"}, ArgumentError, "'src' stands for two"),
    ],
)
def test_a_bad_column_argument_is_named(options, kind, message, table_with):
    with pytest.raises(kind, match=message):
        scan_edges(table_with("src dst"), **options)


def test_positions_pick_the_columns_of_a_file_with_no_header(write, edge_rows):
    path = write("1 2 1700000000 0.5\n")
    assert edge_rows(path) == [(1, 2)]
    assert edge_rows(path, source=1) == [(2, 1)]
    assert edge_rows(path, source=1, target=0, weight=3, attrs=[2]) == [(2, 1, 0.5, 1700000000)]
    assert scan_edges(path, attrs=[2]).attrs == ("column_2",)


def test_a_commented_header_is_not_guessed_from_either(write):
    with pytest.raises(ArgumentError, match="txn_id, payer, payee"):
        scan_edges(write("# txn_id,payer,payee\n1,2,3\n"))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1\n2\n\n3\n", {"vertex": [1, 2, 3]}),
        ("user\n1\n2\n", {"vertex": [1, 2]}),
        ("1 0.5\n2 0.25\n", {"vertex": [1, 2]}),
        ("vertex\nAnn Lee\nBob Ray\nCy Poe\n", {"vertex": ["Ann Lee", "Bob Ray", "Cy Poe"]}),
        ('vertex\n"Lee, Ann"\n', {"vertex": ["Lee, Ann"]}),
        ("Teams of 2024\n\nid,team\nann,red\n", {"vertex": ["ann"], "team": ["red"]}),
        ("id;score\r\n ann ;1,5\r\n;\r\n".encode("utf-16"), {"vertex": ["ann"], "score": [1.5]}),
        ("name,Id,score\nann,007,1.5\n", {"vertex": ["007"], "name": ["ann"], "score": [1.5]}),
    ],
)
def test_vertex_files(text, columns, write):
    assert pa.concat_tables(whole(piece()) for piece in scan_vertices(write(text))).to_pydict() == columns


def test_vertex_ids_are_renamed_and_never_guessed(table_with, write):
    assert whole(scan_vertices(table_with("team node"))[0]()).to_pydict() == {"vertex": [1], "team": [0]}
    with pytest.raises(ArgumentError, match="name it 'vertex'"):
        scan_vertices(table_with("team user"))
    with pytest.raises(FileFormatError, match="whether 'user' is a header"):
        scan_vertices(write("user\nann\n"))
