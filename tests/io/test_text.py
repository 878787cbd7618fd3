import csv
import datetime as dt
import gzip
import io
import math

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import whole
from wg_dask.io.scan import scan_edges
from wg_dask.runtime.errors import FileFormatError, LimitError

CLEAN = "source,target,weight\nann,bob,1.5\nbob,zoë,1200.25\nzoë,ann,3\n"
EDGES = [("ann", "bob", 1.5), ("bob", "zoë", 1200.25), ("zoë", "ann", 3.0)]
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

RESAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", " \t  ").replace("\n", " \n  "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "quoted": QUOTED,
    "spaces before quotes": QUOTED.replace(",", ", "),
    "spaces around values": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n   \n,,\n"),
    "comments": "# made, by, hand\n" + CLEAN.replace("3\n", "3\n# a, b, 1\n"),
    "title": "Payments, by person\n\n" + CLEAN,
    "group names": "People,,Values\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "capitals": CLEAN.replace("source,target,weight", "From,TO,Weight"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "commented header": "# " + CLEAN,
    "remarks over lines": CLEAN.replace("\n", ',"one\n# two"\n').replace('"one\n# two"', "note", 1),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_reads_as_the_clean_one(form, write, edge_rows):
    assert edge_rows(write(RESAVED[form])) == EDGES


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("1 2\n2 3\n", [(1, 2), (2, 3)]),
        ("\ufeff1,2\n2,3", [(1, 2), (2, 3)]),
        ("1 2 1,5\n2 3 2,5\n", [(1, 2), (2, 3)]),
        ("a,b\n1,2\n2,3\n", [(1, 2), (2, 3)]),
        ("Friends\n1,2\n2,3\n", [(1, 2), (2, 3)]),
        ("1 2\n#2 3\n3 4\n", [(1, 2), (3, 4)]),
        ("a,b\nb,c\n", [("a", "b"), ("b", "c")]),
        ("u1 u2\nu3 u4\n", [("u1", "u2"), ("u3", "u4")]),
        ("Ann Lee,Bob Ray\nBob Ray,Cy\n", [("Ann Lee", "Bob Ray"), ("Bob Ray", "Cy")]),
        ("to be\nbe or\nfrom to\n", [("to", "be"), ("be", "or"), ("from", "to")]),
        ("u#1,NA\nnull,007\n007,7\n", [("u#1", "NA"), ("null", "007"), ("007", "7")]),
        ("NA,null\n1,2\n", [("NA", "null"), ("1", "2")]),
        ("src,dst\n#python,#java\n%C3%A9,x\n", [("#python", "#java"), ("%C3%A9", "x")]),
        ("a|x\tb|y\nb|y\tc|z\n", [("a|x", "b|y"), ("b|y", "c|z")]),
        ("Lee, Ann;Ray, Bob\nRay, Bob;Poe, Cy\n", [("Lee, Ann", "Ray, Bob"), ("Ray, Bob", "Poe, Cy")]),
        ("ann;bob;0,5\nbob;cy;1,5\n", [("ann", "bob"), ("bob", "cy")]),
        ("ann,bob,from me to you\nbob,cy,from you to me\n", [("ann", "bob"), ("bob", "cy")]),
        ("Paris,_Texas Rome\nRome Oslo\nOslo Rome\n", [("Paris,_Texas", "Rome"), ("Rome", "Oslo"), ("Oslo", "Rome")]),
        ("ann|bob|a,b\nbob|cy|c\ncy|ann|d,e,f\n", [("ann", "bob"), ("bob", "cy"), ("cy", "ann")]),
        ("Votes\t\n\t\n# FromNodeId\tToNodeId\n1\t2\n", [(1, 2)]),
        ('# Directed graph\n"# FromNodeId"\t"ToNodeId"\n"1"\t"2"\n', [(1, 2)]),
        ("source,target\n", []),
        ("# Nodes: 0 Edges: 0\n", []),
    ],
)
def test_the_first_row_is_told_from_a_header(text, edges, write, edge_rows):
    assert edge_rows(write(text)) == edges


def test_arguments_settle_a_first_row_that_could_be_either(write, edge_rows):
    path = write("payer,payee\nann,bob\n")
    with pytest.raises(FileFormatError, match="line 1: cannot tell whether 'payer,payee' is a header"):
        edge_rows(path)
    assert edge_rows(path, source="payer") == [("ann", "bob")]
    assert edge_rows(path, source=0, target=1) == [("payer", "payee"), ("ann", "bob")]


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        (["0", "-5", str(2**53 + 1)], pa.int64()),
        (["1", str(2**64 - 1)], pa.uint64()),
        *[(["1"] * 100 + [odd], pa.string()) for odd in ("007", "+7", "-0", "0x7", "7.0", "1e3", str(2**64))],
        (["-1", str(2**63)], pa.string()),
    ],
)
def test_ids_are_integers_only_if_they_print_as_written(ids, kind, write):
    (piece,) = scan_edges(write("src,dst\n" + "".join(f"{id},1\n" for id in ids))).pieces
    assert whole(piece())["src"].type == kind
    assert [str(id) for id in whole(piece())["src"].to_pylist()] == ids
    assert whole(piece(frozenset({"src"})))["src"].to_pylist() == ids


def test_a_column_may_turn_to_words_late(write):
    path = write("".join(f"{n} {n}\n" for n in range(1000)) + "x 1\n")
    types = [whole(piece())[0].type for piece in scan_edges(path, piece_rows=200).pieces]
    assert set(types[:-1]) == {pa.int64()}
    assert types[-1] == pa.string()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "", "-2"], [1, None, -2]),
        (["1", "2.5"], [1.0, 2.5]),
        (["1,5", "2"], [1.5, 2.0]),
        (["True", "false"], [True, False]),
        (["2024-01-02", "2024-01-02 03:04:05"], [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5)]),
        (["2024-01-02T03:00:00+01:00"], [dt.datetime(2024, 1, 2, 2, tzinfo=dt.UTC)]),
        (["01/02/2024"], ["01/02/2024"]),
        (["01234", "90210"], ["01234", "90210"]),
        (["9" * 25], ["9" * 25]),
        (["NA", " red ", ""], ["NA", "red", None]),
        (["", ""], [None, None]),
    ],
)
def test_attributes_take_the_type_that_loses_nothing(cells, expected, write):
    path = write("src;dst;x\n" + "".join(f"1;2;{cell}\n" for cell in cells))
    found = whole(scan_edges(path, attrs=["x"]).pieces[0]())["x"].to_pylist()
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


def test_a_weight_may_be_infinite_or_have_an_exponent(write, edge_rows):
    assert edge_rows(write("1 2 inf\n2 3 -1E3\n"), weight=2) == [(1, 2, math.inf), (2, 3, -1000.0)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (b"1,2", "expected 3 values but found 2"),
        (b"1,2,3,4", "expected 3 values but found 4"),
        (b",2,3", "the id in column 'src' is empty"),
        (b"1, ,3", "the id in column 'dst' is empty"),
        (b"1,2,", "the weight in column 'weight' is missing"),
        (b"1,2,NaN", "the weight 'NaN' in column 'weight' is not a number"),
        (b'1,2,"1,200"', "the weight '1,200' in column 'weight' is not a number"),
        (b"zo\xeb,2,3", "this is not UTF-8"),
        (b'1,2,"3', "a quote is never closed"),
        (b'1,"2,3', "a quote is never closed"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, problem, end, write, edge_rows):
    lines = [b"# note", b"src,dst,weight", *[b"1,2,3", b"", b"# note", b",,"] * 5, row, b"4,5,6", b""]
    with pytest.raises(FileFormatError, match=f"edges.csv, line 23: {problem}"):
        edge_rows(write(end.encode().join(lines)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("1\n2\n", "line 1: an edge needs two values"),
        ("1\n2 3\n4 5\n", "line 1: an edge needs two values"),
        ("1 2 3\n4  5\n", "line 2: expected 3 values but found 2"),
        ("1 2 3\n4 5 \n", "line 2: expected 3 values but found 2"),
        ('src,dst,note\n1,2,"a\n\nb"\n3\n', "line 5: expected 3 values"),
        ('src,dst\n1,"a\n2,b"\n', "line 2: the id .* spans lines"),
        ("src,dst\n1,2\nsrc,dst\n2,3\n", "line 3: the header is repeated"),
        ("GO:1 GO:2 0,5\nGO:2 GO:3 1,5\n", "line 1: cannot tell whether ',' or ' ' separates"),
        ("ann bob 0,5\ncy dee 1,5\n", "line 1: cannot tell whether ',' or ' ' separates"),
        ("sp|P1 sp|P2\nsp|P2 sp|P3\n", r"line 1: cannot tell whether '\|' or ' ' separates"),
        (CLEAN.encode("utf-16")[:-1], "cut short"),
        ("#python,#java\nperl,ruby\nruby,c\n", "line 1: cannot tell whether .* is a comment"),
        ("src;dst;weight\n1;2;0,5\n2;3;1.234\n", "line 3: the weight '1.234' .* decimal comma"),
        (CLEAN.encode("utf-16-le"), "not UTF-8 text"),
    ],
)
def test_a_malformed_or_ambiguous_file_is_refused(content, message, write, edge_rows):
    with pytest.raises(FileFormatError, match=message):
        edge_rows(write(content))


@pytest.mark.parametrize("rows_before", [0, 1000])
@pytest.mark.parametrize("piece_rows", [10**5, 10**7])
def test_an_endless_line_is_refused(rows_before, piece_rows, write):
    path = write("1,2\n" * rows_before + "3," + "4" * 2**22)
    with pytest.raises(LimitError, match="MiB"):
        whole(scan_edges(path, piece_rows=piece_rows).pieces[0]())


def test_a_cut_inside_quotes_is_an_error_and_not_a_wrong_row(write):
    rows = "1,2,x\n" * 200_000
    path = write(f'src,dst,note\n{rows}3,4,"{rows[:600]}"\n{rows}')
    halves = scan_edges(path, piece_rows=250_000).pieces
    with pytest.raises(FileFormatError, match="line 200002: a quote is never closed"):
        whole(halves[0]())
    assert len(whole(scan_edges(path).pieces[0]())) == 400_001


IDS = st.text('ab7 ,;"é#\t', min_size=1, max_size=4).filter(lambda id: id == id.strip() and id[0] != "#")


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    edges=st.lists(st.tuples(IDS.map("v{}".format), IDS), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(edges, delimiter, end, quoting, write, edge_rows):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting).writerows([("src", "dst"), *edges])
    assert edge_rows(write(text.getvalue())) == edges


def test_an_endless_line_in_an_archive_is_refused(write):
    (piece,) = scan_edges(write(gzip.compress(b"1,2\n3," + b"4" * 2**22), "edges.gz")).pieces
    with pytest.raises(LimitError, match="MiB"):
        whole(piece())


@pytest.mark.parametrize("name", ["edges.csv", "edges.csv.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("note", ["zoë", '"one\n3,4,""two""\n"', '5" disk'])
def test_blocks_end_between_rows_and_errors_keep_their_line(note, end, encoding, name, write, monkeypatch):
    def read(text):
        content = text.replace("\n", end).encode(encoding)
        (piece,) = scan_edges(write(gzip.compress(content) if "gz" in name else content, name)).pieces
        return whole(piece())

    monkeypatch.setattr("wg_dask.io.lines.BLOCK_BYTES", 61)
    text = "src,dst,note\n" + "".join(f"{n},1,{note}\n" for n in range(30))
    assert read(text)["src"].to_pylist() == list(range(30))
    with pytest.raises(FileFormatError, match=f"line {len(text.splitlines()) + 1}: expected 3 values"):
        read(text + "5\n6,7,x\n")


def test_the_sniffer_settles_what_ids_and_names_leave_open(write, edge_rows):
    ragged = "ann|bob|a,b\ncy|dee|c,d,e\neve|flo|f,g\n# end\ngus|hal|h,i\nivy|jo\n"
    with pytest.raises(FileFormatError, match="line 6: expected 3 values but found 2"):
        edge_rows(write(ragged), source=0, target=1)
    with pytest.raises(FileFormatError, match=r"cannot tell whether ',' or '\|' separates"):
        edge_rows(write("ann|bob|x|1,5|y\ncy|dee|x|2,5|z\n"), source=0, target=1)
