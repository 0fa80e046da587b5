"""The settings, versions and hashes that a methods paragraph needs, as the `study_facts` table."""

from functools import cache
from importlib.metadata import version

from driftbench_assets.engine.workspace import Workspace

_PACKAGES = (
    "driftbench",
    "dagster",
    "duckdb",
    "scipy",
    "statsmodels",
    "sentence-transformers",
    "transformers",
    "anthropic",
    "openai",
)


@cache
def _versions() -> dict[str, str]:
    return {f"version.{package}": version(package) for package in _PACKAGES}


def _of_experiments(workspace: Workspace) -> dict[str, object]:
    found = (experiment.provenance(workspace) for experiment in workspace.project.experiments)
    return {name: value for rows in found for name, value in rows.items()}


def provenance(workspace: Workspace) -> dict[str, str]:
    study, lock = workspace.study, workspace.preregistration.lock
    rows: dict[str, object] = study.model_dump(
        include={"name", "alpha", "seed", "analysis_seed", "budget_usd"}
    )
    rows["presumed_usd"] = workspace.ledger.presumed_usd() if workspace.has_ledger else 0.0
    if lock:
        rows |= {"locked_at": f"{lock.plan.locked_at:%Y-%m-%d %H:%M:%S} UTC", "lock_hash": lock.hashes[0]}
        rows["hash.deviation_log"] = lock.hashes[-1] if lock.log else None
    rows |= {f"model.{name}": f"{model.provider} {model.id}" for name, model in study.models.items()}
    rows["on_request"] = ", ".join(study.on_request) or None
    rows["unmasked"] = None if study.report.mask else True
    rows |= _of_experiments(workspace)
    notes = workspace.read_inputs()
    if workspace.has_ledger and workspace.preregistration.was_removed():
        notes.insert(0, "The ledger shows that this study was locked once, but its lock file is gone.")
    rows |= {f"note.{number}": note for number, note in enumerate(notes, 1)}
    return {name: str(value) for name, value in (rows | _versions()).items() if value is not None}
