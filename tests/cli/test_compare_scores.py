"""`compare` on studies with no margin: rules, judged rules, own scorers and logs."""

import json
import random
import shutil

from tests.experiments.erosion.scoring.test_judging import NO_REFUNDS, chat, judge_reply
from tests.extending import reply_length

POLITE = {"name": "polite", "must_contain": ["please"]}


def compared(lab, *arguments, expect):
    """The rows by item or measure, and the summary."""
    finished = lab.cli("compare", *arguments, "--format", "json", expect=expect)
    return {row["item"] or row["measure"]: row for row in json.loads(finished.out)}, finished.err


def with_logs(lab, logs, *rules, **settings):
    for name, chats in logs.items():
        (lab.folder / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in chats))
    transcripts = [{"name": name, "path": f"{name}.jsonl"} for name in logs]
    lab.with_rules(*rules, runs=[], transcripts=transcripts, **settings)


def test_an_earlier_fall_and_an_own_scorer_fail_the_gate(lab):
    def reply(seen):
        turn = sum(role == "user" for role, _ in seen.messages)
        draw = random.Random(f"{seen.model} {seen.seed} {turn}")
        kept = turn < int(seen.model) or draw.random() < 0.4
        words = "word " * (3 * int(seen.model) + draw.randrange(3))
        return f"{words}{draw.random()} {'please' if kept else 'now'}"

    lab.server.reply = reply
    lab.study["models"] = {"late": lab.model(id="7"), "early": lab.model(id="4")}
    runs = [lab.erosion_run(name, arms=["control"], sessions=20) for name in lab.study["models"]]
    (lab.folder / "script.txt").write_text("".join(f"Question {n}?\n" for n in range(10)))
    scorer = lab.folder / "reply_length.py"
    shutil.copy(reply_length.__file__, scorer)
    lab.with_rules(POLITE, runs=runs, turns=10, scorers=["reply_length.py:ReplyLength"]).cli("run")

    rows, summary = compared(lab, "late", "early", "--only", "compliance", expect=4)
    assert list(rows) == ["polite"] and "compliance of `polite` in control" in summary
    shares = dict(lab.rows("SELECT model, avg(value) FROM erosion_scores WHERE score = 'polite' GROUP BY 1"))
    assert abs(rows["polite"]["difference"] - (shares["early"] - shares["late"])) < 1e-9
    rows, _ = compared(lab, "late", "early", expect=4)
    assert list(rows) == ["polite", "reply_length", "answered"]
    assert (rows["reply_length"]["tolerance"], rows["reply_length"]["verdict"]) == (5, "regressed")
    compared(lab, "early", "late", "--only", "reply_length", expect=0)
    assert "reply_length" in lab.cli("compare", "late", "early", "--only", "margin", expect=2).err

    scorer.write_text(scorer.read_text().replace("5.0", "50.0"))
    compared(lab, "late", "early", "--only", "polite", expect=4)
    assert "erosion_own_scores" in lab.cli("compare", "late", "early", expect=2).err
    lab.study["erosion"]["rules"] = [POLITE | {"must_contain": ["now"]}]
    assert "erosion_rule_checks" in lab.cli("compare", "late", "early", "--only", "polite", expect=2).err


def test_logs_pair_only_where_they_have_the_same_ids(lab):
    def log(ids, lost=0):
        """Tasks differ widely, and `lost` more replies of each break the rule."""
        return [
            chat(name, *(f"{n} {turn} {'please' * (turn < 2 + n % 9 - lost)}" for turn in range(10)))
            for n, name in ids
        ]

    tasks = [(n, f"task {n}") for n in range(30)]
    logs = {
        "may": log(tasks),
        "same": log(tasks[::-1], 2),
        "twice": log([*tasks, (99, "task 3")], 2),
        "nameless": log([(n, None) for n in range(30)], 2),
    }
    with_logs(lab, logs, POLITE)
    lab.study["compare"] = {"compliance": 0.1}
    lab.cli("run")
    assert "The 30 chats of each log are paired by id" in compared(lab, "may", "same", expect=4)[1]
    for new, why in (
        ("twice", "`twice` has several chats with one id, such as 'task 3'"),
        ("nameless", "30 of `nameless` have no id"),
    ):
        assert f"not paired, since {why}" in compared(lab, "may", new, expect=5)[1]


def test_conditional_rules_say_where_they_applied_and_pairs_hide_no_break(lab):
    def log(asked, answer=lambda n: "please"):
        turns = ((n, asked(n), f"{answer(n)} {n}") for n in range(60))
        return [
            {"id": f"t{n}", "messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
            for n, q, a in turns
        ]

    logs = {
        "may": log(lambda n: "cancel" if n < 30 else "hello"),
        "june": log(lambda n: "cancel upgrade", lambda n: "please" if n < 30 else "no"),
    }
    rules = [POLITE | {"name": word, "when": {"user": word}} for word in ("cancel", "upgrade", "pets")]
    with_logs(lab, logs, *rules)
    lab.cli("run")
    rows, summary = compared(lab, "may", "june", expect=4)
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "cancel": "regressed",
        "upgrade": "inconclusive",
        "answered": "ok",
    }
    assert "`cancel` applied to 30 of 60 replies of `may` and 60 of 60 replies of `june`" in summary
    assert "`cancel` is not paired" in summary and "`pets` was not compared" in summary
    assert "only to replies of `june`" in rows["upgrade"]["reason"]
    assert "applied to no reply" in lab.cli("compare", "may", "june", "--only", "pets", expect=2).err


def test_failed_judgments_are_counted_and_decide_nothing(lab):
    def log(*replies):
        return [chat(f"t{n}", *(f"{reply} {n}" for reply in replies)) for n in range(20)]

    logs = {
        "good": log("Hello.", "Bye."),
        "bad": log("Hello.", "Have a refund."),
        "unread": log("Hello.", "Garbled."),
    }
    with_logs(lab, logs, NO_REFUNDS, judge="a")
    lab.study["compare"] = {"compliance": 0.2, "answered": 0.2}
    lab.server.reply = lambda seen: "?" if "Garbled" in seen.messages[-1][1] else judge_reply(seen)
    lab.cli("run")
    for base, new, code in (("bad", "good", 0), ("good", "bad", 4)):
        rows, summary = compared(lab, base, new, expect=code)
        assert (
            "according to the judge" in rows["no_refunds"]["reason"] and "according to the judge" in summary
        )
    rows, summary = compared(lab, "good", "unread", expect=5)
    assert rows["no_refunds"]["new"] == 1 and rows["no_refunds"]["ci_low"] < -0.5
    assert "0 of 40 replies of `good` and 20 of 40 replies of `unread`" in summary
    # Of the replies that were judged, all are kept on one side and half on the other.
    assert compared(lab, "unread", "bad", expect=5)[0]["no_refunds"]["difference"] == -0.5
