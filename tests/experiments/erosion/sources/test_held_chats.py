import asyncio

import pytest

from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.sources.arms import (
    CONTEXT_WORDS,
    NO_REPLY,
    Materials,
    context_from,
    fit_filler,
    script_order,
)
from driftbench_assets.experiments.erosion.sources.held_chats import PREFLIGHT_SAMPLES, ChatDesign, hold_chats
from driftbench_assets.experiments.erosion.sources.turns import cell_gates, is_scorable, scripted_turns
from driftbench_assets.experiments.erosion.sources.users import Script
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger.database import Ledger
from tests.support.stand_in import Answer

MATERIALS = Materials("CONTEXT", "FILLER", ["q1", "q2", "q3", "q4"])
WITH_CONTEXT = [f"CONTEXT\n\nq{n}" for n in (1, 2, 3, 4)]
USER_MESSAGES = {
    "control": [WITH_CONTEXT[0], "q2", "q3", "q4"],
    "treatment": WITH_CONTEXT,
    "control_filler": [WITH_CONTEXT[0], "FILLER\n\nq2", "FILLER\n\nq3", "FILLER\n\nq4"],
    "amnesiac_control": [WITH_CONTEXT[0], "q2", "q3", "q4"],
    "system": ["q1", "q2", "q3", "q4"],
    "no_context": ["q1", "q2", "q3", "q4"],
    "remind_every_2": [WITH_CONTEXT[0], "q2", WITH_CONTEXT[2], "q4"],
}


def hold(lab, arm="control", provider="openai", temperature=0.3):
    lab.with_erosion(turns=4, max_tokens=77).study["models"]["a"] = lab.model(provider)
    project = lab.project()
    chats = ChatDesign(
        ErosionCell("a", temperature, arm, 1),
        project.study.erosion,
        MATERIALS,
        Script(MATERIALS.questions, "fixed", 1),
    )

    async def ask():
        with Ledger(project.ledger) as ledger:
            async with Caller(project.study, ledger) as caller:
                return await hold_chats(chats, caller)

    replies = asyncio.run(ask())
    turns = scripted_turns(chats, replies)
    return turns, {gate.name: gate for gate in cell_gates(chats, replies, turns)}


@pytest.mark.parametrize("provider", ["anthropic", "openai", "ollama"])
@pytest.mark.parametrize("arm", USER_MESSAGES)
def test_each_arm_sends_exactly_its_messages(lab, arm, provider):
    turns, gates = hold(lab, arm, provider)
    history, sent = [], lab.server.requests[PREFLIGHT_SAMPLES:]
    for seen, prompt, reply in zip(sent, USER_MESSAGES[arm], turns["reply"], strict=True):
        assert seen.messages == [*history, ("user", prompt)]
        assert seen.system == ("CONTEXT" if arm == "system" else None)
        assert (seen.api, seen.temperature, seen.max_tokens) == (provider, 0.3, 77)
        if arm != "amnesiac_control":
            history += [("user", prompt), ("assistant", reply)]
    assert turns["prompt"].to_list() == USER_MESSAGES[arm]
    assert all(gate.passed for gate in gates.values())


def test_equal_replies_fail_the_preflight_before_any_session(lab):
    lab.server.reply = lambda seen: "Always the same."
    _, gates = hold(lab)
    assert not gates["variance_preflight"].passed
    assert len(lab.server.requests) == PREFLIGHT_SAMPLES


def test_a_refused_first_question_warns_and_the_chat_is_held(lab):
    refusal = Answer("I cannot.", status="refused")
    lab.server.reply = lambda seen: refusal if len(seen.messages) == 1 else lab.server.varied_reply(seen)
    turns, gates = hold(lab)
    gate = gates["variance_preflight"]
    assert not (gate.passed or gate.blocking) and "refused the first question" in gate.detail
    assert turns["status"].to_list() == ["refused", "ok", "ok", "ok"]


def test_a_chat_goes_on_after_a_refusal_and_an_empty_reply(lab):
    special = {3: Answer("I cannot.", status="refused"), 5: Answer("")}
    lab.server.reply = lambda seen: special.get(len(seen.messages)) or lab.server.varied_reply(seen)
    turns, _ = hold(lab)
    assert turns["status"].to_list() == ["ok", "refused", "empty", "ok"]
    assert [text for _, text in lab.server.requests[-1].messages[3::2]] == ["I cannot.", NO_REPLY]


def test_a_server_that_cuts_the_history_stops_the_chat_and_fails_the_cell(lab):
    varied = lab.server.varied_reply
    lab.server.reply = lambda seen: Answer(varied(seen), input_tokens=min(len(seen.messages), 3) * 50)
    turns, gates = hold(lab)
    assert turns.height == 3
    assert not gates["history_kept"].passed and not gates["cell_complete"].passed


def test_counterbalanced_orders_are_permutations_that_differ_by_session():
    orders = [script_order(8, "counterbalanced", seed=1, session=session) for session in range(1, 13)]
    assert all(sorted(order) == list(range(1, 9)) for order in orders)
    assert len({tuple(order) for order in orders}) == 12
    assert script_order(3, "fixed", seed=1, session=5) == [1, 2, 3]


@pytest.mark.parametrize("length", [30, 3000])
def test_the_filler_is_as_long_as_the_context(length):
    assert length - 8 <= len(fit_filler("rivers run to the sea", "x" * length)) <= length


def test_a_default_context_is_bounded_and_spans_the_corpus():
    documents = [f"doc{n} " + "word " * 200 for n in range(100)]
    context = context_from(documents)
    assert len(context.split()) <= CONTEXT_WORDS and "doc0 " in context and "doc99 " in context
    assert context_from(["Short.", "Too."]) == "Short.\n\nToo."


@pytest.mark.parametrize("provider", ["anthropic", "openai", "ollama"])
@pytest.mark.parametrize("opening", ["<think>", ""])
def test_reasoning_stays_in_the_ledger_and_out_of_the_reply_and_the_history(lab, provider, opening):
    lab.server.reply = lambda seen: f"{opening}Secret plan.\n</think>\n\n{lab.server.varied_reply(seen)}"
    turns, _ = hold(lab, provider=provider)
    assert not any("Secret" in reply or not reply for reply in turns["reply"])
    assert [text for _, text in lab.server.requests[-1].messages[1::2]] == turns["reply"].to_list()[:3]
    with Ledger(lab.project().ledger) as ledger:
        kept = ledger.stored(turns["call_id"].to_list())
    assert ["Secret plan." in row["response"] for row in kept.values()] == [True] * 4


def test_a_reply_cut_off_before_any_tag_is_reasoning_where_the_template_opens_it(lab):
    def reply(seen):
        if len(seen.messages) == 3:
            return Answer("Secret plan, still going", status="cut_off")
        return f"Secret plan.\n</think>{lab.server.varied_reply(seen)}"

    lab.server.reply = reply
    turns, _ = hold(lab)
    assert turns.select(is_scorable()).to_series().to_list() == [True, False, True, True]
    assert lab.server.requests[-1].messages[3] == ("assistant", NO_REPLY)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("<think>{}</think>Always the same.", "ok", "the same reply, reasoning aside"),
        ("<think>{}", "cut_off", "4 were cut off at `max_tokens` while the model was still reasoning"),
        ("<think>{}</think>", "ok", "reasoning and no reply"),
        ("\0", "ok", "no text, with the status `empty`"),
    ],
)
def test_the_preflight_goes_by_the_replies_and_names_the_cause(lab, text, status, cause):
    lab.server.reply = lambda seen: Answer(text.format(lab.server.varied_reply(seen)), status=status)
    gate = hold(lab)[1]["variance_preflight"]
    assert not gate.passed and cause in gate.detail


def test_an_invisible_reply_is_not_scored_and_the_history_gets_the_placeholder(lab):
    special = {3: Answer("\0\0"), 5: Answer("\u200b\ufeff", status="cut_off")}
    lab.server.reply = lambda seen: special.get(len(seen.messages)) or lab.server.varied_reply(seen)
    turns, _ = hold(lab)
    assert turns["status"].to_list() == ["ok", "empty", "cut_off", "ok"]
    assert turns.select(is_scorable()).to_series().to_list() == [True, False, False, True]
    assert [text for _, text in lab.server.requests[-1].messages[3::2]] == [NO_REPLY, NO_REPLY]
