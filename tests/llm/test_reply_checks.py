from datetime import UTC, datetime

import polars as pl

from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.types import Reply


def reply(input_tokens=10, output_tokens=5, served="a", endpoint="here"):
    return Reply("id", "text", "ok", served, input_tokens, output_tokens, 0.0, endpoint, datetime.now(UTC))


def chats(*sessions):
    rows = [(s, t + 1, tokens) for s, chat in enumerate(sessions, 1) for t, tokens in enumerate(chat)]
    return pl.DataFrame(
        rows[::-1], dict.fromkeys(["session", "turn", "input_tokens"], pl.Int64), orient="row"
    )


def test_a_cut_history_blocks():
    assert reply_checks.history_kept(chats([10, 20, 30], [11, None, 31])).passed
    gate = reply_checks.history_kept(chats([10, 20, 30], [10, 20, 20]))
    assert not gate.passed and gate.blocking and "turn 3 of session 2" in gate.detail
    assert reply_checks.history_was_cut(reply(20), reply(20))
    assert not reply_checks.history_was_cut(reply(20), reply(21))


def test_a_server_that_counts_nothing_only_warns():
    gate = reply_checks.history_kept(chats([None, None], [0, 0]))
    assert not gate.passed and not gate.blocking
    assert not reply_checks.history_was_cut(reply(0), reply(0))


def test_warnings_about_the_server():
    def verdicts(replies):
        limit = reply_checks.output_limit_kept(replies, 5)
        return [
            gate.passed
            for gate in (limit, reply_checks.one_served_model(replies), reply_checks.one_endpoint(replies))
        ]

    assert verdicts([reply(), reply(output_tokens=None, served=None)]) == [True, True, True]
    assert verdicts([reply(), reply(output_tokens=50)]) == [False, True, True]
    assert verdicts([reply(), reply(served="b")]) == [True, False, True]
    assert verdicts([reply(), reply(endpoint="there")]) == [True, True, False]


def statuses(is_refused):
    rows = [
        (arm, session, "refused" if is_refused(arm, session, turn) else "ok")
        for arm in ("control", "treatment")
        for session in range(6)
        for turn in range(20)
    ]
    return reply_checks.statuses_balanced(
        pl.DataFrame(rows, ["arm", "session", "status"], orient="row"), 0.05
    )


def test_refusals_are_compared_by_session():
    assert statuses(lambda arm, session, turn: False).passed
    assert statuses(lambda arm, session, turn: turn < 5).passed
    assert statuses(lambda arm, session, turn: arm == "control" and session == 0).passed
    gate = statuses(lambda arm, session, turn: arm == "control" and turn < 3)
    assert not gate.passed and not gate.blocking and abs(gate.value - 2 / 924) < 1e-9
