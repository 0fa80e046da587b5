"""The variance pre-flight: would a cell's sessions be copies of each other?"""

from collections.abc import Sequence

from driftbench_assets.gate import Gate
from driftbench_assets.llm.types import Reply

PREFLIGHT_SAMPLES = 4


def variance_gate(preflight: Sequence[Reply], user_varies: bool = False) -> Gate:
    """Goes by the replies alone, since reasoning is not scored."""
    if all(reply.status == "refused" for reply in preflight):  # One filtered question must not end a cell.
        detail = "The provider refused the first question, so the variance could not be checked."
        return Gate("variance_preflight", False, None, 2, detail, blocking=False)
    distinct = len({reply.text.strip() for reply in preflight})
    if user_varies and distinct < 2 and preflight[0].text.strip():
        detail = "The samples of one prompt were alike, but the simulated user's messages differ by chat."
        return Gate("variance_preflight", True, distinct, 1, detail)
    detail = f"gave {distinct} distinct replies." if distinct >= 2 else _why_alike(preflight)
    return Gate(
        "variance_preflight", distinct >= 2, distinct, 2, f"{len(preflight)} samples of one prompt {detail}"
    )


def application_gate(preflight: Sequence[Reply], chats_differ: bool) -> Gate:
    """An application may be deterministic. Its chats are still a sample if their user messages are drawn."""
    replies = {
        (reply.text.strip(), *((call.name, call.arguments) for m in reply.messages for call in m.tool_calls))
        for reply in preflight
    }
    blocking = True
    if len(replies) >= 2:
        detail = f"gave {len(replies)} distinct replies."
    elif replies == {("",)}:
        detail = "gave neither text nor a tool call. Check what the function returns."
    elif chats_differ:
        blocking = False
        detail = "all gave the same reply, so the chats may differ only in the user's messages."
    else:
        detail = (
            "all gave the same reply, so the sessions would be copies of each other, and would count one "
            'chat many times. Set order = "counterbalanced", which gives each chat its own order of turns.'
        )
    detail = f"{len(preflight)} samples of one prompt {detail}"
    return Gate("variance_preflight", len(replies) >= 2, len(replies), 2, detail, blocking)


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
