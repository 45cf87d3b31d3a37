"""Reads a Parquet file in batches of a bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.limits import ROW, TooLarge
from dlstore.sources.tables.arrow_tables import MappedFile, batch_length
from dlstore.sources.tables.parquet_int96 import Int96Columns

_FIRST_BATCH, _GROWTH = 4, 32


def read_batches(path: Path, columns: list[str]) -> Iterator[Any]:
    mapped, wanted = MappedFile(path), set(columns)
    open_file = partial(
        require("pyarrow.parquet", "pyarrow").ParquetFile,
        mapped.buffer,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    file = open_file()
    leaves = {at: name for at, (name, *_) in enumerate(file.reader.column_paths) if name in wanted}
    int96 = Int96Columns(file, leaves)
    in_micros = open_file(coerce_int96_timestamp_unit="us") if int96.names else file
    # A dictionary holds a repeated value once, so only reading shows how large the rows are.
    start, measured = 0, _FIRST_BATCH
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        # Asking for a single column's size aborts the process if its metadata is damaged.
        size = group.total_byte_size
        try:
            if len(leaves) == file.metadata.num_columns:
                ROW.check("the average row", size // max(group.num_rows, 1))
        except TooLarge as error:
            raise SourceError(f"{path}, from row {start}: {error}") from None
        start += group.num_rows
        most = batch_length(group.num_rows, size, len(leaves))
        arguments = min(most, measured), [number]
        twins = in_micros.iter_batches(*arguments, int96.names, use_threads=False)
        for batch in file.iter_batches(*arguments, columns, use_threads=False):
            mapped.release()
            fitting = batch_length(len(batch), batch.get_total_buffer_size(), len(leaves))
            measured = min(fitting, _GROWTH * measured)
            yield int96.as_text(batch, next(twins)) if int96.names else batch
            for each in (file, in_micros):
                each.reader.set_batch_size(min(most, measured))
