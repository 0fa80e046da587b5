"""The keys that every study file has, as validated models. Each experiment adds a section of its own."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    ValidationInfo,
    create_model,
    model_validator,
)

from driftbench_assets.study import request_settings
from driftbench_assets.study.services import PROVIDERS


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    # A study saved on Windows may use backslashes.
    return (folder / Path(str(path).replace("\\", "/")).expanduser()).resolve()


def _known_provider(provider: str) -> str:
    if provider in PROVIDERS:
        return provider
    raise ValueError(f"unknown provider {provider!r}; use one of {', '.join(PROVIDERS)}")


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


_SENT_TO_THE_MODEL = {
    "provider",
    "id",
    "reasoning_effort",
    "structured_output",
    "schema_in_prompt",
    "request",
    "omit",
    "version",
}
_APPLICATION_KEYS = {"provider", "id", "version", "concurrency", "timeout_seconds", "on_request"}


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
    version: Name | None = None
    """Of an application. Its replies are reused until this changes."""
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
    on_request: bool = False
    """Whether `run` calls it only when `--model` names it."""
    request: Annotated[dict[str, JsonValue], AfterValidator(request_settings.in_key_order)] = {}
    omit: Annotated[list[str], AfterValidator(lambda fields: sorted(set(fields)))] = []
    headers: Annotated[dict[str, str], BeforeValidator(request_settings.checked_headers)] = {}
    """Each header's name, and the environment variable that holds its value."""
    _source: Path = PrivateAttr(Path())

    @property
    def is_application(self) -> bool:
        return self.provider == "python"

    @property
    def source(self) -> Path:
        """An application's `file.py:function`. Only `id`, which holds no folder, enters keys and locks."""
        return self._source

    @property
    def identity(self) -> JsonValue:
        """What shapes its replies, for receipts and the lock. Addresses, prices and limits do not."""
        return self.model_dump(include=_SENT_TO_THE_MODEL, exclude_defaults=True)

    def __hash__(self) -> int:
        return hash((self.provider, self.id))  # a model is a cache key, and its tables have no hash

    @model_validator(mode="after")
    def _fits_an_application(self, info: ValidationInfo) -> Self:
        if not self.is_application:
            if self.version:
                raise ValueError('`version` is for provider = "python"; a model\'s `id` names its version')
            return self
        if not re.fullmatch(r".+\.py:\w+", self.id):
            raise ValueError('`id` names a file and a function in it, as in id = "app.py:reply"')
        if not self.version:
            raise ValueError(
                'an application needs a `version`, such as version = "1". Its replies are reused until you '
                "change that"
            )
        if unused := sorted(self.model_fields_set - _APPLICATION_KEYS):
            raise ValueError(f"`{unused[0]}` has no effect on an application, which calls its own model")
        self._source = _beside_study(Path(self.id), info)
        return self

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


S = TypeVar("S", bound=Section)


class Extensions(Section):
    """Read first, since the experiments decide which other keys there are."""

    experiments: list[InputPath] = []
    """The user's own, each as `file.py:Class`."""


class StudySettings(Extensions):
    name: Annotated[str, Field(min_length=1, max_length=60)]
    seed: Annotated[int, Field(ge=0)] = 1
    analysis_seed: Annotated[int, Field(ge=0)] = 1
    budget_usd: Amount | None = None
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    ledger: str | None = None
    models: dict[Name, Model] = {}
    embedders: dict[Name, Embedder] = {}
    compare: Section = Section()
    """For each measure, how much worse a new model may be before `compare` calls it a regression."""

    @property
    def primary_embedder(self) -> str:
        return next(iter(self.embedders))

    @property
    def on_request(self) -> list[str]:
        return [name for name, model in self.models.items() if model.on_request]

    def has_section(self, name: str) -> bool:
        return getattr(self, _field_name(name), None) is not None

    def section(self, name: str, kind: type[S]) -> S:
        """The settings of an experiment that the study has."""
        found = getattr(self, _field_name(name))
        assert isinstance(found, kind)
        return found


def _field_name(section: str) -> str:
    return f"{section}_" if hasattr(BaseModel, section) else section


def settings_class(
    sections: Mapping[str, type[Section]], tolerances: Mapping[str, tuple[float, bool]]
) -> type[StudySettings]:
    """`tolerances` are the keys of [compare], each with its default and whether it is a share."""
    keys: dict[str, Any] = {
        name: (Share if is_share else Amount, default) for name, (default, is_share) in tolerances.items()
    }
    compare = create_model("Tolerances", __base__=Section, **keys)
    fields: dict[str, Any] = {
        _field_name(name): (kind | None, Field(default=None, alias=name)) for name, kind in sections.items()
    }
    return create_model("StudySettings", __base__=StudySettings, compare=(compare, compare()), **fields)
