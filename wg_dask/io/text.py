"""Read text files in ranges of bytes."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from wg_dask.io import values
from wg_dask.io.columns import Column, Request, Schema
from wg_dask.io.formats import Format, find_format
from wg_dask.io.layout import Layout, find_layout, fixed_layout
from wg_dask.io.lines import BLOCK_BYTES, Head, Span, read_head
from wg_dask.io.rows import BadRow, Dialect
from wg_dask.ops.input_files import File

_MAX_PIECE_BYTES = 2**28


@dataclass(frozen=True)
class TextPiece:
    span: Span
    dialect: Dialect
    format: Format
    columns: tuple[Column, ...]
    header: tuple[str, ...] | None
    decimal_commas: frozenset[str]  # settled for the whole file, so that all its pieces agree
    most_bytes: int

    def __call__(self, as_text: frozenset[str] = frozenset()) -> Iterator[pa.Table]:
        # Blocks type their columns on their own, so only those that agree can share a table.
        with closing(self._parse_all(as_text)) as blocks:
            for _, alike in groupby(blocks, lambda b: ((b[0] - self.span.start) // self.most_bytes, b[1].schema)):
                yield pa.concat_tables(table for _, table in alike)

    def _parse_all(self, as_text: frozenset[str]) -> Generator[tuple[int, pa.Table], None, None]:
        """Each block's offset and table, in order. Other threads parse while this one reads and unpacks."""
        threads = min(pa.cpu_count(), math.ceil(self.most_bytes / BLOCK_BYTES))
        ahead: deque[Future[tuple[int, pa.Table]]] = deque()
        with ThreadPoolExecutor(threads) as pool, closing(self.span.blocks()) as blocks:
            for offset, text in blocks:
                ahead.append(pool.submit(self._parse, offset, text, as_text))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _parse(self, offset: int, text: bytes, as_text: frozenset[str]) -> tuple[int, pa.Table]:
        ids = [column for column in self.columns if column.role == "id"]
        try:
            strings = self.dialect.parse(text, [c.position for c in self.columns], [c.position for c in ids])
            table = pa.table({c.name: self._convert(c, strings[c.position], c.name in as_text) for c in self.columns})
            self._refuse_repeated_header(table, ids)
        except BadRow as bad:
            raise self.span.error(bad.problem, offset, self.dialect.line_of(text, bad.row)) from None
        return offset, table

    def _convert(self, column: Column, strings: pa.ChunkedArray, as_text: bool) -> pa.ChunkedArray:
        if column.role == "weight":
            return values.to_weights(strings, column.name, column.name in self.decimal_commas)
        if column.role == "attr":
            return values.to_attribute(strings, column.name in self.decimal_commas, as_text)
        if self.format.last_id is None:
            return values.to_ids(strings, column.name, as_text)
        ids = values.to_indices(strings, column.name, self.format.last_id)
        # Both sides count from 1. A sign keeps them apart with no need to know either side's size.
        ids = pc.negate(ids) if self.format.bipartite and column.position == 1 else ids
        return ids.cast(pa.string()) if as_text else ids

    def _refuse_repeated_header(self, table: pa.Table, ids: list[Column]) -> None:
        """Files joined with ``cat`` repeat their header, which would pass for a row of string ids."""
        if self.header and all(table[column.name].type == pa.string() for column in ids):
            same = [pc.equal(table[column.name], self.header[column.position]) for column in ids]
            values.refuse(reduce(pc.and_, same), table[0], "the header is repeated here; remove this line")


def scan_text(
    file: File, request: Request, piece_rows: int
) -> tuple[tuple[Column, ...], tuple[TextPiece, ...], Format]:
    head = read_head(file)
    format = find_format(head)
    if format.names is None:
        layout = find_layout(head, request)
    else:
        layout = fixed_layout(head, format.skip, format.width, request.min_width)
    width = layout.dialect.width
    if width < request.min_width:
        problem = f"an edge needs two values, but {head.rows[0].text!r:.200} is one"
        raise file.error(problem, head.rows[0].number)
    names = layout.header or (*(format.names or ()), *[""] * width)[:width]
    weight = 2 if format.weighted and width > 2 else None
    columns = request.choose(Schema(file, names, layout.header is not None, weight))
    samples = {column: [row[column.position] for row in layout.sample] for column in columns}
    commas = frozenset(column.name for column in columns if values.shows_decimal_comma(samples[column]))
    most_bytes = math.ceil(min(piece_rows * layout.row_bytes, _MAX_PIECE_BYTES))
    pieces = tuple(
        TextPiece(span, layout.dialect, format, columns, layout.header, commas, most_bytes)
        for span in _spans(head, layout, most_bytes)
    )
    return columns, pieces, format


def _spans(head: Head, layout: Layout, most_bytes: int) -> list[Span]:
    size = (head.file.size or 0) - layout.start
    count = math.ceil(size / most_bytes) if size > most_bytes and head.can_be_cut else 1
    starts = [layout.start + size * index // count for index in range(count)]
    ranges = zip(starts, [*starts[1:], None], strict=True)
    return [Span(head.file, head.utf16, start, stop, start == layout.start) for start, stop in ranges]
