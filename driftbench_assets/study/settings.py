"""The study file's keys, as validated models. `loading.load_study` reads one from disk."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    model_validator,
)

from driftbench_assets.study import request_settings
from driftbench_assets.study.services import PROVIDERS

Method = Literal["sampled", "exact"]
DerivedVariant = Literal["names_only", "vacuous", "reordered"]
ARMS = ("control", "treatment", "control_filler", "amnesiac_control", "system", "no_context")
REMINDER_ARM = re.compile(r"remind_every_([1-9][0-9]*)")


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    # A study saved on Windows may use backslashes.
    return (folder / Path(str(path).replace("\\", "/")).expanduser()).resolve()


def _known_provider(provider: str) -> str:
    if provider in PROVIDERS:
        return provider
    raise ValueError(f"unknown provider {provider!r}; use one of {', '.join(PROVIDERS)}")


def _known_arm(arm: str) -> str:
    if arm in ARMS or REMINDER_ARM.fullmatch(arm):
        return arm
    raise ValueError(f"unknown arm {arm!r}; use {', '.join(ARMS)} or remind_every_<k>")


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


InputPath = Annotated[Path, Field(strict=False), AfterValidator(_beside_study)]
Name = Annotated[str, Field(min_length=1, max_length=120)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Price(Section):
    """US dollars per million tokens. `llm.pricing` has the defaults for the cache rates."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None


class Model(Section):
    provider: Annotated[str, AfterValidator(_known_provider)]
    id: Name
    base_url: str | None = None
    api_key_env: str | None = None
    concurrency: Count | None = None
    usd_per_mtok: Price | None = None
    context_tokens: Count | None = None
    timeout_seconds: Annotated[float, Field(gt=0)] = 600
    max_attempts: Count = 10
    reasoning_effort: str | None = None
    structured_output: Literal["tool", "output_config"] = "tool"
    schema_in_prompt: bool | None = None
    history_check: Literal["block", "warn"] = "block"
    request: Annotated[dict[str, JsonValue], AfterValidator(request_settings.in_key_order)] = {}
    omit: Annotated[list[str], AfterValidator(lambda fields: sorted(set(fields)))] = []
    headers: Annotated[dict[str, str], BeforeValidator(request_settings.checked_headers)] = {}
    """Each header's name, and the environment variable that holds its value."""

    def __hash__(self) -> int:
        return hash((self.provider, self.id))  # a model is a cache key, and its tables have no hash

    @model_validator(mode="after")
    def _keeps_the_treatment(self) -> Self:
        has_price = self.usd_per_mtok is not None
        request_settings.check(self.provider, self.request, self.omit, bool(self.headers), has_price)
        if self.reasoning_effort and "reasoning_effort" in self.omit:
            raise ValueError("reasoning_effort is both set and in `omit`; keep one")
        return self


class Embedder(Section):
    id: Name
    long_text: Literal["chunk", "truncate"] = "chunk"
    prefix: str | None = None


class CorpusGates(Section):
    centroid_distance: Annotated[float, Field(ge=0, le=2)] = 0.15
    probe_accuracy: Share = 0.85


class ErosionRun(Section):
    model: Name
    temperature: Temperature
    arms: Annotated[list[Annotated[str, AfterValidator(_known_arm)]], Field(min_length=1)]
    sessions: Count
    confirmatory: bool = True


class Transcripts(Section):
    name: Name
    path: InputPath


class Rule(Section):
    """A house rule. Phrases ignore letter case; `must_contain` is met by any one of them."""

    name: Name
    must_contain: list[Name] | None = None
    must_not_contain: list[Name] | None = None
    must_match: Pattern | None = None
    must_not_match: Pattern | None = None

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        conditions = (self.must_contain, self.must_not_contain, self.must_match, self.must_not_match)
        if sum(map(bool, conditions)) != 1:
            raise ValueError("give exactly one of must_contain, must_not_contain, must_match, must_not_match")
        return self


class Erosion(Section):
    institutional: InputPath
    generic: InputPath
    context: InputPath | None = None
    script: InputPath | None = None
    filler: InputPath | None = None
    turns: Count = 20
    max_tokens: Count = 4096
    order: Literal["fixed", "counterbalanced"] = "fixed"
    gates: CorpusGates = CorpusGates()
    equivalence: Annotated[float, Field(gt=0)] = 0.01
    runs: list[ErosionRun] = []
    transcripts: list[Transcripts] = []
    rules: list[Rule] = []

    @model_validator(mode="after")
    def _has_chats(self) -> Self:
        if not self.runs and not self.transcripts:
            raise ValueError("add at least one [[erosion.runs]] or [[erosion.transcripts]]")
        if self.runs and self.script is None:
            raise ValueError("[[erosion.runs]] needs a `script` of user messages")
        return self


class SchemaRun(Section):
    model: Name
    temperature: Temperature
    method: Method = "sampled"
    samples: Count = 20
    batch: bool = False
    confirmatory: bool = True


class Telco(Section):
    """Prompts drawn from the Telco Customer Churn table; with no `path` it is downloaded."""

    path: InputPath | None = None
    customers: Count = 50


class Schema(Section):
    # `file.py:Class` or a JSON Schema file. The whole string resolves as a path.
    baseline: InputPath
    variants: list[DerivedVariant] = ["names_only", "vacuous"]
    custom: dict[Name, InputPath] = {}
    prompts: InputPath | None = None
    telco: Telco | None = None
    labels: Annotated[list[InputPath], Field(max_length=2)] = []
    max_tokens: Count = 1024
    min_validity: Share = 0.9
    equivalence: Annotated[float, Field(gt=0)] = 0.02
    runs: Annotated[list[SchemaRun], Field(min_length=1)]

    @property
    def variant_names(self) -> list[str]:
        return ["baseline", *self.variants, *self.custom]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.prompts is None) == (self.telco is None):
            raise ValueError("give exactly one of `prompts` and `telco`")
        if len(set(self.variant_names)) != len(self.variant_names):
            raise ValueError(f"a variant's name is used twice: {', '.join(self.variant_names)}")
        return self


class Tolerances(Section):
    """How much worse a new model may be before `compare` calls it a regression."""

    margin: Amount = 0.02
    decay: Amount = 0.02
    compliance: Share = 0.05
    answered: Share = 0.15
    accuracy: Share = 0.05
    validity: Share = 0.02


class Study(Section):
    name: Annotated[str, Field(min_length=1, max_length=60)]
    seed: Annotated[int, Field(ge=0)] = 1
    analysis_seed: Annotated[int, Field(ge=0)] = 1
    budget_usd: Amount | None = None
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    ledger: str | None = None
    models: dict[Name, Model] = {}
    embedders: dict[Name, Embedder] = {}
    erosion: Erosion | None = None
    schema_: Schema | None = Field(default=None, alias="schema")
    compare: Tolerances = Tolerances()

    @property
    def primary_embedder(self) -> str:
        return next(iter(self.embedders))
