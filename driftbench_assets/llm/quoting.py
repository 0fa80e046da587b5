"""Puts untrusted text into a prompt. It is part of ledger keys, so any change makes studies pay again."""

import json
import re

# What starts a chat template's special token, as in <|im_end|> and [INST]; line breaks that JSON leaves.
_UNSAFE = re.compile(r"[<\x85\u2028\u2029\ud800-\udfff]|\[(?=/?[A-Za-z_]*[A-Z]{2}[A-Z_]*\])")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def as_data(value: object) -> str:
    """JSON on one line, so that no text can pose as a heading, another message or a special token."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", _to_json(value))
