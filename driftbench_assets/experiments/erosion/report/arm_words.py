"""An arm in plain words."""

from driftbench_assets.experiments.erosion.settings import REMINDER_ARM
from driftbench_assets.report.selection import Tables, facts
from driftbench_assets.report.wording import quoted

_BUILT_IN = {
    "control": "told the context once",
    "treatment": "reminded on every turn",
    "system": "the context as its system prompt",
}
_SET_UPS = {
    "control": "the instructions given once",
    "treatment": "a reminder on every turn",
    "system": "the instructions as a system prompt",
    "no_context": "no instructions",
    "amnesiac_control": "no memory of earlier turns",
}


def described(tables: Tables, arm: str) -> str:
    """Its name, with what it sends."""
    reminder = REMINDER_ARM.fullmatch(arm)
    about = f"reminded every {reminder[1]} turns" if reminder else _BUILT_IN.get(arm)
    about = facts(tables, "arm.").get(arm, about)
    return f"{arm} ({about})" if about else arm


def opens_as_control(arm: str) -> bool:
    """Whether its first turn is the context and then the user's words."""
    same = ("control", "treatment", "control_filler", "amnesiac_control")
    return arm in same or bool(REMINDER_ARM.fullmatch(arm))


def reminds(tables: Tables, arm: str) -> bool:
    return arm == "treatment" or bool(REMINDER_ARM.fullmatch(arm)) or arm in facts(tables, "reminder_every.")


def set_up(tables: Tables, arm: str) -> str:
    """For a reader who has never heard of arms: what it sends, and then its name."""
    reminder = REMINDER_ARM.fullmatch(arm)
    about = f"a reminder every {reminder[1]} turns" if reminder else _SET_UPS.get(arm)
    if own := facts(tables, "arm.").get(arm):
        return f"the set-up {quoted(arm)} ({own})"
    return f"{about} ({quoted(arm)})" if about else f"the set-up {quoted(arm)}"
