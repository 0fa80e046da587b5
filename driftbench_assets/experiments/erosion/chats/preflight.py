"""The variance pre-flight: would a cell's sessions be copies of each other?"""

from collections.abc import Sequence

from driftbench_assets.gate import Gate
from driftbench_assets.llm.types import Reply

PREFLIGHT_SAMPLES = 4


def variance_gate(preflight: Sequence[Reply]) -> Gate:
    """Goes by the replies alone, since reasoning is not scored."""
    if all(reply.status == "refused" for reply in preflight):  # One filtered question must not end a cell.
        detail = "The provider refused the script's first question, so the variance could not be checked."
        return Gate("variance_preflight", False, None, 2, detail, blocking=False)
    distinct = len({reply.text.strip() for reply in preflight})
    detail = f"gave {distinct} distinct replies." if distinct >= 2 else _why_alike(preflight)
    return Gate(
        "variance_preflight", distinct >= 2, distinct, 2, f"{len(preflight)} samples of one prompt {detail}"
    )


def allows_chats(preflight: Sequence[Reply]) -> bool:
    gate = variance_gate(preflight)
    return gate.passed or not gate.blocking


def _why_alike(preflight: Sequence[Reply]) -> str:
    reasoned = [reply for reply in preflight if reply.reasoning]
    if preflight[0].text.strip():
        return (
            f"all gave the same reply{', reasoning aside' if reasoned else ''}, so the sessions would be "
            "copies of each other. Raise the temperature or max_tokens."
        )
    if cut_off := sum(reply.status == "cut_off" for reply in reasoned):
        return (
            f"gave no reply: {cut_off} were cut off at `max_tokens` while the model was still reasoning. "
            "Raise `max_tokens`, or have the model reason less with `reasoning_effort` or `request`."
        )
    if reasoned:
        return (
            "gave reasoning and no reply. The server may leave the answer in `reasoning_content`: check its "
            "reasoning parser, or have the model reason less with `reasoning_effort` or `request`."
        )
    statuses = ", ".join(sorted({f"`{reply.status}`" for reply in preflight}))
    return f"gave no text, with the status {statuses}. Check the model and the script, or raise `max_tokens`."
