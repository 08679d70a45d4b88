"""Where the packaged files lie, in a checkout and in an installed wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ and sweeps/ inside the package; a checkout holds them beside it.
ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
CONF = ROOT / "conf"
SWEEPS = ROOT / "sweeps"
DATA = PACKAGE / "data"
