"""The code location that `driftbench ui` serves."""

import dagster as dg

from driftbench_assets.orchestration.definitions import load_definitions

# Lazy, so that a worker, which imports this module once, still sees edits to the study.
defs = dg.definitions(load_definitions)
