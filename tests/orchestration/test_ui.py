"""`driftbench ui`, used as a person would use it."""

import json
import os
import signal
import socket
from pathlib import Path

import dagster as dg

from driftbench_assets.orchestration.instance import open_instance
from tests.orchestration.browser import need_chromium, open_page, serving_ui, wait_until
from tests.support.lab import SCHEMA

JOBS = "/locations/driftbench_assets.orchestration.location/jobs"


def write_variant(lab, **mood):
    properties = SCHEMA["properties"] | {"mood": SCHEMA["properties"]["mood"] | mood}
    (lab.folder / "reworded.json").write_text(json.dumps(SCHEMA | {"properties": properties}))


def backfill_samples(page, partitions):
    page.goto(f"{JOBS}/samples")
    page.get_by_role("button", name="Materialize all").click()
    confirm, choice = (page.get_by_role("button", name=name, exact=True) for name in ("Confirm", partitions))
    confirm.or_(choice).wait_for()
    if confirm.is_visible():  # Dagster warns when the gate has never been materialized.
        confirm.click()
    choice.click()
    page.get_by_text("2 partitions").first.wait_for()
    page.get_by_role("button", name="Launch backfill").click()
    page.get_by_role("dialog").wait_for(state="hidden")


def published(lab, query):
    return lab.column(query) if (lab.warehouse / "driftbench.duckdb").exists() else []


def processes_of(lab):
    """Those that run in the study's folder, whatever their parent is by now."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [path.parent.name] if path.readlink() == lab.folder else []
        except OSError:
            continue
    return found


def test_a_gate_stops_a_backfill_and_a_new_model_is_backfilled(lab):
    need_chromium()
    lab.with_schema(variants=[], custom={"reworded": "reworded.json"})
    write_variant(lab, enum=["angry", "calm", "bored"])
    with serving_ui(lab) as (ui, url), open_instance(lab.project()) as instance:

        def runs(job, status):
            return instance.get_runs(dg.RunsFilter(job_name=job, statuses=[dg.DagsterRunStatus[status]]))

        with open_page(url) as page:
            page.goto(f"{JOBS}/gates")
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_text("Launched run").wait_for()
            backfill_samples(page, "All")
            page.goto("about:blank")  # Dagster's pages poll, which would slow the runs down.
            wait_until(lambda: len(runs("samples", "FAILURE")) == 2, "the backfill fails")
            page.goto(f"/runs/{runs('samples', 'FAILURE')[0].run_id}?logs=type:STEP_FAILURE")
            page.get_by_text("The gate schemas_isomorphic failed").first.wait_for()
            assert lab.server.requests == []
            page.goto("about:blank")
            failed = "SELECT gate FROM gates WHERE blocking AND NOT passed"
            wait_until(lambda: published(lab, failed) == ["schemas_isomorphic"], "the verdict is published")

            write_variant(lab, description="How the writer seems to feel about it, all in all.")
            lab.study["models"]["b"] = lab.model(id="newcomer")
            lab.study["schema"]["runs"].append({"model": "b", "temperature": 1.0, "samples": 3})
            lab.save()
            page.goto("/deployment/locations")
            page.get_by_text("Reload", exact=True).click()
            page.get_by_text("reloaded").first.wait_for()
            page.goto("about:blank")
            gate = dg.AssetKey("schema_variants")
            wait_until(lambda: instance.get_latest_materialization_event(gate), "the gate passes by itself")
            assert lab.server.requests == []
            backfill_samples(page, "Missing")

        models = "SELECT DISTINCT model FROM schema_results"
        wait_until(lambda: published(lab, models) == ["b"], "the new model's results are published")
        assert {seen.model for seen in lab.server.requests} == {"newcomer"}
        assert lab.column("SELECT count(*) FROM schema_samples") == [len(lab.server.requests)]

        os.killpg(ui.pid, signal.SIGINT)  # Ctrl-C
        assert ui.wait(120) == 0
        wait_until(lambda: not processes_of(lab), "every child has ended")
    log = (lab.folder / "ui.log").read_text()
    assert url in log and "Warning" not in log, log


def test_a_taken_port_is_an_error(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = lab.with_schema().cli("ui", "--port", taken.getsockname()[1], expect=2)
    assert "Choose another with --port" in finished.err
