"""examples/ioi.ipynb in a real kernel, on GPT-2 with fewer prompts."""

import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from circuiteval import load_result
from circuiteval.core.paths import ROOT

NOTEBOOK = ROOT / "examples" / "ioi.ipynb"
SMALLER = '\nsettings |= {"prompts.n": 20, "baseline.sets": 0, "baseline.prompts": 5}'
SMALLER += '\nsearch |= {"protocol.size": 4}'


class Watching(NotebookClient):
    """Keeps the lines that are drawn over, which a stored notebook doesn't."""

    redrawn = ""

    def process_message(self, message, cell, cell_index):
        if message["msg_type"] == "update_display_data":
            self.redrawn += message["content"]["data"]["text/plain"] + "\n"
        return super().process_message(message, cell, cell_index)


def test_it_is_stored_without_outputs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.real
def test_it_runs_and_shows_progress_figures_and_tables(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    cells = {cell.id: cell for cell in notebook.cells}
    cells["settings"].source += SMALLER
    client = Watching(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    # The kernel reads no profile of the developer's.
    client.execute(env=os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")})

    def shown(cell, kind="text/plain"):
        return "".join(each.get("text") or each.data.get(kind, "") for each in cells[cell].outputs)

    assert "zero (2 of 2): faith" in client.redrawn
    # Only the lines that announce work are sure to be drawn, however fast the machine is.
    assert re.search(r"custom ░+ 0/20", client.redrawn)
    assert "░" not in shown("evaluate") + shown("sweep")
    assert not [each for cell in notebook.cells for each in cell.get("outputs", ()) if each.get("name") == "stderr"]
    assert "CUSTOM.top1.normalized" in shown("evaluate")
    assert "BEHAVIOUR.top1" in shown("behaviour", "text/html") and "of the 4 heads are theirs" in shown("published")
    assert '<img alt="diagram"' in shown("published", "text/html")
    assert "At END, attends to" in shown("explain", "text/html")
    assert shown("diagram", "image/png") and (tmp_path / "diagram.pdf").is_file()
    assert all(text in shown("explore", "text/html") for text in ("&#x27; Mary&#x27;", '<img alt="attention"'))
    assert '<img alt="gates"' in shown("plot", "text/html")
    value = f"{load_result(tmp_path / 'outputs/ioi')['mean'].metric('FAITH.normalized').value:.3f}"
    assert all(value in text for text in (shown("evaluate"), shown("sweep", "text/html"), shown("latex")))
