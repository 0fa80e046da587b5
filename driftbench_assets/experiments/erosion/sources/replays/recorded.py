"""What the ledger shows of a model's earlier replays."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator

import sqlalchemy as sa

from driftbench_assets.experiments.erosion.sources.replays.cells import ARM
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CALLS

HASH_LENGTH = 16


def replicate(step: int, history: str, sample: int) -> str:
    return f"step {step} after {history} sample {sample}"


def probe_replicate(step: int, history: str, sample: int, depth: int, probe: str) -> str:
    return f"{replicate(step, history, sample)} depth {depth} probe {probe}"


def samples_by_history(ledger: Ledger, model: str) -> Counter[str]:
    """For the hash of each history, how many chats were replayed or probed on it."""
    query = sa.select(CALLS.c.replicate).where(CALLS.c.model == model, CALLS.c.arm == ARM).distinct()
    found = (re.match(r"step \d+ after (\w+) sample (\d+)", row.replicate) for row in ledger.scan(query))
    return Counter(history for history, _ in {match.groups() for match in found if match})


def tools_sent(ledger: Ledger, model: str, steps: Collection[int]) -> Iterator[object]:
    """Each list of tools that it was sent at one of these steps, in its provider's form. Oldest first."""
    at_steps = sa.or_(*(CALLS.c.replicate.startswith(f"step {step} after ") for step in steps))
    requests = ledger.requests(CALLS.c.model == model, CALLS.c.arm == ARM, at_steps)
    last = {json.dumps(json.loads(each).get("tools") or []): place for place, each in enumerate(requests)}
    return map(json.loads, sorted(last, key=last.__getitem__))
