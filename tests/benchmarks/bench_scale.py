"""Copies of both reference studies against the stand-in, at their own size and at a multiple of it.

The stand-in plants a level effect and no decay: every treatment reply has one more house sentence.
"""

import argparse
import shutil
import tempfile
import time
import tomllib
from pathlib import Path

import duckdb

from driftbench_assets import bundled
from driftbench_assets.hashing import derive_seed
from driftbench_assets.storage.publishing import sql_files
from driftbench_assets.study.starter import write_study
from tests.benchmarks.timing import driftbench, timed
from tests.support.lab import MINILM, Lab, sentences
from tests.support.stand_in import StandIn

TEXTS = bundled.DATA / "erosion"
EMBEDDERS = {
    "minilm": MINILM,
    "e5": "intfloat/e5-small-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}


def reference_copy(name, folder, server):
    """Every model points at the stand-in, and every input is a local file."""
    lab = Lab(folder, server)
    shutil.rmtree(folder)
    write_study(folder, name)
    lab.study = tomllib.loads(lab.file.read_text()) | {"name": "lab", "budget_usd": 100_000}
    for model in lab.study["models"].values():
        model |= {"base_url": lab.model(model["provider"])["base_url"], "concurrency": 64}
    return lab


def erosion(folder, server, scale, embedders):
    lab = reference_copy("erosion", folder, server)
    lab.study["erosion"]["generic"] = str(TEXTS / "generic")
    lab.study["embedders"] = {name: {"id": EMBEDDERS[name]} for name in embedders}
    for run in lab.study["erosion"]["runs"]:
        run["sessions"] *= scale
    # Turn 1 is the same text in every arm, so the stand-in tells them apart by the seed, which only
    # the OpenAI protocol carries.
    for model in lab.study["models"].values():
        model |= {"provider": "openai", "base_url": f"{server.url}/v1"}
    treatment = {
        derive_seed(lab.study["seed"], model, "treatment", f"session {session} turn {turn}")
        for model in lab.study["models"]
        for session in range(1, 12 * scale + 1)
        for turn in range(1, 21)
    }
    house, generic = sentences(TEXTS / "institutional"), sentences(TEXTS / "generic")

    def reply(seen):
        middle = house[2:3] if seen.seed in treatment else generic[2:3]
        return " ".join([*house[:2], *middle, *generic[:2], server.varied_reply(seen)])

    server.reply = reply
    return lab


def schema(folder, server, scale):
    lab = reference_copy("schema", folder, server)
    section = lab.study["schema"]
    del section["telco"], lab.study["models"]["granite"]
    section["runs"] = [run for run in section["runs"] if run["model"] != "granite"]
    section["prompts"] = "prompts.csv"
    rows = "".join(
        f"{number},{'A household with a monthly plan. ' * 10}{number}\n" for number in range(50 * scale)
    )
    (folder / "prompts.csv").write_text(f"id,text\n{rows}")
    server.reply = server.varied_reply
    return lab


def time_publishing(lab):
    """Adds one cell, and reads the time of the `warehouse` step from Dagster's own history."""
    import dagster as dg

    if "erosion" in lab.study:
        lab.study["erosion"]["runs"].append(
            {"model": "haiku", "temperature": 0.5, "arms": ["control"], "sessions": 2}
        )
    else:
        lab.study["schema"]["runs"].append({"model": "gpt", "temperature": 0.5, "samples": 1})
    driftbench(lab, "run")
    with dg.DagsterInstance.from_config(str(lab.warehouse / "dagster")) as instance:
        (step,) = instance.get_run_step_stats(instance.get_runs(limit=1)[0].run_id, ["warehouse"])
    return step.end_time - step.start_time


def slowest_example(lab):
    def seconds(query):
        start = time.perf_counter()
        with duckdb.connect(lab.warehouse / "driftbench.duckdb", read_only=True) as connection:
            connection.execute(query.sql).fetchall()
        return time.perf_counter() - start

    return max(map(seconds, sql_files("examples")))


def overheads(folder, server):
    lab = Lab(folder, server).with_schema(
        variants=["names_only", "vacuous", "reordered"], custom={"same": "schema.json"}
    )
    lab.study["schema"]["runs"] = [{"model": "a", "temperature": n / 10, "samples": 1} for n in range(1, 11)]
    server.reply = server.varied_reply
    print(f"50 trivial cells, with their statistics and report: {driftbench(lab, 'run').seconds:.1f} s")
    print(f"the same again: {driftbench(lab, 'run').seconds:.1f} s")
    print(f"sql: {driftbench(lab, 'sql', 'SELECT count(*) FROM schema_samples').seconds:.2f} s")
    print(f"--help: {timed([shutil.which('driftbench'), '--help']).seconds:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["overheads", "erosion", "schema"])
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--embedders", nargs="+", default=["minilm"], choices=list(EMBEDDERS))
    parser.add_argument("--keep", type=Path, help="leave the studies in this folder")
    options = parser.parse_args()
    with StandIn() as server, tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        if "overheads" in options.parts:
            overheads(root / "overheads", server)
        for part in (part for part in options.parts if part != "overheads"):
            for scale in options.scales:
                folder = root / f"{part}-{scale}"
                lab = (
                    erosion(folder, server, scale, options.embedders)
                    if part == "erosion"
                    else schema(folder, server, scale)
                )
                run = driftbench(lab, "run")
                print(
                    f"{part} x{scale}: {len(server.requests):,} calls, "
                    f"{run.seconds:.0f} s, {run.peak_megabytes:,.0f} MB",
                    flush=True,
                )
                if scale == 1:
                    print(run.output)
                else:
                    print(f"  publishing after one more cell: {time_publishing(lab):.1f} s")
                    print(f"  slowest example query: {slowest_example(lab):.2f} s", flush=True)
                server.requests.clear()


if __name__ == "__main__":
    main()
