"""An output folder: one run at a time writes in it, and an earlier run's files are set aside first."""

from base64 import b64encode
from pathlib import Path

from circuiteval.files.own_files import LEDGER, adopt

PAGES = {"report.html": ("summary.csv", "compare.csv"), "compare.html": ("compare.csv",)}  # with a sweep's tables
SIGNATURE = b'<p class="brand">circuiteval</p>'


def adopt_earlier_release(folder: Path) -> None:
    """The first release kept no list of its files. Its page is signed, and holds a copy of each figure."""
    if (folder / LEDGER).exists():
        return
    for name, tables in PAGES.items():
        if (folder / name).is_file() and SIGNATURE in (page := (folder / name).read_bytes()):
            figures = [file for file in folder.glob("figures/*.svg") if b64encode(file.read_bytes()) in page]
            beside = () if (folder / "result.json").exists() else tables
            adopt(folder, [name, *beside, *(f"figures/{file.name}" for file in figures)])
