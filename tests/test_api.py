"""The Python interface, as a notebook and a test suite use it."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

import driftbench_assets
from driftbench_assets import InputError, OutdatedWarning, RefusedError, load_study
from tests.support.stand_in import Answer


@pytest.fixture
def two_models(lab):
    lab.with_schema(variants=["vacuous"]).study["models"]["b"] = lab.model(id="other")
    lab.study["schema"]["runs"].append({"model": "b", "temperature": 1.0, "samples": 3})
    return lab.save()


def test_importing_loads_neither_dagster_nor_torch(lab):
    code = (
        "import sys; from driftbench_assets import *; load_study(sys.argv[1]);"
        "assert not {'dagster', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, lab.with_erosion().with_schema().save().file], check=True)
    assert all(hasattr(driftbench_assets, name) for name in driftbench_assets.__all__)


def test_a_study_from_plan_to_comparison_inside_a_running_event_loop(two_models, tmp_path):
    study = load_study(two_models.folder, warehouse=tmp_path / "elsewhere")

    async def notebook():
        return study.plan(), study.run()

    plan, findings = asyncio.run(notebook())
    assert plan.calls == findings.new_calls == len(two_models.server.requests) == 72
    assert "calls needed" in str(plan) and findings.lines[0].startswith("NOT SETTLED. No schema wording")
    assert findings.details[0].startswith("Schema wording in a")
    assert findings.report == tmp_path / "elsewhere" / "report.html" and findings.report.exists()
    assert study.status().up_to_date and study.plan().calls == 0
    assert study.sql("SELECT model, count(*) AS n FROM schema_samples GROUP BY 1 ORDER BY 1").rows() == [
        ("a", 36),
        ("b", 36),
    ]
    assert study.compare("a", "b").verdict == "inconclusive"
    with pytest.raises(AssertionError, match="neither show nor rule out"):
        study.compare("a", "b").assert_ok()
    two_models.study["compare"] = {"accuracy": 1.0, "validity": 1.0}
    two_models.save()
    study.compare("a", "b").assert_ok()
    two_models.study["alpha"] = 0.1
    two_models.save()
    with pytest.warns(OutdatedWarning, match="alpha, compare.accuracy changed"):
        study.sql("FROM gates")


def test_expected_failures_raise_exported_exceptions(two_models):
    with pytest.raises(InputError, match="no study file"):
        load_study(two_models.folder / "missing.toml")
    study, server = load_study(two_models.file), two_models.server
    assert "Locked in" in study.lock()
    server.reply = lambda seen: (
        Answer("No.", http_status=401) if seen.model == "other" else server.varied_reply(seen)
    )
    with pytest.raises(InputError, match="API key") as failure:
        study.run()
    assert any("Schema wording in a" in line for line in failure.value.findings.details)
    two_models.study["seed"] = 2
    two_models.save()
    with pytest.raises(RefusedError, match="differs from its lock"):
        study.run()


def test_a_study_leaves_the_process_as_it_found_it(two_models):
    (two_models.folder / ".env").write_text("OWN_KEY=first-key")
    two_models.study["models"]["a"]["api_key_env"] = "OWN_KEY"
    on_terminate = signal.getsignal(signal.SIGTERM)
    load_study(two_models.save().file).run(model="a")
    assert two_models.server.requests[0].headers["authorization"] == "Bearer first-key"
    assert "OWN_KEY" not in os.environ and signal.getsignal(signal.SIGTERM) == on_terminate
