"""`lock`: preregisters a study, or records how it now differs."""

from collections.abc import Iterator

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.preregistration.lock_file import describe


def lock_study(workspace: Workspace, reason: str | None) -> Iterator[str]:
    """Yields what was done, in words."""
    workspace.read_inputs()
    preregistration, path = workspace.preregistration, workspace.project.lock_file
    if reason is not None:
        changes = preregistration.amend(reason)
        yield f"Recorded in {path}:" if changes else "The study matches its lock: there is nothing to amend."
        yield from map(describe, changes)
    elif path.exists():
        preregistration.enforce()
        yield f"The study is already locked, and matches {path}."
    else:
        lock = preregistration.create()
        yield f"Locked in {path}, with the hash {lock.hashes[0]}."
        yield "Commit or upload that file now: someone else's time stamp is what proves that it came first."
        if lock.plan.replaces:
            yield "This replaces an earlier lock. Results of cells that have replies count as amended."
        elif early := sorted(workspace.ledger.first_calls()):
            yield f"Results that use replies from before the lock stay exploratory: {', '.join(early)}."
