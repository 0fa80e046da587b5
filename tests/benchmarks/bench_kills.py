"""Kills `driftbench run` at random moments, then checks that nothing was lost or paid for twice."""

import argparse
import json
import random
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.benchmarks.timing import driftbench
from tests.support.lab import Lab
from tests.support.stand_in import StandIn

CONCURRENCY = 4


def recorded_seeds(lab):
    """Every call has its own seed, so a seed names the call on both sides."""
    with closing(sqlite3.connect(lab.project().ledger)) as ledger:
        return {
            json.loads(request)["seed"] for (request,) in ledger.execute("SELECT request FROM ledger_calls")
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options, rng = parser.parse_args(), random.Random(1)
    with StandIn(latency=0.1) as server, tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder) / "study", server).with_schema()
        lab.study["models"]["a"]["concurrency"] = CONCURRENCY
        run = lab.study["schema"]["runs"][0]
        driftbench(lab, "run")
        run["samples"] += 4
        whole, kills, in_calls = driftbench(lab, "run").seconds, 0, 0
        while kills < options.kills:
            run["samples"] += 4  # Always more work, so that a kill can land in any stage.
            recorded, before = recorded_seeds(lab), len(server.requests)
            process = lab.spawn("run", stdout=subprocess.DEVNULL)
            time.sleep(rng.uniform(0.2, 1) * whole)
            kills += process.poll() is None
            in_calls += server.in_flight > 0
            process.kill()
            process.wait()
            assert not recorded & {seen.seed for seen in server.requests[before:]}, (
                "a recorded reply was asked for"
            )
            assert lab.column("SELECT count(*) FROM schema_samples")[0] > 0
        driftbench(lab, "run")
        expected = 3 * 6 * run["samples"]
        assert lab.rows("SELECT count(*), count(DISTINCT call_id) FROM schema_samples") == [
            (expected, expected)
        ]
        assert lab.column("SELECT count(*) FROM llm_calls") == [expected]
        repeated = len(server.requests) - expected
        assert repeated <= CONCURRENCY * kills
        print(
            f"{kills} kills, {in_calls} of them during calls: {expected} rows, each once; "
            f"{repeated} calls in flight repeated"
        )


if __name__ == "__main__":
    main()
