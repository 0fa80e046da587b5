"""`driftbench run` against its latency floor, from the server's first request to its last reply.

With --inspect, Inspect AI puts the same load on the same server.
"""

import argparse
import math
import shutil
import tempfile
from pathlib import Path

from driftbench_assets import bundled
from tests.benchmarks.timing import ENVIRONMENT, driftbench, timed
from tests.support.lab import Lab
from tests.support.stand_in import StandIn

CONCURRENCY = 64


def chats(lab):
    (lab.folder / "script.txt").write_text("".join(f"What about case {number}?\n" for number in range(20)))
    lab.with_erosion(turns=20, max_tokens=100, runs=[lab.erosion_run(sessions=12)])


def rules(lab):
    chats(lab)
    design = {key: lab.study["erosion"][key] for key in ("turns", "max_tokens", "runs")}
    lab.with_rules({"name": "no_refunds", "must_not_contain": ["refund"]}, **design)


def samples(lab):
    rows = "".join(f"{number},{'A message from a customer. ' * 20}{number}\n" for number in range(50))
    (lab.folder / "prompts.csv").write_text(f"id,text\n{rows}")
    lab.with_schema(variants=["names_only", "vacuous", "reordered"]).study["schema"]["runs"][0]["samples"] = (
        20
    )


LOADS = {
    "chats": ("24 chats of 20 turns", chats, 1.0, 20 * 1.0),
    "rules": ("24 chats of 20 turns, rules alone", rules, 1.0, 20 * 1.0),
    "samples": ("4,000 structured calls", samples, 0.25, math.ceil(4000 / CONCURRENCY) * 0.25),
}


def report(label, server, floor, whole):
    seconds = max(seen.answered_at for seen in server.requests) - server.requests[0].received_at
    calls = len(server.requests)
    print(
        f"{label}: {calls} calls in {seconds:.1f} s, {seconds / floor:.2f}x the floor; "
        f"whole command {whole.seconds:.1f} s",
        flush=True,
    )
    server.requests.clear()


def run_inspect(program, lab, load):
    shutil.copy(bundled.ROOT / "tests" / "benchmarks" / "inspect_tasks.py", lab.folder)
    task = "samples" if load == "samples" else "chats"
    command = [program, "eval", f"inspect_tasks.py@{task}", "-T", f"folder={lab.folder}", "--display", "none"]
    command += ["--model", "openai-api/local/stand-in", "--max-connections", str(CONCURRENCY)]
    address = {"LOCAL_BASE_URL": f"{lab.server.url}/v1", "LOCAL_API_KEY": "none"}
    return timed(command, cwd=lab.folder, env=ENVIRONMENT | address)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", default=list(LOADS), choices=list(LOADS))
    parser.add_argument("--providers", nargs="+", default=["openai"])
    parser.add_argument("--inspect", help="the path of Inspect's `inspect` program")
    options = parser.parse_args()
    for load in options.loads:
        label, design, latency, floor = LOADS[load]
        with StandIn(latency=latency) as server, tempfile.TemporaryDirectory() as folder:
            for provider in options.providers:
                lab = Lab(Path(folder) / provider, server)
                lab.study["models"]["a"] = lab.model(provider, concurrency=CONCURRENCY)
                design(lab)
                report(f"{label}, {provider}", server, floor, driftbench(lab, "run"))
            if options.inspect:
                report(f"{label}, Inspect", server, floor, run_inspect(options.inspect, lab, load))


if __name__ == "__main__":
    main()
