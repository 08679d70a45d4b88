"""The rows of a Parquet file. Its size is checked before it is unpacked."""

import io
import re
from typing import Any

from circuiteval.core import InputError
from circuiteval.files.json_text import check_row_count
from circuiteval.files.reading import check_unpacked_size


def parquet_records(data: bytes) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        check_row_count(file.metadata.num_rows)
        check_unpacked_size(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        unnamed = re.compile(r"__index_level_\d+__")
        return list(file.read([name for name in file.schema_arrow.names if not unnamed.fullmatch(name)]).to_pylist())
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise InputError("This isn't a readable Parquet file. Check that it was saved or fetched whole.") from None
