"""For asking a judge or a simulated user: their settings, and untrusted text in their prompts.

All of it enters ledger keys, so any change makes studies pay again.
"""

import json
import re

from driftbench_assets.llm import compatibility
from driftbench_assets.llm.compatibility import profile_of
from driftbench_assets.study.settings import Model

# What starts a chat template's special token, as in <|im_end|> and [INST]; line breaks that JSON leaves.
_UNSAFE = re.compile(r"[<\x85\u2028\u2029\ud800-\udfff]|\[(?=/?[A-Za-z_]*[A-Z]{2}[A-Z_]*\])")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def as_data(value: object) -> str:
    """JSON on one line, so that no text can pose as a heading, another message or a special token."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", _to_json(value))


ANSWER_TOKENS = 300
_REASONING_KEYS = ("thinking", "think", "reasoning", "chat_template_kwargs")
_OFF = (False, "none", {"type": "disabled"}, {"effort": "none"}, {"enable_thinking": False})


def max_tokens(model: Model) -> int:
    """Reasoning counts toward the limit."""
    if budget := compatibility.thinking_budget(model.request):
        return budget + ANSWER_TOKENS
    switches = [model.request[key] for key in _REASONING_KEYS if key in model.request]
    switches += [model.reasoning_effort] if model.reasoning_effort else []
    reasons = any(each not in _OFF for each in switches) if switches else profile_of(model).thinks
    return compatibility.ROOM_TO_THINK if reasons else ANSWER_TOKENS


def temperature(model: Model, wanted: float) -> float:
    """`wanted`, unless the model accepts only 1."""
    own, at_1 = (set(compatibility.rejections(model, t, max_tokens(model), True)) for t in (wanted, 1))
    return 1.0 if own - at_1 else wanted
