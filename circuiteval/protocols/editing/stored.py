"""Storing an edit in a result's tables, and making its file from them, so that a reused result has it too."""

import numpy as np
import pandas as pd

from circuiteval.core import InputError
from circuiteval.models.edits import Edit, NodeEdit, changes_of
from circuiteval.results import Result


def tables_of(edit: Edit) -> dict[str, pd.DataFrame]:
    about = {"model": edit.model, "revision": edit.revision, "weights": edit.weights, "edit": edit.digest}
    tables = {"changes": pd.DataFrame(change.target.model_dump() | about for change in edit.changes)}
    tables["changes"]["head"] = tables["changes"]["head"].astype(float)
    if edit.vectors:
        parts = [pd.DataFrame({"vector": name, "value": each.astype(float)}) for name, each in edit.vectors.items()]
        tables["vectors"] = pd.concat(parts, ignore_index=True)
    return tables


def edit_file(result: Result) -> bytes:
    """Return the contents of the edit's file, after checking them against the stored hash."""
    rows = result.tables["edit.changes"].to_dict("records")
    targets = [
        NodeEdit(
            layer=row["layer"],
            head=None if np.isnan(row["head"]) else int(row["head"]),
            factor=row["factor"],
            description=row["description"],
        )
        for row in rows
    ]
    stored = result.tables.get("edit.vectors", pd.DataFrame(columns=["vector", "value"]))
    vectors = {str(name): own["value"].to_numpy(np.float32) for name, own in stored.groupby("vector")}
    edit = Edit(rows[0]["model"], rows[0]["revision"], rows[0]["weights"], changes_of(targets, vectors))
    if edit.digest != rows[0]["edit"]:
        raise InputError("The stored tables of this edit are damaged, so its file can't be made. Set resume=false.")
    return edit.to_bytes()
