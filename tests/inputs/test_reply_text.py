import json
import random

import pytest

from driftbench_assets.inputs.reply_text import is_blank, split_reasoning


@pytest.mark.parametrize(
    "reasoning",
    [
        "<think>\nPlan.\n</think>",
        "\n<think></think>",
        "\ufeff<think>Plan.</think>",
        "Plan.</think>",
        "plan</think>",
        "Plan. </think>",
        "</think>",
        'They ask "when", and `code` is\n```\nx\n```\nno help.\n</think>',
        "I must end with `</think>` now.\n</think>",
        "<think>I must end with `</think>` now.</think>",
        "<think>One.</think>\n<think>Two.</think>",
        "<thinking>Plan.</thinking>",
        "<thought>Plan.</thought>",
        "<reasoning>Plan.</reasoning>",
        "[THINK]Plan.[/THINK]",
        "◁think▷Plan.◁/think▷",
        "<|channel|>analysis<|message|>Plan.<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
@pytest.mark.parametrize("reply", ["At nine.\n", '{"a": "</think>"}', "Write `</think>` last.", ""])
@pytest.mark.parametrize("gap", ["", "\n\n"])
def test_reasoning_is_taken_off_the_front(reasoning, gap, reply):
    assert split_reasoning(reasoning + gap + reply) == (reasoning, reply)


def test_reasoning_that_was_cut_off_leaves_no_reply():
    assert split_reasoning("<think>First I") == ("<think>First I", "")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "  Plain, with its spaces. \n",
        "End it with `</think>` and go on.",
        "End it with </think> and go on.",
        "The tag is '</think>' here.",
        "</think> ends the reasoning.",
        "Models write <think>a plan.</think>Then they answer.",
        "Like so:\n```\nPlan.\n</think>\n```\nSee?",
        "Like so:\n```\nPlan.\n</think>\nand cut o",
        "Like so:\n\n    </think>\n",
        'Here: {"note": "Done.</think>Next"}',
        '{"note": "Done.</think>and cut o',
        '{"tag": {"values": ["<think>", "</think>"], "probabilities": [0.5, 0.5]}}',
        "<answer><reasoning>Because.</reasoning></answer>",
    ],
)
def test_a_mention_of_a_tag_loses_nothing(text):
    assert split_reasoning(text) == ("", text)


def test_no_json_document_loses_anything():
    rng, parts = random.Random(0), ["</think>", "<think>", '"', "\\", "`", "```", "\n", ". ", "a", "é"]
    for _ in range(500):
        key, one, other = ("".join(rng.choices(parts, k=rng.randrange(6))) for _ in range(3))
        text = json.dumps({key: [one, other]}, indent=rng.choice([None, 1]), ensure_ascii=False)
        assert split_reasoning(text) == ("", text)


@pytest.mark.parametrize("unit", ["a </think> ", '\\"', ' "', "`", "``a", " ", "~~"])
def test_a_megabyte_of_near_misses_comes_back_whole(unit):
    text = unit * (2**20 // len(unit)) + " a </think> b"
    assert split_reasoning(text) == ("", text)


def test_blank_means_that_nothing_shows():
    assert all(map(is_blank, ["", " \n", "\0\0", "\u200b\ufeff \u2060", "\u3164\ufe0f"]))
    assert not any(map(is_blank, ["\0a", ".", "\u200d🙂", "ก"]))
