"""The one retry policy: which failures earn another attempt, how soon, and what to tell the user."""

import math
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.llm import endpoints
from driftbench_assets.study.spec import Model

FIRST_DELAY_SECONDS = 0.25
_LONGEST_DELAY_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 600.0
_NO_QUOTA = re.compile(r"insufficient_quota|spend_limit_reached|billing_error|credit balance is too low")
_TOO_LONG = re.compile(r"context[ _](length|window|size)|prompt (is )?too long", re.IGNORECASE)

Kind = Literal[
    "rate_limited", "server", "unreachable", "unanswered", "quota", "key", "not_found", "bad_request"
]


@dataclass(eq=False)
class AttemptFailed(Exception):
    """`unanswered` is a timeout, a dropped connection or a garbled reply: it may have been billed."""

    kind: Kind
    detail: str
    retry_after: float | None = None

    @property
    def is_final(self) -> bool:
        return self.kind in ("quota", "key", "not_found", "bad_request")


def from_status(status: int, text: str, headers: Mapping[str, str] | None = None) -> AttemptFailed:
    kind: Kind
    if status == 402 or _NO_QUOTA.search(text):
        kind = "quota"
    elif status == 429:
        kind = "rate_limited"
    elif status in (401, 403):
        kind = "key"
    elif status == 404:
        kind = "not_found"
    elif status in (408, 409, 499) or (status >= 500 and status != 501 and not _TOO_LONG.search(text)):
        kind = "server"
    else:
        kind = "bad_request"
    return AttemptFailed(kind, f"HTTP {status}: {text}", _retry_after(headers or {}))


def from_transport(error: BaseException) -> AttemptFailed:
    """Sorts an httpx error, bare or wrapped by an SDK. Only a connection never opened is surely free."""
    if type(error).__name__ in ("APIConnectionError", "APITimeoutError"):
        error = error.__cause__ or error
    never_sent = type(error).__name__ in ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")
    return AttemptFailed(
        "unreachable" if never_sent else "unanswered", f"{type(error).__name__} {error}".strip()
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif (value := headers.get("retry-after", ""))[:1].isalpha():
            seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
        else:
            seconds = float(value)
    except (ValueError, TypeError):
        return None
    return min(seconds, _LONGEST_RETRY_AFTER_SECONDS) if math.isfinite(seconds) else None


def delay(failures: int, retry_after: float | None = None) -> float:
    backoff = min(FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 20), _LONGEST_DELAY_SECONDS)
    return max(retry_after or 0.0, 0.0) + backoff * random.uniform(0.5, 1.0)


def explain(name: str, model: Model, failure: AttemptFailed, attempts: int = 1) -> DriftBenchError:
    """The error that ends a model's calls."""
    detail = " ".join(endpoints.redact(failure.detail, model).split())[:500]
    said = f"Model {name!r} at {endpoints.public_url(model)}"
    if failure.kind == "key":
        variable = endpoints.shown_key_variable(model)
        return InputError(
            f"{said} did not accept the API key ({detail}). Check {variable} in the environment or .env."
        )
    if failure.kind == "quota":
        return DriftBenchError(
            f"{said} is out of quota or credit ({detail}). Raise the limit or add credit with the provider, "
            "then run again; recorded replies are kept."
        )
    if failure.kind == "not_found":
        pull = f", or fetch the model with `ollama pull {model.id}`" if model.provider == "ollama" else ""
        return InputError(f"{said} was not found ({detail}). Check its id and base_url{pull}.")
    if failure.kind == "bad_request":
        return InputError(f"{said} rejected the request ({detail}). {_remedy(detail)}")
    remedy = {
        "unreachable": "Check that the server is running and that base_url is right",
        "rate_limited": "Lower the model's `concurrency` or wait",
        "unanswered": "Check the server, or raise the model's `timeout_seconds`",
    }.get(failure.kind, "Wait for the server to recover")
    return DriftBenchError(
        f"{said} gave no usable reply in {attempts} attempts (the last: {detail}). {remedy}, "
        "then run again; recorded replies are kept."
    )


def _remedy(detail: str) -> str:
    if _TOO_LONG.search(detail):
        return "The chat does not fit the context: lower `turns` or `max_tokens`, or raise `context_tokens`."
    if "tool_choice" in detail:
        return 'Set structured_output = "output_config" for this model.'
    if "temperature" in detail:
        return "Use a temperature that the model accepts; DriftBench never drops or clamps it."
    return "Change the setting that the server names in the study file."
