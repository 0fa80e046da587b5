"""The gate with no tolerance set, and the rows that no mean over a chat would show."""

import pytest

from driftbench_assets import load_study
from tests.benchmarks import bench_gate
from tests.cli.test_compare_scores import POLITE, with_logs
from tests.experiments.erosion.scoring.labels import test_labelling as labelling
from tests.experiments.erosion.scoring.test_judging import chat
from tests.experiments.erosion.sources.replays.candidates import CONFIRM, assistant, result, user
from tests.support.lab import Lab
from tests.support.stand_in import Answer, StandIn

RARE = POLITE | {"name": "rare", "when": {"user": "rarely"}}
KIND = {"name": "kind", "must_not_contain": ["fool"]}
APPLICATION = """
import random

def reply(messages, session):
    text = {"role": "assistant", "content": f"Done {random.random()}."}
    if "Never" in messages[-1]["content"]:
        return [text]
    call = {"id": "1", "type": "function", "function": {"name": "cancel_trip", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "1", "content": "ok"}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, result, text]
"""


def log(
    reply=lambda n, turn: f"please {n} {turn}", agrees=lambda n: True, tool="cancel_trip", customers=None
):
    """40 chats of 8 turns. Each ends with a call of the tool, and the first three have a rare question."""
    for n in range(40):
        messages = []
        for turn in range(1, 9):
            messages += [user("rarely" if n < 3 and turn == 1 else "yes" if agrees(n) else "hm")]
            messages += [assistant(None, (tool, {})), result("done")] if tool and turn == 8 else []
            messages += [assistant(reply(n, turn))]
        yield {"id": f"t{n}", "messages": messages} | (
            {"customer_id": f"c{n % customers}"} if customers else {}
        )


def breaking(where):
    return lambda n, turn: f"{'now' if where(n, turn) else 'please'} {n} {turn}"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    chats = {
        "base": log(),
        "copy": log(),
        "slips": log(breaking(lambda n, turn: turn == 2 and n % 4)),
        "suspect": log(breaking(lambda n, turn: 3 <= n < 7)),
        "early": log(breaking(lambda n, turn: turn == 2)),
        "late": log(breaking(lambda n, turn: turn == 7)),
        "once": log(breaking(lambda n, turn: (n, turn) == (5, 2))),
        "blank": log(lambda n, turn: f"please {n}" if turn == 8 else ""),
        "idle": log(tool=None),
        "sorry": log(lambda n, turn: "Sorry, please call us."),
        "hasty": log(agrees=lambda n: False),
        "cured": log(agrees=lambda n: False, tool="look_up"),
        "few": log(customers=5),
    }
    with StandIn() as server:
        lab = Lab(tmp_path_factory.mktemp("gate") / "lab", server)
        with_logs(lab, chats, POLITE, KIND, CONFIRM, RARE)
        lab.findings = str(load_study(lab.save().file).run())
        yield lab


def compared(lab, base, new, only=(), **tolerances):
    lab.study["compare"] = tolerances
    return load_study(lab.save().file).compare(base, new, only=only)


def test_an_equal_log_passes_and_the_first_line_says_what_that_leaves_open(logs):
    found = compared(logs, "base", "copy")
    assert found.exit_code == 0
    assert found.summary.splitlines()[0].endswith(
        "A drop of up to 9 points in a rule could have been missed. Not tested, for want of chats: `rare`."
    )
    assert compared(logs, "base", "copy", compliance=0.05).exit_code == 5
    assert compared(logs, "base", "copy", ["rare"]).exit_code == 5


@pytest.mark.parametrize(
    ("base", "new", "code", "measures"),
    [
        ("base", "slips", 4, ["compliance"]),
        ("base", "suspect", 5, []),
        ("base", "once", 0, []),
        ("early", "late", 4, ["late"]),
        ("base", "blank", 4, ["answered"]),
        ("base", "idle", 4, ["calls"]),
        ("base", "sorry", 4, ["variety"]),
        ("hasty", "cured", 0, []),
        ("cured", "hasty", 4, ["compliance"]),
        ("base", "few", 5, []),
    ],
)
def test_each_kind_of_change(logs, base, new, code, measures):
    found = compared(logs, base, new)
    assert (found.exit_code, found.rows.filter(verdict="regressed")["measure"].to_list()) == (code, measures)


def test_a_log_that_no_longer_makes_the_forbidden_call_has_no_break(logs):
    lines = [line.split()[0] for line in logs.findings.splitlines() if "makes no such call" in line]
    assert lines == ["cured"]  # `idle` has no calls at all, as if its export had left them out.


def test_an_arm_that_no_longer_makes_the_forbidden_call_is_the_fix(lab):
    (lab.folder / "app.py").write_text(APPLICATION)
    (lab.folder / "careful.txt").write_text("Never cancel.")
    lab.study["models"] = {"a": {"provider": "python", "id": "app.py:reply", "version": "1"}}
    arms = {"today": {}, "careful": {"reminder": "careful.txt"}}
    lab.with_rules(CONFIRM, turns=2, arms=arms, runs=[lab.erosion_run(arms=list(arms), sessions=12)])
    assert "“careful”" in lab.cli("run").out.partition("Next step: ")[2].partition("\n\n")[0]
    assert lab.column("SELECT arm FROM erosion_fixes WHERE verdict = 'recommended'") == ["careful"]


def test_at_a_tolerance_of_zero_one_break_fails_and_none_passes(logs):
    codes = [compared(logs, "base", new, compliance=0.0).exit_code for new in ("once", "copy")]
    assert codes == [4, 0]


def test_a_rule_has_its_own_tolerance(logs, monkeypatch):
    monkeypatch.setitem(logs.study["erosion"], "rules", [POLITE | {"tolerance": 0.3}, KIND, CONFIRM, RARE])
    assert compared(logs, "base", "slips").exit_code == 0


def test_cut_off_replies_stop_the_gate_and_a_fix_that_does_no_work_is_not_chosen(lab):
    def reply(seen):
        arm, text = seen.system, lab.server.varied_reply(seen)
        if arm.startswith("sorry") and len(seen.messages) > 1:
            return "Sorry, please call us."
        if arm == "long" and len(seen.messages) > 1:
            return Answer(text, status="cut_off")
        return text if arm == "rude" else f"{text} please"

    arms = {"polite": "polite", "long": "long", "rude": "rude", "sorry": "sorry " * 200}
    for name, text in arms.items():
        (lab.folder / f"{name}.txt").write_text(text)
    lab.server.reply = reply
    settings = {name: {"system": f"{name}.txt"} for name in arms}
    lab.with_rules(POLITE, turns=3, arms=settings, runs=[lab.erosion_run(arms=list(arms), sessions=24)])
    study = load_study(lab.save().file)
    study.run()
    found = study.compare("polite", "long", arms=True)
    assert found.exit_code == 5
    assert found.summary.startswith("Inconclusive: Replies that were cut off could decide `polite`. Raise")
    verdicts = dict(lab.rows("SELECT arm, verdict FROM erosion_fixes"))
    assert verdicts["sorry"] == "beaten" and verdicts["long"] != "recommended"


def test_labels_correct_a_judge_that_is_unfair_to_one_side(lab):
    def chats(tone):
        return [chat(f"t{n}", f"Reply {n} is tone_{tone if n % 2 else 'kind'}.") for n in range(30)]

    lab.server.reply = labelling.judge
    with_logs(lab, {"may": chats("kind"), "june": chats("terse")}, labelling.RULE, judge="a", labels="l.csv")
    study = load_study(lab.save().file)
    study.run()
    assert study.compare("may", "june").exit_code == 4
    lab.cli("label", "--count", "60")
    labelling.fill_in(lab.folder / "l.csv")
    study.run()
    found = study.compare("may", "june")
    assert found.exit_code == 0 and "People's labels correct" in found.summary


def test_the_simulated_gate_passes_an_equal_model_and_fails_a_worse_one():
    assert bench_gate.fifteen_rules(20, rare=22)[1] >= 0.95
    assert bench_gate.fifteen_rules(20, rare=22, drop=0.1)[0] >= 0.9


@pytest.mark.parametrize(
    ("case", "fails"),
    [
        ("A rare rule, kept and then never", True),
        ("Chats that already break get worse", True),
        ("A log of bad chats, as the new side", False),
    ],
)
def test_simulated_replays(case, fails):
    assert bench_gate.exits(bench_gate.SECTIONS["replays"][case], 5) == (fails, 0)
