"""The code location that `driftbench ui` serves."""

from driftbench_assets.orchestration.definitions import load_definitions

defs = load_definitions()
