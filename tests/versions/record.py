"""Keeps each analysis's output beside its version. To update: `python -m tests.versions.record`."""

import hashlib
import json
import math
import sys
from itertools import zip_longest
from pathlib import Path

from tests.versions.outputs import STEPS, outputs

FOLDER = Path(__file__).with_name("records")
COMMAND = "python -m tests.versions.record"
_ROUNDING = 1e-6
# An optimizer stops at a slightly different place on another machine.
_FITTED, _FITTED_ROUNDING = ("lmm_", "multiverse_"), 2e-3


def rows_of(cases):
    """Each row as its name, a digest of all but its decimal numbers, and those numbers."""
    rows = []
    for tables in cases:
        for table, frame in sorted(tables.items()):
            for row in frame.iter_rows(named=True):
                numbers = {k: v for k, v in row.items() if isinstance(v, float) and math.isfinite(v)}
                rest = repr([table, row | dict.fromkeys(numbers, 0.0)])
                name = row.get("analysis") or row.get("metric") or table
                digest = hashlib.sha256(rest.encode()).hexdigest()[:8]
                rows.append([name, digest, *(float(f"{number:.8g}") for number in numbers.values())])
    return rows


def _alike(old, new):
    if old is None or new is None or old[:2] != new[:2]:
        return False
    relative, absolute = (_FITTED_ROUNDING, 1e-6) if old[0].startswith(_FITTED) else (_ROUNDING, 1e-8)
    return all(
        math.isclose(a, b, rel_tol=relative, abs_tol=absolute) for a, b in zip(old[2:], new[2:], strict=True)
    )


def _read(path):
    header, *rows = map(json.loads, path.read_text().splitlines())
    return header["version"], rows


def unversioned_change(path, version, rows):
    """What to tell someone whose output differs from the record while the version is no higher."""
    if not path.exists():
        return None
    recorded, expected = _read(path)
    changed = next((pair for pair in zip_longest(expected, rows) if not _alike(*pair)), None)
    if version > recorded or (version == recorded and changed is None):
        return None
    found = f"has the row {changed[1]} in place of {changed[0]}" if changed else "has a lower version"
    return (
        f"{path.stem} {found}, so results stored under version {recorded} could pass for fresh. "
        f"If the change is meant, raise its `version` to {recorded + 1} and run `{COMMAND}`."
    )


def problem(path, version, rows):
    if not path.exists() or _read(path)[0] < version:
        return f"{path.stem} has no record of version {version}. Run `{COMMAND}`."
    return unversioned_change(path, version, rows)


def update(path, version, rows):
    """Returns the reason, if it refuses. A record that still holds is left as it is."""
    if refusal := unversioned_change(path, version, rows):
        return refusal
    if problem(path, version, rows):
        lines = (json.dumps(line, separators=(",", ":")) for line in ({"version": version}, *rows))
        path.write_text("\n".join(lines) + "\n")
    return None


if __name__ == "__main__":
    refusals = [
        update(FOLDER / f"{asset}.jsonl", step.version, rows_of(outputs(asset)))
        for asset, step in STEPS.items()
    ]
    sys.exit("\n".join(filter(None, refusals)) or None)
