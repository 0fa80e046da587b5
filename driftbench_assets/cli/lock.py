"""`driftbench lock`."""

from pathlib import Path

from driftbench_assets.cli.printing import say
from driftbench_assets.preregistration.deviations import describe
from driftbench_assets.study.loading import open_project
from driftbench_assets.workflow import readiness
from driftbench_assets.workflow.workspace import Workspace


def lock_study(study: str | None, warehouse: Path | None, reason: str | None) -> None:
    with Workspace(open_project(study, warehouse)) as workspace:
        readiness.check_inputs(workspace)
        preregistration, path = workspace.preregistration, workspace.project.lock_file
        if reason is not None:
            changes = preregistration.amend(reason)
            say(
                f"Recorded in {path}:"
                if changes
                else "The study matches its lock: there is nothing to amend."
            )
            for change in changes:
                say(describe(change))
        elif path.exists():
            preregistration.enforce()
            say(f"The study is already locked, and matches {path}.")
        else:
            lock = preregistration.create()
            say(f"Locked in {path}, with the hash {lock.hashes[0]}.")
            say(
                "Commit or upload that file now: someone else's time stamp is what proves that it came first."
            )
            if lock.plan.replaces:
                say("This replaces an earlier lock. Results of cells that have replies count as amended.")
            elif early := sorted(workspace.ledger.first_calls()):
                say(f"Results that use replies from before the lock stay exploratory: {', '.join(early)}.")
