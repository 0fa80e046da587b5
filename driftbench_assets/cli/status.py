"""`driftbench status`."""

from collections import Counter
from pathlib import Path

from driftbench_assets.cli.printing import print_table, say
from driftbench_assets.storage.common_tables import GATES
from driftbench_assets.storage.database import DATABASE
from driftbench_assets.study.loading import open_project
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.graph import build_graph
from driftbench_assets.workflow.output_steps import FIGURES, REPORT
from driftbench_assets.workflow.tables import Tables
from driftbench_assets.workflow.workspace import Workspace

_STATES = ("fresh", "stale", "missing", "refused")


def show_status(study: str | None, warehouse: Path | None) -> None:
    with Workspace(open_project(study, warehouse)) as workspace:
        survey = Survey(workspace, build_graph(workspace.study))
        print_heading(workspace)
        print_partitions(survey)
        _print_gates(survey)
        print_spend(workspace)
        print_outputs(survey)


def print_heading(workspace: Workspace) -> None:
    say(f"Study {workspace.study.name} ({workspace.project.file})")
    lock, refusal = workspace.preregistration.checked
    if refusal:
        say(refusal)
    elif lock:
        changes = sum(len(entry.changes) for entry in lock.log)
        say(f"Locked on {lock.plan.locked_at:%Y-%m-%d %H:%M} UTC, with {changes} logged deviations.")
    elif workspace.has_ledger and workspace.preregistration.was_removed():
        say(f"The study was locked, but {workspace.project.lock_file} is gone: every result is exploratory.")
    else:
        say("Not locked, so every result is exploratory. `driftbench lock` preregisters it.")


def print_partitions(survey: Survey) -> None:
    rows = []
    for name in survey.steps:
        states = survey.states((name,)).values()
        counts = Counter[str](state.name for state in states)
        stale = next((state.reason for state in states if state.name == "stale"), "")
        rows.append([name, *(counts[state] or "" for state in _STATES), stale])
    say()
    print_table(["asset", *_STATES, "why stale"], rows)
    for node, state in survey.states(tuple(name for name, step in survey.steps.items() if step.ask)).items():
        if not state.fresh:
            say(f"  {node} is {state.name}" + ("" if state.name == "missing" else f": {state.reason}"))
            step = survey.steps[node.asset]
            partition = next(each for each in survey.partitions(step) if each.key == node.key)
            for notice in step.notices(survey.workspace, partition):
                say(f"    {notice}")


def _print_gates(survey: Survey) -> None:
    gates = Tables(survey.workspace, survey.states(tuple(survey.steps)))[GATES.name].rows(named=True)
    shown = [gate for gate in gates if gate["asset"] == "corpus_gate" or not gate["passed"]]
    say(f"\n{sum(gate['passed'] for gate in gates)} of {len(gates)} gates and checks passed.")
    for gate in shown:
        verdict = "passed" if gate["passed"] else "FAILED" if gate["blocking"] else "warning"
        say(f"  {verdict}: {gate['gate']} {gate['partition_key']}".rstrip() + f". {gate['detail']}")


def print_spend(workspace: Workspace) -> None:
    budget, ledger = workspace.study.budget_usd, workspace.ledger if workspace.has_ledger else None
    calls, spent, presumed = (
        (ledger.count(), ledger.spent_usd(), ledger.presumed_usd()) if ledger else (0, 0, 0)
    )
    say(
        f"\nSpent: ${spent:,.4f}"
        + ("" if budget is None else f" of ${budget:,.2f}")
        + f" on {calls:,} calls."
    )
    if presumed:
        say(f"Up to ${presumed:,.4f} more may have been billed for lost attempts. The budget counts it.")


def print_outputs(survey: Survey) -> None:
    warehouse = survey.workspace.project.warehouse
    outdated = (
        "" if all(state.fresh for state in survey.states(("warehouse",)).values()) else " (out of date)"
    )
    for label, name in (("Database:", DATABASE), ("Figures:", FIGURES), ("Report:", REPORT)):
        if (warehouse / name).exists():
            say(f"{label:<9} {warehouse / name}{outdated}")
