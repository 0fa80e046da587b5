"""Each warning says whether the results can still be trusted."""

import pytest

from driftbench_assets.engine.graph import build_graph
from driftbench_assets.report.trust import OF_ANY_CALL
from tests.report.studies import chapters, findings, warehouse


def failing(gate, blocking=False, key="m~t0.7~control"):
    return {
        "gate": gate,
        "partition_key": key,
        "passed": False,
        "blocking": blocking,
        "detail": "Low.\x1b[2J",
    }


@pytest.mark.parametrize(
    ("gates", "verdict", "first"),
    [
        ([failing("chats_do_not_loop")], "These results can still be trusted.", "some chats repeat"),
        ([failing("history_kept", True)], "Some results are missing.", "a required check failed"),
        ([failing("chats_do_not_loop"), failing("history_kept")], "Do not rely", "the server may have"),
        ([failing("a_plugins_own")], "Do not rely", "a check gave a warning: Low.\ufffd[2J"),
    ],
)
def test_the_gravest_concern_sets_the_verdict_and_comes_first(gates, verdict, first):
    lines = findings(warehouse(gates=gates))
    assert lines[0].startswith(verdict) and lines[1].startswith(f"  For “m”, {first}")
    assert f"{gates[-1]['gate']} on m~t0.7~control" in lines[2]


def test_results_that_a_change_left_out_name_the_model_and_the_remedy():
    stale = {"asset": "erosion_turns", "partition_key": "b%7Cnew~t0.7~control", "state": "stale"}
    partitions = [stale | {"reason": "sessions changed"}]
    verdict, plain, technical, _ = findings(warehouse(partitions=partitions))
    assert verdict == "Some results are missing. Those shown can be trusted."
    assert "For “b|new”, results are left out because the study has changed" in plain
    assert "`driftbench run`" in plain and "run_model" in plain and "Why: sessions changed" in technical
    on_request = findings(warehouse(partitions=partitions, facts={"on_request": "b|new"}))
    assert "`driftbench run --model b|new`" in on_request[1]


def test_every_check_that_can_warn_has_a_meaning(lab):
    (lab.folder / "goals.txt").write_text("Rent a bike.\nReport a flat tire.\n")
    rules, probes = [{"name": "polite", "judge": "Is polite."}], [{"name": "late", "ask": "Late?"}]
    user = {"model": "a", "goals": "goals.txt"}
    lab.with_erosion(rules=rules, judge="a", probes=probes, user=user, labels="labels.csv").with_schema()
    del lab.study["erosion"]["script"]
    # The database is checked after the report is written.
    steps = [step for name, step in build_graph(lab.project()).items() if name != "warehouse"]
    warnings = {check.name for step in steps for check in step.checks if not check.blocking}
    meanings = {*OF_ANY_CALL, *(name for chapter in chapters(warehouse()) for name in chapter.warnings)}
    assert len(warnings) > 10 and warnings <= meanings
