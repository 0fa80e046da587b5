"""What known models accept, by id. Taken from SDKs and published model profiles, not from live calls."""

import re
from dataclasses import dataclass
from typing import Literal

from driftbench_assets.study.settings import Model


@dataclass(frozen=True)
class Profile:
    efforts: tuple[str, ...] | None = None
    """The values of `reasoning_effort`, least first. None where they are not known."""
    thinks: bool = False
    """It reasons unless told not to."""
    sampling: Literal["free", "without_reasoning", "fixed"] = "free"
    """When it takes a temperature other than 1, or a `top_p`."""
    forced_tool: bool = True
    temperature_with_top_p: bool = True


_THREE = ("low", "medium", "high")
_FIVE = (*_THREE, "xhigh", "max")
_END = r"(?!\d)"
# The first pattern that matches the start of an id wins.
_PROFILES = {
    r"claude-[1-3]|claude-[a-z]+-4(-[01]\b|-\d{8}|@|$)": Profile(()),
    r"claude-(haiku|sonnet)-4[-.]5": Profile((), temperature_with_top_p=False),
    r"claude-[a-z]+-4[-.][56]": Profile((*_THREE, "max"), temperature_with_top_p=False),
    r"claude-[a-z]+-4[-.][7-9]": Profile(_FIVE, sampling="fixed"),
    r"claude-haiku-5[-.]5": Profile(_FIVE, True, "fixed"),
    rf"claude-((fable|mythos)-5[-.][1-9]|[a-z]+-5[-.][5-9]|[a-z]+-[6-9]){_END}": Profile(
        _FIVE, True, "fixed", forced_tool=False
    ),
    r"claude-[a-z]+-5": Profile(_FIVE, True, "fixed"),
    r"gpt-(3|4|5-chat)|chatgpt-4": Profile(()),
    r"o\d(-|$)": Profile(_THREE, True, "fixed"),
    r"gpt-5-pro": Profile(("high",), True, "fixed"),
    r"gpt-5(-|$)": Profile(("minimal", *_THREE), True, "fixed"),
    r"gpt-5\.\d-chat": Profile(("medium",), True, "fixed"),
    r"gpt-5\.\d-pro": Profile(("medium", "high", "xhigh"), True, "fixed"),
    r"gpt-5\.[1-4]": Profile(("none", *_FIVE), False, "without_reasoning"),
    r"gpt-6(\.\d)?-astra|gpt-6\.[1-9]-sol": Profile(_FIVE, True, "fixed"),
    r"gpt-(5\.|[6-9])": Profile(("none", *_FIVE), True, "without_reasoning"),
}
_OPEN_THINKERS = re.compile(r"gpt-oss|deepseek-r|qwq|qwen3(?!.*(instruct|coder))|gemini-(2\.5|[3-9])")
# As in openai/gpt-5, us.anthropic.claude-opus-5-v1:0 and ft:gpt-4o:team.
# No digit comes before `claude-`, since Qwen3-14B-Claude-Opus-4.7-Distill is no Claude.
_PREFIX = re.compile(r"^(.*/)?(ft:|([a-z-]+\.)*(anthropic|openai)\.|\D*(?=claude-))?")


def profile_of(model: Model) -> Profile:
    """An unknown model is taken to accept everything: its server has the last word."""
    name = _PREFIX.sub("", model.id.lower())
    if model.habits.is_hosted:
        for pattern, profile in _PROFILES.items():
            if re.match(pattern, name):
                return profile
    return Profile(thinks=bool(model.habits.server and _OPEN_THINKERS.match(name)))


def accepted_efforts(model: Model) -> tuple[str, ...] | None:
    """A gateway that serves one maker's model through the other's API translates efforts in its own way."""
    if ("claude" in model.id.lower()) != model.habits.has_claudes_rules:
        return None
    return profile_of(model).efforts
