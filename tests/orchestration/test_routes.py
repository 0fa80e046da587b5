"""No route to a paid asset gets past a gate or the lock, and each route sees the others' work."""

import json
import shutil

import dagster as dg
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill

from driftbench_assets.orchestration.definitions import build_definitions
from driftbench_assets.orchestration.instance import driving, open_instance
from driftbench_assets.orchestration.ui import cancel_leftovers
from tests.orchestration.as_the_ui import follow, graph_of, instance_of, launch, materialize, unsynced
from tests.support.lab import SCHEMA
from tests.support.stand_in import Answer

CHATS, SAMPLES = "a~t0.7~control", "a~t1.0~sampled~baseline"
CORPUS = ["corpus_documents", "corpus_gate"]
SCHEMAS = ["preregistration", "schema_prompts", "schema_variants"]


def break_schema_gate(lab):
    short = SCHEMA | {"properties": {"mood": SCHEMA["properties"]["mood"]}, "required": ["mood"]}
    (lab.folder / "short.json").write_text(json.dumps(short))
    lab.study["schema"]["custom"] = {"short": "short.json"}


def break_corpus_gate(lab):
    lab.study["erosion"]["gates"] = {"centroid_distance": 0.99}


def assert_no_route_calls(lab, gates, job, paid, key, reason):
    assert lab.calls_made_by("run", expect=3) == [] and reason in lab.last.err
    assert reason in launch(lab, job, key)[0]  # A backfill is one such run for each partition.
    assert reason in materialize(lab, [paid], key)[0]
    assert reason in materialize(lab, [*gates, paid], key)[0]
    assert reason in launch(lab, "run_model", "a")[0]
    assert lab.server.requests == []


def test_a_failed_corpus_gate_stops_every_route(lab):
    break_corpus_gate(lab.with_erosion())
    assert_no_route_calls(lab, CORPUS, "chats", "erosion_turns", CHATS, "centroid_distance failed")


def test_a_failed_schema_gate_stops_every_route(lab):
    break_schema_gate(lab.with_schema())
    assert_no_route_calls(lab, SCHEMAS, "samples", "schema_samples", SAMPLES, "schemas_isomorphic failed")


def test_a_broken_lock_stops_every_route(lab):
    lab.with_schema().cli("lock")
    assert materialize(lab, SCHEMAS) == []
    lab.study["alpha"] = 0.1
    assert_no_route_calls(lab, SCHEMAS, "samples", "schema_samples", SAMPLES, "alpha")


def test_a_missing_or_stale_corpus_gate_is_not_a_passed_one(lab):
    lab.with_erosion()
    assert "corpus_gate is missing" in materialize(lab, ["erosion_turns"], CHATS)[0]
    assert materialize(lab, CORPUS) == []
    shutil.rmtree(lab.folder / "generic")
    shutil.copytree(lab.folder / "house", lab.folder / "generic")
    for document in (lab.folder / "generic").iterdir():
        document.write_text(document.read_text() + " Thanks.")
    assert "corpus_gate is stale" in materialize(lab, ["erosion_turns"], CHATS)[0]
    assert "centroid_distance failed" in materialize(lab, [*CORPUS, "erosion_turns"], CHATS)[0]
    assert lab.calls_made_by("run", expect=3) == lab.server.requests == []


def test_each_route_sees_the_work_of_the_other(lab):
    with instance_of(lab.with_schema(variants=["vacuous"])) as instance:
        assert materialize(lab, [*SCHEMAS, "schema_samples"], SAMPLES, instance) == []
        through_dagster = len(lab.server.requests)
        assert len(lab.calls_made_by("run")) == through_dagster > 0
        samples = dg.AssetKey("schema_samples")
        made = [record.partition_key for record in instance.fetch_materializations(samples, 10).records]
        assert sorted(made) == [SAMPLES, "a~t1.0~sampled~vacuous"]
        (published,) = instance.fetch_materializations(dg.AssetKey("warehouse"), 10).records
        assert published.run_id == instance.get_runs(limit=1)[0].run_id

        check = dg.AssetCheckKey(samples, "structural_validity")
        history = instance.event_log_storage.get_asset_check_execution_history(check, 10)
        assert {(r.partition, r.status.value) for r in history} == {(key, "SUCCEEDED") for key in made}

        assert unsynced(graph_of(lab), instance) == set()


def test_the_sensor_does_all_that_is_free_and_publishes_a_failed_gate(lab):
    project = lab.with_schema(variants=["vacuous"]).project()
    with instance_of(lab) as instance:
        assert follow(lab, instance) == []
        materialize(lab, SCHEMAS, instance=instance)
        with driving(project):
            assert follow(lab, instance) == []
        for key in (SAMPLES, "a~t1.0~sampled~vacuous"):
            materialize(lab, ["schema_samples"], key, instance)
        assert follow(lab, instance).count("warehouse") == 1
        assert lab.column("SELECT DISTINCT state FROM partitions") == ["fresh"]

        break_schema_gate(lab)
        assert follow(lab, instance).count("schema_variants") == 1
        assert lab.column("SELECT gate FROM gates WHERE blocking AND NOT passed") == ["schemas_isomorphic"]


def test_probes_wait_for_their_chats_and_the_floor_for_none(lab):
    probes = [{"name": "late", "ask": "Late?", "must_contain": ["e"]}]
    lab.with_rules(turns=1, probes=probes, runs=[lab.erosion_run(arms=["control"])])
    materialize(lab, ["preregistration"])
    assert "erosion_turns" in materialize(lab, ["erosion_probes"], CHATS)[0] and lab.server.requests == []
    assert materialize(lab, ["erosion_probes", "erosion_probe_scores"], "a~t0.7~floor") == []
    assert len(lab.server.requests) == 2


def test_a_new_ui_cancels_the_backfill_that_the_last_one_left(lab):
    left = PartitionBackfill("left", BulkActionStatus.REQUESTED, False, {}, backfill_timestamp=1.0)
    with instance_of(lab.with_schema()) as instance:
        instance.add_backfill(left)
        assert cancel_leftovers(instance) == 1
        assert instance.get_backfill("left").status == BulkActionStatus.CANCELED


def test_a_step_of_a_killed_run_does_not_start(lab):
    project = lab.with_schema().project()
    with driving(project) as (_, tags), open_instance(project) as instance:
        assert materialize(lab, SCHEMAS, instance=instance, tags=tags) == []
    with open_instance(project) as instance:
        assert "has ended" in materialize(lab, ["schema_samples"], SAMPLES, instance, tags)[0]
    assert lab.server.requests == []


def test_the_calls_of_run_show_their_progress_and_their_failure(lab):
    lab.with_schema(variants=["vacuous"]).study["models"]["b"] = lab.model(id="broken")
    lab.study["schema"]["runs"].append({"model": "b", "temperature": 1.0, "samples": 3})
    varied = lab.server.varied_reply
    lab.server.reply = lambda seen: (
        Answer("Bad key.", http_status=401) if seen.model == "broken" else varied(seen)
    )
    lab.cli("run", expect=2)
    project, samples = lab.project(), dg.AssetKey("schema_samples")
    with open_instance(project) as instance:
        (run,) = instance.get_runs(dg.RunsFilter(job_name="driftbench_call_models"))
        log = "\n".join(entry.user_message for entry in instance.all_logs(run.run_id))
        assert run.status == dg.DagsterRunStatus.FAILURE
        assert "Replies: a 0 of 36; b 0 of 36" in log and "Replies: a 36 of 36; b 0 of 36" in log
        assert "schema_samples b~t1.0~sampled~baseline: Model 'b'" in log and "Bad key." in log
        partitions = build_definitions(project).resolve_asset_graph().get(samples).partitions_def
        statuses = instance.get_status_by_partition(samples, partitions.get_partition_keys(), partitions)
    assert {(key[0], status.value) for key, status in statuses.items()} == {
        ("a", "MATERIALIZED"),
        ("b", "FAILED"),
    }
