import pickle

import pyarrow as pa
import pytest

from wg_dask.io.scan import scan_edges


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file and return its path."""

    def write(content, name="edges.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=[1, 3, 10**6], ids=lambda rows: f"{rows}-row-pieces")
def edge_rows(request):
    """Read edge files to a list of tuples, at several piece sizes, as a graph's build does."""

    def edge_rows(path, **options):
        files = scan_edges(path, piece_rows=request.param, **options)
        pieces = pickle.loads(pickle.dumps(files.pieces))
        text = {
            field.name for piece in pieces for table in piece() for field in table.schema if field.type == pa.string()
        }
        if text & {files.source, files.target}:
            text |= {files.source, files.target}
        names = [files.source, files.target, *filter(None, [files.weight]), *files.attrs]
        tables = [table for piece in pieces for table in piece(frozenset(text))]
        assert all(table.column_names == names for table in tables)
        rows = [tuple(row.values()) for table in tables for row in table.to_pylist()]
        files.check_rows(len(rows))
        return rows

    return edge_rows
