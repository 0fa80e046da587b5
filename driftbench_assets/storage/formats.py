"""The warehouse's format version, held by every partition and by the database."""

from pathlib import Path

from driftbench_assets.errors import InputError

WAREHOUSE_FORMAT = 1


def refuse_newer(path: Path, found: int) -> None:
    if found > WAREHOUSE_FORMAT:
        raise InputError(
            f"{path} has format {found}, from a newer DriftBench; this one reads up to {WAREHOUSE_FORMAT}. "
            "Upgrade DriftBench, or choose another --warehouse."
        )
