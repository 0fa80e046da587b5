"""What is said of an application, and whether its code is still the code that gave its recorded replies."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from driftbench_assets.hashing import digest
from driftbench_assets.inputs.user_code import split_source
from driftbench_assets.inputs.user_modules import UserModules, hashes_now
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CALLS
from driftbench_assets.llm.providers.python.function import file_hash
from driftbench_assets.llm.providers.python.provider import served_as
from driftbench_assets.study.settings import Model


@dataclass(frozen=True)
class Edit:
    """A change to an application's code since replies were recorded under its `version`."""

    what: str
    remedy: str
    successor: str | None
    """A later section that names today's code. The recorded replies then stand for the old code."""

    @property
    def refusal(self) -> str:
        if not self.successor:
            return f"{self.what} {self.remedy}"
        return (
            f"{self.what} The calls that it still lacks would go to the code of `{self.successor}`. Finish "
            "its run with the old code, or name a copy of that code in a section of its own."
        )


def application_note(name: str, model: Model) -> str:
    return (
        f"`{name}` is your application ({model.id}, version {model.version}). Its spending is outside the "
        "budget, and it is given neither the temperature nor `max_tokens`."
    )


def find_edits(applications: Mapping[str, Model], ledger: Ledger) -> dict[str, Edit]:
    records = {name: _Record(name, model, ledger) for name, model in applications.items()}
    changes = {name: change for name, record in records.items() if (change := record.change())}

    def successor(old: str) -> str | None:
        for name, model in applications.items():
            is_release = (
                model.source == applications[old].source and model.version != applications[old].version
            )
            if is_release and name not in changes and records[name].first_call > records[old].first_call:
                return name
        return None

    return {name: Edit(*change, successor(name)) for name, change in changes.items()}


class _Record:
    """The code behind the replies of one version. A reply may lack a record of its imports."""

    def __init__(self, name: str, model: Model, ledger: Ledger) -> None:
        self._name, self._model = name, model
        self._served: set[str] = set()
        self._imports: dict[str, set[str]] = defaultdict(set)
        self.first_call = datetime.max
        query = sa.select(*CALLS.c["served_model", "called_at", "response"]).where(
            CALLS.c.model == name,
            CALLS.c.endpoint == model.id,
            CALLS.c.served_model.startswith(served_as(model, "").removesuffix(")"), autoescape=True),
        )
        for served, called_at, response in ledger.scan(query):
            self._served.add(served)
            self.first_call = min(self.first_call, called_at)
            for file, hashed in json.loads(response).get("imports", {}).items():
                self._imports[file].add(hashed)

    def change(self) -> tuple[str, str] | None:
        """What changed, and what to do about it."""
        model, file = self._model, split_source(self._model.source)[0]
        if not (self._served and file.is_file()):  # Recorded replies need no file.
            return None
        own, today = file_hash(model), hashes_now(file, list(self._imports))
        changed = [file.name] if self._served != {served_as(model, own)} else []
        changed += (name for name, hashed in today.items() if self._imports[name] != {hashed})
        if not changed:
            return None
        mark = digest([model.version, own, sorted((today | UserModules(file).hashes()).items())])[:8]
        if mark == model.accept_edit:
            return None
        return (
            f"The code of `{self._name}` has changed ({', '.join(changed)}) since replies were recorded "
            f"under version {model.version}.",
            "To test the new code, change `version`. If the edit cannot affect a reply, set "
            f'accept_edit = "{mark}" in [models.{self._name}].',
        )


def records_imports(ledger: Ledger, call_id: str) -> bool:
    return "imports" in json.loads(ledger.stored([call_id])[call_id]["response"])
