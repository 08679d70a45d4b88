import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuiteval.results.tables import as_csv, column_types, read_table

TEXTS = st.text(" ,\"'\n\r\t\0=-#NAnul01é\ufeff", max_size=6) | st.sampled_from(["NA", "nan", "None", "True", "01"])


@pytest.mark.slow
@given(st.lists(st.tuples(TEXTS, st.floats(), st.integers(-(2**63), 2**63 - 1), st.booleans()), min_size=1))
def test_a_table_reads_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "stored.csv"
    table = pd.DataFrame(rows, columns=list("tfib"))
    for columns in ("tfib", "t"):
        path.write_bytes(as_csv(table[list(columns)]).encode())
        read = read_table(path, column_types(table[list(columns)]))
        for name in columns:
            np.testing.assert_equal(read[name].tolist(), table[name].tolist())


def test_a_cell_past_the_csv_modules_limit_reads_back(tmp_path):
    limit = csv.field_size_limit()
    table = pd.DataFrame({"prompt": ["a" * (limit + 1)]})
    (tmp_path / "table.csv").write_bytes(as_csv(table).encode())
    assert read_table(tmp_path / "table.csv", column_types(table))["prompt"].tolist() == table["prompt"].tolist()
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("text", ["a,b\n1,x\n2", "a,b\n1,x,y\n", "a,c\n1,x\n", "a,b\none,x\n", ""])
def test_a_damaged_table_is_refused(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError):
        read_table(tmp_path / "table.csv", {"a": "int", "b": "text"})
