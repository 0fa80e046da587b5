"""Seconds for every erosion analysis on the reference design: three cohorts by three embedders."""

import argparse
import time

import polars as pl

from driftbench_assets.experiments.erosion.margin.catalogue import COHORT_ANALYSES, STUDY_ANALYSES
from tests.experiments.erosion.margin.simulation import World, cohort_of, with_rules, with_vectors

TWO = ("control", "treatment")
COHORTS = [
    ("haiku", 0.3, (*TWO, "control_filler", "amnesiac_control"), 12),
    ("haiku", 0.7, TWO, 6),
    ("sonnet", 0.3, TWO, 3),
]
EMBEDDERS = {"bge": 1024, "e5": 1024, "minilm": 384}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the number of sessions")
    scale = parser.parse_args().scale
    rules = {f"rule {number}": pl.col("echo") > number / 10 for number in range(5)}
    cohorts = []
    for model, temperature, arms, sessions in COHORTS:
        for name, dimensions in EMBEDDERS.items():
            world = World(sessions * scale, arms=arms, rho=0.3, session_sd=0.005)
            cohort = cohort_of(world, len(cohorts), model, temperature, name, name == "bge")
            cohorts.append(with_vectors(with_rules(cohort, **rules), 40, dimensions))
    print("| Asset | Seconds |\n|---|--:|")
    start = time.perf_counter()
    for analysis in (*COHORT_ANALYSES, *STUDY_ANALYSES):
        before = time.perf_counter()
        for subject in cohorts if analysis in COHORT_ANALYSES else [cohorts]:
            analysis.run(subject)
        print(f"| `{analysis.asset}` | {time.perf_counter() - before:.2f} |")
    print(f"| All | {time.perf_counter() - start:.2f} |")


if __name__ == "__main__":
    main()
