"""Where the read-only files lie: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
DATA = ROOT / "data"
SQL = ROOT / "sql"
STUDIES = ("demo", "demo-smol", "erosion", "schema")
