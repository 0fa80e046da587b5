"""Real processes on one ledger: side by side, killed and interrupted."""

import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from driftbench_assets.llm.ledger.database import Ledger
from tests.llm.calling import PRICE, ask, calls, study_at
from tests.support.stand_in import Faults, StandIn

SCRIPT = """
import signal, sys
from driftbench_assets.errors import DriftBenchError
from tests.llm.calling import PRICE, ask, calls, study_at
signal.signal(signal.SIGINT, signal.default_int_handler)
url, path, budget = sys.argv[1:]
try:
    ask(study_at(url, "ollama", float(budget), usd_per_mtok=PRICE, concurrency=4), path, calls(100))
except DriftBenchError as error:
    sys.exit(error.exit_code)
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def started(server, budget=1.0):
            command = [sys.executable, "-c", SCRIPT, server.url, tmp_path / "ledger", str(budget)]
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
            return process

        yield started


def await_requests(server, count, process):
    while len(server.requests) < count:
        assert process.poll() is None
        time.sleep(0.002)


@pytest.mark.parametrize(("budget", "exit_code"), [(1.0, 0), (0.006, 3)])
def test_two_processes_pay_once_and_keep_the_cap(tmp_path, start, budget, exit_code):
    with StandIn(latency=0.05) as server:
        assert [each.wait(120) for each in (start(server, budget), start(server, budget))] == [exit_code] * 2
    with Ledger(str(tmp_path / "ledger")) as ledger:
        assert len({seen.seed for seen in server.requests}) == len(server.requests) == ledger.count()
    assert 0 < server.billed_usd <= budget


def test_kills_cost_only_the_calls_in_flight(tmp_path, start):
    rng, kills = random.Random(1), 3
    with StandIn(latency=0.05) as server, Ledger(str(tmp_path / "ledger")) as ledger:
        for _ in range(kills):
            process = start(server)
            await_requests(server, len(server.requests) + rng.randint(3, 15), process)
            process.kill()  # and not reaped: a zombie's claims must be taken over too
        ask(study_at(server.url, "ollama", usd_per_mtok=PRICE), tmp_path / "ledger", calls(100))
        assert ledger.count() == 100
        assert 100 < len(server.requests) <= 100 + 4 * kills
        assert ledger.spent_usd() < server.billed_usd <= ledger.spent_usd() + ledger.presumed_usd()


@pytest.mark.parametrize(("faults", "kept"), [(None, 4), (Faults(1, ("hang",)), 0)])
def test_ctrl_c_keeps_what_arrives_in_time_and_waits_no_longer(tmp_path, start, faults, kept):
    with StandIn(latency=0.7, faults=faults) as server:
        await_requests(server, 4, process := start(server))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    with Ledger(str(tmp_path / "ledger")) as ledger:
        assert (len(server.requests), ledger.count()) == (4, kept)
        assert (ledger.presumed_usd() > 0) == (kept == 0)
