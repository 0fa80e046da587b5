"""The settings that a model would reject, and the defaults that would distort its replies.

The profiles of known models are taken from SDKs and published model profiles, not from live calls.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

from driftbench_assets.llm import endpoints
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


ROOM_TO_THINK = 8192
"""The `max_tokens` below which default reasoning may leave no room for the answer."""
_THINKING_BUDGETS = ("budget_tokens", "thinking_budget", "thinking_token_budget", "max_tokens")
_OLLAMA_PORT, _VLLM_PORT = 11434, 8000


def thinking_budget(request: Mapping[str, Any]) -> int:
    """The reasoning tokens that a model's `request` asks for, under any server's name for them."""
    budgets = [
        thinking_budget(value) if isinstance(value, dict) else int(value)
        for name, value in request.items()
        if isinstance(value, dict) or (name in _THINKING_BUDGETS and isinstance(value, int | float))
    ]
    return max([0, *budgets])


def _requested(model: Model, table: str, field: str) -> object:
    settings = model.request.get(table)
    return settings.get(field) if isinstance(settings, dict) else None


def _effort(model: Model) -> object:
    own = None if "reasoning_effort" in model.omit else model.reasoning_effort
    return own or _requested(model, "reasoning", "effort")


def _can_stop_reasoning(model: Model) -> bool:
    return "none" in (accepted_efforts(model) or ()) and _effort_key_decides(model)


def _effort_key_decides(model: Model) -> bool:
    return "reasoning_effort" not in model.omit and "reasoning" not in model.request


def forces_tool(model: Model) -> bool:
    """Whether a schema reaches it as a tool that it must call."""
    return model.habits.schema.route is None and model.structured_output == "tool"


def rejections(model: Model, temperature: float, max_tokens: int, structured: bool) -> Iterator[str]:
    """Each is the rest of a sentence about the model, and then its remedies."""
    efforts = accepted_efforts(model)
    if model.reasoning_effort and efforts is not None and model.reasoning_effort not in efforts:
        other = (
            f', or set reasoning_effort = "{efforts[0]}" (it takes {", ".join(efforts)})' if efforts else ""
        )
        yield f"does not take the effort {model.reasoning_effort!r}. Remove `reasoning_effort`{other}."
    thinking = _requested(model, "thinking", "type") if model.habits.has_claudes_rules else None
    if structured and forces_tool(model) and (thinking == "enabled" or not profile_of(model).forced_tool):
        when = " while it thinks" if thinking == "enabled" else ""
        yield f'refuses a forced tool{when}. Set structured_output = "output_config".'
    if (budget := thinking_budget(model.request)) >= max_tokens:
        yield (
            f"may think for {budget:,} tokens, which count toward max_tokens ({max_tokens:,}). "
            f"Set max_tokens = {budget + max_tokens}, or lower the thinking budget in `request`."
        )
    yield from _sampling_rejections(model, temperature, thinking in ("enabled", "adaptive"))


def _sampling_rejections(model: Model, temperature: float, claude_thinks: bool) -> Iterator[str]:
    profile, effort = profile_of(model), _effort(model)
    reasons = effort != "none" if effort else profile.thinks
    said = f"cannot run at temperature {temperature:g}"
    if profile.sampling == "fixed":
        why, other = ": it accepts only its default", ""
    elif claude_thinks:
        why, other = " while it thinks", ", or remove `request.thinking`"
    elif profile.sampling == "without_reasoning" and reasons:
        why = " while it reasons"
        other = ', or set reasoning_effort = "none"' if _can_stop_reasoning(model) else ""
    else:
        if temperature > (most := model.habits.highest_temperature):
            maker = model.provider.capitalize()
            yield f"{said}: {maker} accepts 0 to {most:g}. Use temperature = {most:.1f}, or a lower one."
        elif temperature != 1 and "top_p" in model.request and not profile.temperature_with_top_p:
            yield f"{said} with a top_p. Remove `request.top_p`, or use temperature = 1.0."
        return
    if temperature != 1:
        yield f"{said}{why}. Use temperature = 1.0{other}."
    # Claude takes a high top_p while it thinks.
    if "top_p" in model.request and profile.sampling != "free":
        yield f"takes no top_p{why}. Remove `request.top_p`{other}."
    if "top_k" in model.request and model.habits.has_claudes_rules:
        yield f"takes no top_k{why}. Remove `request.top_k`{other}."


def warnings(model: Model, temperature: float, max_tokens: int, structured: bool) -> Iterator[str]:
    """In the same form as `rejections`."""
    chosen = _effort(model) or model.request.keys() & {"thinking", "think", "chat_template_kwargs"}
    is_forced = structured and forces_tool(model)
    if profile_of(model).thinks and not (chosen or is_forced) and max_tokens < ROOM_TO_THINK:
        efforts = accepted_efforts(model) or ()
        can_lower = len(efforts) > 1 and _effort_key_decides(model)
        other = f', or set reasoning_effort = "{efforts[0]}"' if can_lower else ""
        yield (
            f"thinks by default, and its thinking counts toward max_tokens ({max_tokens:,}), so replies may "
            f"come back cut off or empty. Set max_tokens = {ROOM_TO_THINK}{other}."
        )
    if model.habits.default_sampling or model.habits.is_imitated:
        yield from _server_warnings(model, temperature)


def _server_warnings(model: Model, temperature: float) -> Iterator[str]:
    address = urlsplit(endpoints.base_url(model))
    if address.hostname == "openrouter.ai":
        if _requested(model, "provider", "require_parameters") is None:
            yield (
                "is routed by OpenRouter, whose hosts ignore a temperature or schema that they do not "
                "support. Set request = { provider = { require_parameters = true } }."
            )
        return
    if temperature == 0 or "top_p" in model.request or _requested(model, "options", "top_p") is not None:
        return
    narrows = "which narrows the spread of its replies"
    whole = "request = { top_k = 0, top_p = 1.0 }"
    if model.habits.default_sampling:
        yield (
            f"is sampled by {model.habits.default_sampling}, {narrows}. "
            f"To sample at the temperature alone, set {whole}."
        )
    elif address.port == _OLLAMA_PORT:
        yield (
            f"seems to be served by Ollama, whose /v1 cannot turn off top_k 40, {narrows}. "
            "Call it through the `ollama` provider."
        )
    elif profile_of(model).efforts is None and ("/" in model.id or address.port == _VLLM_PORT):
        yield (
            f"may be served by vLLM, which applies the top_k and top_p of the model's "
            f"generation_config.json, {narrows}. To sample at the temperature alone there, set {whole}."
        )
