import json
import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest

from tests.support.lab import Lab

KEPT = {
    "erosion_turns": "call_id, reply",
    "schema_samples": "call_id, output, valid",
    "llm_calls": "call_id",
    "deviations": "item, reason",
    "schema_verdicts": "model, variant, field, role",
}


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name
)
def test_a_stored_study_opens_whole_and_replays_without_a_call(archive, tmp_path, server):
    lab = Lab(tmp_path / "study", server)
    shutil.rmtree(lab.folder)
    with tarfile.open(archive) as stored:
        stored.extractall(lab.folder, filter="data")
    lab.study = tomllib.loads(lab.file.read_text())

    def tables():
        queries = [f"SELECT {columns} FROM {table} ORDER BY ALL" for table, columns in KEPT.items()]
        return [json.loads(lab.cli("sql", "--format", "json", query).out) for query in queries]

    before, status = tables(), lab.cli("status").out
    assert all(before) and "Locked on" in status
    assert "erosion_turns a~" not in status and "schema_samples a~" not in status, (
        "paid cells must stay fresh"
    )
    for asset in ("erosion_turns", "schema_samples"):
        shutil.rmtree(lab.warehouse / "partitions" / asset)
    lab.cli("run", "--offline")
    assert tables() == before
