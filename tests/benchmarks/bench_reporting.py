"""Times the figures and the report on a simulated study.

python -m tests.benchmarks.bench_reporting [--cohorts 25]
"""

import argparse
import time
from functools import partial

from driftbench_assets.experiments.erosion.report.figures.embedding_map import erosion_map
from driftbench_assets.experiments.erosion.report.figures.scores import erosion_figures
from driftbench_assets.experiments.schema.report.figures import schema_figures
from tests.experiments.erosion.margin.simulation import World, cohort_of
from tests.report.studies import build_report, embedding_parts, erosion_parts, schema_part, warehouse


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=3)
    world = World(level={"treatment": 0.03})
    cohorts = [
        cohort_of(world, number, f"model-{number}", embedder=embedder, primary=embedder == "e")
        for number in range(parser.parse_args().cohorts)
        for embedder in "efg"
    ]
    tables = warehouse(*erosion_parts(*cohorts, assets=None), schema_part(), embedding_parts(world))
    figures = {}
    steps = {draw.__name__: draw for draw in (erosion_figures, schema_figures, erosion_map)}
    for name, step in (steps | {"report": partial(build_report, figures=figures)}).items():
        start = time.perf_counter()
        files = step(tables)
        seconds, megabytes = time.perf_counter() - start, sum(map(len, files.values())) / 1e6
        print(f"{name}: {len(files)} files, {megabytes:.1f} MB, {seconds:.1f} s")
        figures |= files


if __name__ == "__main__":
    main()
