"""The rows of a Parquet file. Its size is checked before it is unpacked."""

import io
import re
from typing import Any

from circuiteval.core import InputError
from circuiteval.files.json_text import check_row_count
from circuiteval.files.reading import check_cell_count, check_unpacked_size

ROWS_AT_ONCE = 256


def parquet_records(data: bytes) -> list[dict[str, Any]]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        _check_size(data, file.metadata)
        named = [name for name in file.schema_arrow.names if not re.fullmatch(r"__index_level_\d+__", name)]
        return list(file.read(named).to_pylist())
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise InputError("This isn't a readable Parquet file. Check that it was saved or fetched whole.") from None


def _check_size(data: bytes, metadata: Any) -> None:
    import pyarrow.parquet

    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    check_row_count(metadata.num_rows)
    check_cell_count(sum(chunk.num_values for chunk in chunks))
    check_unpacked_size(sum(group.total_byte_size for group in groups))
    # Those figures count a repeated text once. Read as a dictionary, its copies can be counted without making them.
    packed = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    packed -= {chunk.path_in_schema for chunk in chunks if "DELTA" in str(chunk.encodings)}  # Arrow can't keep these
    size = 0
    for batch in pyarrow.parquet.ParquetFile(io.BytesIO(data), read_dictionary=packed).iter_batches(ROWS_AT_ONCE):
        size += sum(map(_unpacked_size, batch.columns))
        check_unpacked_size(size)


def _unpacked_size(array: Any) -> int:
    import pyarrow.compute

    if isinstance(array, pyarrow.DictionaryArray):
        return int(pyarrow.compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0)
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_unpacked_size, array.flatten()))
    return _unpacked_size(array.values) if pyarrow.types.is_nested(array.type) else int(array.nbytes)
