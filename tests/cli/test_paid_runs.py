"""Whole commands against a server that bills."""

import json
import re
import resource
import signal
import time
from collections import Counter

import pytest

from driftbench_assets.llm.ledger.database import Ledger
from tests.support.lab import Lab
from tests.support.stand_in import Faults, StandIn

CALLS = 3 * 6 * 3  # variants × prompts × samples
KEY = "sk-test-0123456789abcdefghijklmnop"


def priced(lab, budget=5.0, **model):
    lab.with_schema(max_tokens=40).study["budget_usd"] = budget
    lab.study["models"]["a"] |= {"usd_per_mtok": {"input": 1, "output": 5}, **model}
    return lab


def ledger_of(lab):
    return Ledger(lab.project().ledger)


def wait_for_requests(lab, process, count):
    while len(lab.server.requests) < count:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


def test_the_plan_contains_the_bill_and_no_key_is_stored(lab, monkeypatch):
    lab.server.usd_per_mtok = (1000.0, 5000.0)
    priced(lab, 500, api_key_env="LAB_KEY", usd_per_mtok={"input": 1000, "output": 5000})
    plan = lab.cli("plan").out
    assert "LAB_KEY" in plan and re.search(rf"\ba +{CALLS} ", plan) and lab.server.requests == []
    monkeypatch.setenv("LAB_KEY", KEY)
    finished = lab.cli("run")
    low, high = map(float, re.search(r"\$([\d.]+) to \$([\d.]+)", plan).groups())
    assert 0 < low <= lab.server.billed_usd <= high
    assert lab.column("SELECT sum(cost_usd) FROM spend") == pytest.approx([lab.server.billed_usd])
    assert KEY in lab.server.requests[0].headers["authorization"] and KEY not in finished.out + finished.err
    assert not [
        path for path in lab.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]
    assert re.search(r"\ba +0 ", lab.cli("plan").out)


def test_two_processes_share_the_cap_and_pay_for_no_call_twice(lab):
    priced(lab, budget=0.004, concurrency=2).server.latency = 0.1
    processes = [lab.spawn("run"), lab.spawn("run")]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [3, 3], outputs
    assert 0 < lab.server.billed_usd <= 0.004 and "budget" in outputs[0]
    assert lab.column("SELECT count(*) FROM llm_calls") == [lab.server.billed_calls]
    lab.study["budget_usd"] = 5
    lab.cli("run")
    assert lab.server.billed_calls == CALLS


def test_a_run_goes_on_after_ctrl_c_and_after_a_kill(lab):
    priced(lab, concurrency=2).server.latency = 0.1
    # As in a script's background, where the signal starts out ignored.
    process = lab.spawn("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    wait_for_requests(lab, process, 10)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert "run the same command again" in output and "Traceback" not in output
    with ledger_of(lab) as ledger:
        assert ledger.count() == lab.server.billed_calls < CALLS
    process = lab.spawn("run")
    wait_for_requests(lab, process, 25)
    process.kill()
    process.communicate()
    lab.cli("run")
    assert lab.column("SELECT count(DISTINCT call_id) FROM schema_samples") == [CALLS]
    repeats = Counter(json.dumps(seen.body) for seen in lab.server.requests)
    assert len(repeats) == CALLS and repeats.total() - CALLS <= 2 * 2, "only calls in flight may be repeated"


def test_a_full_disk_is_named_and_damages_nothing(lab):
    priced(lab).cli("run")
    lab.study["schema"]["runs"][0]["samples"] = 4

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    process = lab.spawn("run", preexec_fn=limit_file_size)
    output = process.communicate()[0]
    assert process.returncode == 1 and "space" in output and "Traceback" not in output, output
    assert lab.column("SELECT count(*) FROM schema_samples") == [CALLS]
    lab.cli("run")
    assert lab.column("SELECT count(*) FROM schema_samples") == [CALLS // 3 * 4]


def test_a_run_with_failing_requests_equals_a_clean_one(lab, tmp_path):
    query = "SELECT call_id, status, output FROM schema_samples ORDER BY ALL"
    priced(lab).cli("run")
    with StandIn(faults=Faults(0.3)) as flaky:
        other = priced(Lab(tmp_path / "flaky", flaky), timeout_seconds=1)
        other.cli("run")
    assert len({seen.fault for seen in flaky.requests}) >= 6
    assert other.rows(query) == lab.rows(query)
