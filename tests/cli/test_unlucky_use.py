"""Edits, damage and odd folders, on a small schema study."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from driftbench_assets.orchestration.instance import open_instance
from tests.support.lab import Lab
from tests.support.stand_in import StandIn

COUNT = "SELECT count(*) FROM schema_samples"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with StandIn() as server:
        lab = Lab(tmp_path_factory.mktemp("unlucky") / "study", server).with_schema(variants=["vacuous"])
        lab.study["ledger"] = "replies.sqlite"
        lab.study["models"]["b"] = lab.model(id="other")
        lab.study["schema"]["runs"].append({"model": "b", "temperature": 1.0, "samples": 3})
        lab.cli("run")
        yield lab


@pytest.fixture
def copy(finished, tmp_path):
    return finished.copied_to(tmp_path / "copy")


def edit_a_label(lab):
    prompts = lab.folder / "prompts.csv"
    prompts.write_text(prompts.read_text().replace(",low", ",high", 1))


def test_compare_refuses_stale_labels(copy):
    assert "accuracy" in copy.cli("compare", "a", "b", expect=5).out
    edit_a_label(copy)
    assert "schema_labels is stale" in copy.cli("compare", "a", "b", expect=2).err


def test_sql_warns_only_when_the_study_has_changed(copy):
    assert copy.cli("sql", COUNT).err == ""
    edit_a_label(copy)
    answer = copy.cli("sql", "--format", "json", COUNT)
    assert "has changed since the last run" in answer.err and "the labels" in answer.err
    assert json.loads(answer.out)
    copy.cli("run")
    assert copy.cli("sql", COUNT).err == ""
    copy.study["schema"]["baseline"] = "gone.json"
    assert "cannot be checked" in copy.cli("sql", COUNT).err


def test_sql_warns_of_rows_that_the_last_run_left_out(copy):
    copy.study["schema"]["runs"][1]["samples"] = 4
    copy.cli("run", "--model", "a")
    assert "lack the rows of" in copy.cli("sql", COUNT).err


def test_the_figures_of_a_removed_experiment_go(copy):
    (own := copy.warehouse / "figures" / "mine.png").write_bytes(b"")
    assert (copy.warehouse / "figures" / "js_by_arity.png").exists()
    del copy.study["schema"]
    copy.with_rules({"name": "e", "must_contain": ["e"]}, runs=[copy.erosion_run(arms=["control"])]).cli(
        "run"
    )
    assert not list(copy.warehouse.glob("figures/js_by_arity.*")) and own.exists()


def delete_ledger(path):
    path.unlink()


def empty_ledger(path):
    path.write_bytes(b"")


def lose_one_reply(path):
    with closing(sqlite3.connect(path)) as ledger, ledger:
        ledger.execute("DELETE FROM ledger_calls WHERE rowid = 1")


@pytest.mark.parametrize("damage", [delete_ledger, empty_ledger, lose_one_reply])
def test_a_ledger_that_lacks_the_warehouses_replies_is_refused(copy, damage):
    damage(copy.folder / "replies.sqlite")
    copy.study["schema"]["runs"][0]["samples"] = 4
    assert copy.calls_made_by("run", expect=3) == []
    assert "start afresh on purpose" in copy.last.err and str(copy.warehouse) in copy.last.err
    assert "start afresh on purpose" in copy.cli("plan", expect=3).err


def test_deleting_the_warehouse_too_starts_afresh(copy):
    (copy.folder / "replies.sqlite").unlink()
    shutil.rmtree(copy.warehouse)
    assert copy.calls_made_by("run", "--model", "a")


def test_a_renamed_study_warns_that_it_leaves_its_ledger_behind(copy):
    (copy.folder / "replies.sqlite").rename(copy.folder / "lab.ledger.sqlite")
    del copy.study["ledger"]
    assert "you renamed" not in copy.cli("plan").out
    copy.study["name"] = "other"
    assert "lab.ledger.sqlite. If you renamed this study" in copy.cli("plan").out


def test_a_new_name_does_not_shed_the_lock(lab):
    lab.with_schema(variants=["vacuous"]).study["ledger"] = "replies.sqlite"
    lab.cli("lock")
    lab.cli("run")
    lab.study |= {"name": "second", "seed": 2, "alpha": 0.2}
    lab.warehouse = lab.warehouse.with_name("second")
    assert "is gone" in lab.cli("status").out
    assert "replaces an earlier lock" in lab.cli("lock").out
    lab.cli("run")
    assert lab.column("SELECT DISTINCT role FROM schema_verdicts") == ["amended"]
    assert lab.column("SELECT item FROM deviations") == ["lock"]
    lab.study |= {"name": "lab", "seed": 1, "alpha": 0.05}
    assert "already locked" in lab.cli("lock").out


def test_a_lock_made_beside_another_ledger_cannot_replace_the_known_one(lab):
    lab.with_schema().study["ledger"] = "replies.sqlite"
    lab.cli("lock")
    lab.study |= {"name": "second", "seed": 2, "ledger": "scratch.sqlite"}
    lab.cli("lock")
    lab.study["ledger"] = "replies.sqlite"
    assert "knows another plan" in lab.cli("plan", expect=3).err


def test_an_unwritable_figures_folder_is_named(copy):
    shutil.rmtree(copy.warehouse / "figures")
    (copy.warehouse / "figures").write_text("in the way")
    with copy.spawn("run") as run:
        try:
            output = run.communicate(timeout=300)[0]
        finally:
            run.kill()
    assert run.returncode == 1 and "figures: File exists" in output and "Traceback" not in output


def test_damaged_files_are_rebuilt_without_a_call(copy):
    before = copy.rows("FROM schema_results ORDER BY ALL")
    cut = [next(copy.warehouse.glob("partitions/schema_samples/*/schema_samples-*.parquet"))]
    cut += [copy.warehouse / "report.html", (copy.warehouse / "driftbench.duckdb").resolve()]
    for path in cut:
        path.chmod(0o644)
        path.write_bytes(path.read_bytes()[:100])
    receipt = next(copy.warehouse.glob("partitions/schema_results/*/receipt.json"))
    receipt.write_bytes(bytes(301))
    (copy.warehouse / "dagster/history/runs.db").write_bytes(b"not a database" * 100)
    assert "gone or damaged" in str(copy.states()) and "rebuilds it" in copy.cli("sql", COUNT, expect=2).err
    assert copy.calls_made_by("run") == [] and "history was damaged" in copy.last.err
    assert copy.rows("FROM schema_results ORDER BY ALL") == before
    assert all(state.fresh for state in copy.states().values())


def test_a_damaged_database_alone_is_rebuilt(copy):
    snapshot = (copy.warehouse / "driftbench.duckdb").resolve()
    snapshot.chmod(0o644)
    snapshot.write_bytes(snapshot.read_bytes()[:20_000])
    copy.cli("run")
    assert copy.column(COUNT) != [0]


def test_a_folder_may_have_any_name(tmp_path, server, monkeypatch):
    name = "why? [v2] 50%20off #1 *"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    lab = Lab(tmp_path / name, server).with_schema(variants=["vacuous"])
    lab.cli("run")
    assert json.loads(lab.cli("sql", "--format", "json", "FROM schema_verdicts").out)
    with open_instance(lab.project()) as instance:
        assert instance.get_runs_count() and not instance.telemetry_enabled
    assert (lab.warehouse / "dagster/history/runs.db").exists()
    assert {path.name for path in tmp_path.iterdir()} == {name, "cache"}


def test_sql_asks_to_close_a_writer_and_not_to_delete(copy):
    snapshot = (copy.warehouse / "driftbench.duckdb").resolve()
    snapshot.chmod(0o644)
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, snapshot], **pipes) as writer:
        writer.stdout.readline()
        error = copy.cli("sql", COUNT, expect=2).err
        writer.stdin.write(b"\n")
    assert "open for writing in another program" in error and "elete" not in error
