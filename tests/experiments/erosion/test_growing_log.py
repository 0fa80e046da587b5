"""Labels, judgments and replays while a log grows. The labels are made by the tests, not by people."""

import json

import pytest

from driftbench_assets import load_study
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.scoring.labels import draws
from driftbench_assets.experiments.erosion.scoring.labels.identity import Trace, followed, names_of
from driftbench_assets.experiments.erosion.scoring.labels.sheet import opaque_id
from tests.experiments.erosion.scoring.labels import test_labelling as labelling
from tests.experiments.erosion.scoring.labels.test_labelling import chat, check, counts, fill_in, write_log
from tests.experiments.erosion.sources.replays import candidates as c
from tests.experiments.erosion.sources.replays.test_asking import FIND, calls_of, one_replay, plan

judged = labelling.judged
LABELLED = (
    "SELECT reply, person FROM erosion_labels JOIN erosion_turns USING (session, turn) "
    "WHERE person IS NOT NULL ORDER BY ALL"
)


def unnamed(number):
    return {"messages": chat(number)["messages"]}


def continued(record):
    return record | {"messages": [*record["messages"], c.user("And?"), c.assistant("More is tone_kind.")]}


def test_equal_turns_are_told_apart_by_their_chats():
    def traces(*chats):
        return [Trace(opaque_id("Hello"), name, states) for name, states in chats]

    a, b, bare, renamed = names = names_of(traces(("a", "12"), ("a", "13"), (None, "14"), ("r1", "15")))
    now = traces((None, "19"), ("r2", "156"), (None, "147"), ("a", "138"), ("a", "12"))
    new, *found = followed(names, now)
    assert found == [renamed, bare, b, a] and new not in names


def test_labels_follow_chats_without_ids_and_clear_no_later_ones(judged):
    lab, verdict = judged, "SELECT basis, verdict, reason FROM erosion_score_verdicts"
    write_log(lab, map(unnamed, range(10)))
    lab.cli("run")
    lab.cli("label", "--count", 30)
    fill_in(lab.folder / "labels.csv")
    lab.cli("run")
    before = lab.rows(LABELLED)

    write_log(lab, [*map(unnamed, range(19, 0, -1)), continued(unnamed(0))])
    assert first_looks(lab) == 61
    assert "drawn before 61 judged turns came" in " ".join(lab.last.out.split())
    assert lab.rows(LABELLED) == before
    assert counts(lab) == [(0.0, False, 0), (0.5, True, 30)]
    [(basis, found, reason)] = lab.rows(verdict)
    assert (basis, found) == ("corrected", "inconclusive") and "labels were drawn: 61" in reason
    assert lab.column("SELECT ci_low FROM erosion_score_means WHERE turn IS NULL")[0] < 0.5

    lab.cli("label", "--count", 10)
    fill_in(lab.folder / "labels-2.csv")
    lab.cli("run")
    assert counts(lab) == [(10 / 61, True, 10), (0.5, True, 30)] and check(lab)[0]


def test_a_picked_label_never_lands_on_another_turn(judged):
    lab = judged
    write_log(lab, map(unnamed, range(3)))
    (lab.folder / "labels.csv").write_text("chat,turn,rule,answer\nchat-1,2,polite,yes\nchat-2,2,polite,no\n")
    lab.cli("run")
    first, _ = sorted(lab.rows(LABELLED))
    write_log(lab, map(unnamed, (5, 6, 0)))
    lab.cli("run")
    assert lab.rows(LABELLED) == [first]
    assert "has another name now" in check(lab)[1] and "Left out: 1 label" in check(lab)[1]


@pytest.mark.parametrize("order", [range(13), range(12, -1, -1)], ids=["appended", "newest first"])
def test_a_draw_that_lists_no_members_corrects_a_log_that_has_grown(judged, order):
    """As release 3d7c07e stored them."""
    lab = judged
    lab.cli("run")
    with Workspace(lab.project()) as workspace:
        turns = draws._fresh_judgments(workspace)
    ids = turns.ids_by_place(turns.frame)
    group = {"rule": "polite", "cell": turns.frame["cell"][0], "turns": draws.fingerprint(ids)}
    stored = {"draws": [{"sheets": ["labels.csv"], "groups": [group | {"ids": ids[1::4]}]}]}
    (lab.folder / "lab.draws.json").write_text(json.dumps(stored))
    (lab.folder / "labels.csv").write_text("id,answer\n" + "".join(f"{own},yes\n" for own in ids[1::4]))
    write_log(lab, map(chat, order))
    lab.cli("run")
    assert counts(lab) == [(0.0, False, 0), (0.25, True, 15)]
    lab.cli("label", "--count", 3)
    fill_in(lab.folder / "labels-2.csv")
    write_log(lab, map(chat, sorted(order, key=lambda n: n % 3)))
    lab.cli("run")
    assert counts(lab) == [(3 / 18, True, 3), (0.25, True, 15)]


@pytest.mark.parametrize("make", [chat, unnamed])
def test_the_judge_reads_a_stable_share_and_only_what_is_new(judged, make):
    lab, log = judged, judged.study["erosion"]["transcripts"][0]
    read = "SELECT reply FROM erosion_judgments JOIN erosion_turns USING (session, turn)"
    write_log(lab, map(make, range(20)))
    log["judged_share"] = 1e-9
    assert lab.calls_made_by("run") == []
    assert "draws none of its 20 chats" in " ".join(lab.last.out.split())

    log["judged_share"] = 0.3
    planned = load_study(lab.save().file).plan().calls
    assert 0 < first_looks(lab) == planned < 80
    assert f"a random {planned // 6} of 20 chats" in " ".join(lab.last.out.split())
    statuses = lab.rows("SELECT status, count(*) FROM erosion_scores GROUP BY ALL ORDER BY ALL")
    assert statuses == [("not_sampled", 120 - planned), ("scored", planned)]

    first, log["judged_share"] = set(lab.column(read)), 0.5
    write_log(lab, map(make, range(24, -1, -1)))
    paid = first_looks(lab)
    assert first < (second := set(lab.column(read))) and paid == len(second - first)
    lab.cli("lock")
    log["judged_share"] = 0.6
    assert "erosion.judged_share.log" in lab.cli("plan", expect=3).err


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_replayed_chat_keeps_its_tools_and_a_new_one_gets_todays(lab, provider):
    old = [c.shop_chat(n) for n in (1, 2, 3)]
    one_replay(lab, old, provider).server.reply = lambda seen: "Fine."
    assert len(lab.calls_made_by("run")) == 12
    before = {call.replicate for call in calls_of(lab)}
    refund = [c.assistant(None, ("refund", {"order": 1})), c.result("done"), c.assistant("Refunded.")]
    opens_alike = {"id": "new", "messages": [*old[0]["messages"][:2], *refund]}
    c.write_log(
        lab.folder / "chats.jsonl", [opens_alike, continued(old[2]), old[1] | {"tools": [FIND]}, old[0]]
    )
    planned = calls_of(lab)
    assert sorted(len(call.request.tools) for call in planned if call.replicate not in before) == [3, 4, 4]
    lab.cli("lock")
    assert len(lab.calls_made_by("run")) == 3
    assert calls_of(lab) == planned and plan(lab).calls == 0

    (lab.folder / "lab.lock.json").unlink()
    (lab.folder / "tools.json").write_text(json.dumps([FIND]))
    lab.study["erosion"]["replays"][0]["tools"] = "tools.json"
    assert {len(call.request.tools) for call in calls_of(lab)} == {1}


def first_looks(lab):
    """Runs the study, and counts the judge's calls without its second looks."""
    return sum("reason" not in seen.schema["properties"] for seen in lab.calls_made_by("run"))
