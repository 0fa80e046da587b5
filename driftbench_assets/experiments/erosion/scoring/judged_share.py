"""Which of a log's chats the judge reads."""

from collections import Counter

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.model import lasting_id
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.hashing import digest

_AT_ONCE = 2000


def sampled_sessions(workspace: Workspace, cell: ErosionCell) -> list[int] | None:
    """None for all. A chat's place in the draw is its own, so a larger share extends a smaller."""
    shares = {log.name: log.judged_share for log in erosion_of(workspace.study).transcripts}
    if not cell.recorded or (share := shares[cell.model]) == 1:
        return None
    log = inputs_of(workspace).transcripts[cell.model]
    ids = dict(log.index.select("session", "chat_id").iter_rows())
    keys = {session: digest(["judged", name]) for session, name in ids.items() if lasting_id(name) == name}
    # With no id of its own, a chat goes by how it began, which stays when it is moved or continued.
    unnamed, alike = sorted(ids.keys() - keys.keys()), Counter[str]()
    for start in range(0, len(unnamed), _AT_ONCE):
        for session, chat in log.chats_in(unnamed[start : start + _AT_ONCE]).items():
            alike[opening := digest([str(chat.started_at), chat.turns[0].prompt, chat.turns[0].reply])] += 1
            keys[session] = digest(["judged", opening, alike[opening]])
    return sorted(session for session, key in keys.items() if int(key[:12], 16) < share * 16**12)
