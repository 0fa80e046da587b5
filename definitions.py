"""The Dagster definitions of the study in DRIFTBENCH_STUDY, else ./study.toml, else the demo."""

from driftbench_assets.orchestration.definitions import load_definitions

defs = load_definitions()
