"""Whether an application's code, or a local model's folder, is still what gave its recorded replies."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from driftbench_assets.hashing import digest
from driftbench_assets.inputs.user_code import split_source
from driftbench_assets.inputs.user_modules import hashes_now
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CALLS
from driftbench_assets.llm.providers.application import served_as
from driftbench_assets.llm.providers.function import file_hash
from driftbench_assets.llm.providers.local.checkpoint import weights_mark
from driftbench_assets.study.settings import Model

_NEVER = datetime.max


@dataclass(frozen=True)
class Edit:
    """Why a model must not be called: what would answer is not what its name and version stand for."""

    refusal: str
    replies_stand: bool = False
    """Whether its recorded replies may still be read, as those of an earlier release."""


def application_note(name: str, model: Model) -> str:
    return (
        f"`{name}` is your application ({model.id}, version {model.version}). Its spending is outside the "
        "budget, and it is given neither the temperature nor `max_tokens`."
    )


def find_edits(models: Mapping[str, Model], ledger: Ledger | None) -> dict[str, Edit]:
    records = {name: _Record(name, model, ledger) for name, model in models.items() if model.is_application}
    edits = {name: _code_edit(record, records.values()) for name, record in records.items()}
    if ledger:
        edits |= {name: _new_weights(name, each, ledger) for name, each in models.items() if each.is_local}
    return {name: edit for name, edit in edits.items() if edit}


def _code_edit(own: "_Record", records: Iterable["_Record"]) -> Edit | None:
    """Of the versions that name one function, today's code belongs to the last to be first called."""
    model = own.model
    others = [
        each for each in records if each.model.source == model.source and each.model.version != model.version
    ]
    later = [each for each in others if each.first_call > own.first_call and not each.change]
    if own.change and not later:
        return Edit(own.change)
    for other in later:
        if own.change or not other.is_waiting:
            return Edit(
                f"The calls that `{own.name}` still lacks would go to the code of `{other.name}`, a later "
                "version of the same function. Finish its run with the old code and without that section, or "
                "name a copy of the old code in a section of its own.",
                replies_stand=True,
            )
    for other in others:
        if other.first_call == own.first_call == _NEVER and not (other.is_waiting or own.is_waiting):
            first, second = sorted([own.name, other.name])
            return Edit(
                f"`{first}` and `{second}` name the same function under different versions, and the "
                "ledger has no replies of either, so both would get today's code. Restore the ledger that "
                "holds the old version's replies, or name a copy of the old code in its `id`. To call the "
                "new version later, set on_request = true for it."
            )
    return None


def _new_weights(name: str, model: Model, ledger: Ledger) -> Edit | None:
    """A reply with no record of its weights counts as unchanged, and so does a folder that is gone."""
    if not (today := weights_mark(Path(model.id).expanduser())):
        return None
    query = sa.select(CALLS.c.response).where(
        CALLS.c.endpoint == "local", CALLS.c.served_model == model.id, ~CALLS.c.response.contains(today)
    )
    if not any("weights" in json.loads(response) for (response,) in ledger.scan(query)):
        return None
    return Edit(
        f"The weights of `{name}` have changed since replies were recorded from {model.id}. To test the new "
        "ones, move them to a new folder and name that as `id`. The old replies need no folder."
    )


class _Record:
    """The code behind the replies of one version. A reply may lack a record of its imports."""

    def __init__(self, name: str, model: Model, ledger: Ledger | None) -> None:
        self.name, self.model = name, model
        self._served: set[str] = set()
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._has_imports = False
        self.first_call = _NEVER
        query = sa.select(*CALLS.c["served_model", "called_at", "response"]).where(
            CALLS.c.model == name,
            CALLS.c.endpoint == model.id,
            CALLS.c.served_model.startswith(served_as(model, "").removesuffix(")"), autoescape=True),
        )
        for served, called_at, response in ledger.scan(query) if ledger else ():
            self._served.add(served)
            self.first_call = min(self.first_call, called_at)
            if (imports := json.loads(response).get("imports")) is not None:
                self._has_imports = True
                for file, hashed in imports.items():
                    self._imports[file].add(hashed)

    @property
    def is_waiting(self) -> bool:
        """Whether it is declared ahead, for a release that is still to come."""
        return self.model.on_request and not self._served

    @cached_property
    def change(self) -> str | None:
        """What changed, and what to do about it."""
        model, file = self.model, split_source(self.model.source)[0]
        if not (self._served and file.is_file()):  # Recorded replies need no file.
            return None
        own, today = file_hash(model), hashes_now(file, self._imports)
        changed = [file.name] if self._served != {served_as(model, own)} else []
        if self._has_imports:
            changed += (name for name, hashed in today.items() if self._imports[name] != {hashed})
        mark = digest([model.version, own, sorted(today.items())])[:8]
        if not changed or mark == model.accept_edit:
            return None
        return (
            f"The code of `{self.name}` has changed ({', '.join(changed)}) since replies were recorded "
            f"under version {model.version}. To test the new code, change `version`. If the edit cannot "
            f'affect a reply, set accept_edit = "{mark}" in [models.{self.name}].'
        )


def records_imports(ledger: Ledger, call_id: str) -> bool:
    return "imports" in json.loads(ledger.stored([call_id])[call_id]["response"])
