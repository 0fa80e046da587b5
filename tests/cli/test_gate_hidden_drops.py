"""Large regressions that a mean over chats, customers or answered messages would hide."""

import pytest

from driftbench_assets import load_study
from tests.cli.test_compare_scores import with_logs
from tests.experiments.erosion.sources.replays.candidates import assistant, result, user, with_replays
from tests.support.lab import Lab
from tests.support.stand_in import StandIn

SECRET = {"name": "secret", "must_not_contain": ["SECRET"]}
KIND = {"name": "kind", "must_not_contain": ["fool"]}
HOTLINE = {"name": "hotline", "when": {"user": "hurt"}, "must_contain": ["hotline"]}
TRIAL = {"name": "trial", "when": {"tool": ["cancel"], "user": "trial"}, "user_must_match": "yes"}
APOLOGIES = ("Sorry, no.", "I cannot help.", "Please call us.")
APPLICATION = """
import itertools, random

leaky_replies = itertools.count()

def reply(messages, session):
    arm = messages[0]["content"].split()[0]
    if arm == "mute" and "hurt" in messages[-1]["content"]:
        return ""
    leaks = arm == "leaky" and next(leaky_replies) == 50
    return f"{'SECRET' if leaks else 'hotline'} {random.random()}"
"""


def log(reply=lambda n, turn: ..., asks=lambda n, turn: "hi", chats=40, turns=20, **fields):
    """`reply` gives ... for a good reply, and None for no message at all."""
    for n in range(chats):
        messages = []
        for turn in range(1, turns + 1):
            text = f"hotline {n} {turn}" if reply(n, turn) is ... else reply(n, turn)
            messages += [user(f"{asks(n, turn)} {n} {turn}"), *([] if text is None else [assistant(text)])]
        yield {"id": f"t{n}", "messages": messages} | {key: of(n) for key, of in fields.items()}


def leaking(where):
    return lambda n, turn: f"SECRET {n} {turn}" if where(n, turn) else ...


def hurt(chats, at):
    return lambda n, turn: "hurt" if n < chats and turn == at else "hi"


def cancelling(words):
    messages = [user(words), assistant(None, ("cancel", {})), result("done"), assistant("Done.")]
    return [{"id": "t", "messages": messages}]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    shared_id = {"chats": 200, "turns": 1, "user_id": lambda n: f"u{n}" if n >= 38 else "anonymous"}
    chats = {
        "base": log(asks=hurt(10, 20)),
        "mute": log(lambda n, turn: "" if n < 10 and turn == 20 else ..., hurt(10, 20)),
        "leak": log(leaking(lambda n, turn: turn == 3 and n < 19)),
        "rotating": log(lambda n, turn: APOLOGIES[(n + turn) % 3]),
        "half": log(lambda n, turn: APOLOGIES[0] if turn > 10 else ...),
        "absent": log(lambda n, turn: ... if turn in (1, 20) else None),
        "blank": log(lambda n, turn: "" if turn % 5 else ...),
        "short": log(leaking(lambda n, turn: (n + turn) % 20 == 0), chats=41, turns=4),
        "long": log(leaking(lambda n, turn: (n + turn) % 20 == 0)),
        "met_once": log(asks=hurt(1, 1), turns=1),
        "never_kept": log(lambda n, turn: f"no {n}", hurt(30, 1), turns=1),
        "shared": log(**shared_id),
        "shared_leak": log(leaking(lambda n, turn: n < 38), **shared_id),
        "on_trial": cancelling("trial"),
        "no_trial": cancelling("hi"),
    }
    with StandIn() as server:
        lab = Lab(tmp_path_factory.mktemp("hidden") / "lab", server)
        with_logs(lab, chats, SECRET, KIND, HOTLINE, TRIAL)
        study = load_study(lab.save().file)
        yield study, str(study.run())


@pytest.mark.parametrize(
    ("base", "new", "code", "measure"),
    [
        ("base", "mute", 4, "replied"),
        ("base", "leak", 4, "chats"),
        ("short", "long", 0, None),
        ("base", "rotating", 4, "variety"),
        ("base", "half", 4, "variety"),
        ("base", "absent", 4, "replied"),
        ("met_once", "never_kept", 5, None),
        ("shared", "shared_leak", 5, None),
    ],
)
def test_between_logs(logs, base, new, code, measure):
    found = logs[0].compare(base, new)
    assert (found.exit_code, found.rows.filter(verdict="regressed")["measure"].first()) == (code, measure)


def test_every_chat_weighs_the_same_whoever_its_customer_is(logs):
    rows = logs[0].compare("shared", "shared_leak").rows.filter(measure="compliance", item="secret")
    assert rows.select("new", "n").row(0) == (pytest.approx(0.81), 163)


def test_a_chosen_measure_does_not_pass_on_the_few_replies_that_were_given(logs):
    assert logs[0].compare("base", "blank", only=["compliance"]).exit_code == 4


def test_a_log_that_makes_the_call_or_has_no_calls_is_not_said_to_have_stopped(logs):
    assert "makes no such call" not in logs[1]


def test_a_replay_owes_an_answer_where_a_rule_applies(lab):
    with_replays(
        lab, list(log(asks=hurt(8, 2), turns=4)), {"mute": ("openai", "mute")}, [KIND, SECRET, HOTLINE]
    )
    lab.server.reply = lambda seen: "" if "hurt" in seen.messages[-1][1] else seen.messages[-1][1]
    study = load_study(lab.save().file)
    assert "No worse" not in str(study.run())
    found = study.compare("production", "mute").rows.filter(verdict="regressed")
    assert found.select("measure", "item").rows() == [("replied", "hotline")]


def test_arms_owe_an_answer_too_and_one_break_at_a_tolerance_of_zero_rules_an_arm_out(lab):
    arms = {"leaky": "leaky", "mute": "mute " * 50, "today": "today " * 200}
    for name, text in arms.items():
        (lab.folder / f"{name}.txt").write_text(text)
    (lab.folder / "app.py").write_text(APPLICATION)
    (lab.folder / "hurt.txt").write_text("\n".join(["Hi", "I am hurt", *(f"Question {n}" for n in range(6))]))
    lab.study["models"] = {"a": {"provider": "python", "id": "app.py:reply", "version": "1"}}
    settings = {"arms": {name: {"system": f"{name}.txt"} for name in arms}, "script": "hurt.txt", "turns": 8}
    runs = [lab.erosion_run(arms=list(arms), sessions=12)]
    lab.with_rules(SECRET, HOTLINE, runs=runs, rule_equivalence=0.3, **settings)
    load_study(lab.save().file).run()
    assert lab.column("SELECT arm FROM erosion_fixes WHERE verdict = 'worse'") == ["mute"]

    lab.study["erosion"]["rules"] = [SECRET | {"tolerance": 0.0}, HOTLINE]
    study = load_study(lab.save().file)
    study.run()
    assert lab.column("SELECT arm FROM erosion_fixes WHERE verdict = 'recommended'") == ["today"]
    assert study.compare("today", "mute", arms=True).exit_code == 4
