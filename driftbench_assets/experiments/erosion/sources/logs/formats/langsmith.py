"""LangSmith's runs, one by one or with their `child_runs` inside them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_seconds,
    as_text,
    chat_key_of,
    objects,
    parsed,
    plain_values,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.spans import NO_KIND, Kind, Span, Trace
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in

NO_MESSAGES = "no run has inputs or outputs. Export them too, and see that LANGSMITH_HIDE_INPUTS is not set."
_KINDS: dict[str, Kind] = {"llm": "model", "tool": "tool", "retriever": "other", "embedding": "other"}
_NOT_EXPORTED = Loss("call", "a run whose child runs are not in the log")


def matches(value: dict[str, Any]) -> bool:
    return "run_type" in value and bool(value.keys() & {"inputs", "outputs", "trace_id"})


def traces(values: Iterable[tuple[str, dict[str, Any]]], own: LogFields) -> Iterator[Trace]:
    runs: dict[str, tuple[str, dict[str, Any]]] = {}
    for where, value in values:
        waiting = [value]
        while waiting:
            run = waiting.pop()
            name = str(run.get("id") or f"run-{len(runs) + 1}")
            runs[name] = where, run
            waiting += [{"parent_run_id": name} | child for child in reversed(objects(run.get("child_runs")))]
    found = defaultdict(list)
    for name, (where, run) in runs.items():
        found[_trace_of(name, runs)].append((run, _span(run, where, runs)))
    for name, members in found.items():
        about = [_about(run) for run, span in sorted(members, key=lambda one: bool(one[1].parent))]
        keys = (value_at(one, own.chat) if own.chat else chat_key_of(one) for one in about)
        yield Trace(
            name, next(filter(None, keys), None), [span for _, span in members], plain_values(about[0])
        )


def _trace_of(name: str, runs: dict[str, tuple[str, dict[str, Any]]]) -> str:
    for _ in runs:
        run = runs[name][1] if name in runs else {}
        if run.get("trace_id") or not run.get("parent_run_id"):
            return str(run.get("trace_id") or name)
        name = str(run["parent_run_id"])
    return name


def _about(run: dict[str, Any]) -> dict[str, Any]:
    """A run's own `session_id` is left out: it names the project, and no conversation."""
    metadata = value_at(run.get("extra"), "metadata") or run.get("metadata")
    return {key: run.get(key) for key in ("id", "name", "start_time", "tags")} | {"metadata": metadata}


def _span(run: dict[str, Any], where: str, runs: dict[str, Any]) -> Span:
    kind = _KINDS.get(str(run.get("run_type")), "other" if run.get("parent_run_id") else "root")
    inputs, outputs = parsed(run.get("inputs")), parsed(run.get("outputs"))
    if kind == "tool":
        outputs = value_at(outputs, "output", outputs)
    elif kind == "model":
        inputs, outputs = value_at(inputs, "prompts", inputs), first_generation(outputs)
    children = run.get("child_run_ids")
    is_partial = isinstance(children, list) and children and not any(str(one) in runs for one in children)
    return Span(
        kind,
        where,
        run.get("id"),
        run.get("parent_run_id"),
        as_text(run.get("name")),
        as_seconds(run.get("start_time"), False),
        inputs,
        outputs,
        tools=definitions_in(value_at(run.get("extra"), "invocation_params"), inputs),
        call_id=value_at(run.get("extra"), "tool_call_id"),
        failed=bool(run.get("error")),
        lost=(NO_KIND,)
        if not run.get("run_type")
        else (_NOT_EXPORTED,) * bool(is_partial and kind == "root"),
    )


def first_generation(outputs: object) -> object:
    """LangChain's result has a list of candidates for each prompt. Any other output is unchanged."""
    found = value_at(outputs, "generations")
    while found and isinstance(found, list):
        found = found[0]
    return (found.get("message") or found.get("text")) if isinstance(found, dict) else outputs
