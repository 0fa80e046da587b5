"""What `plan`, `run` and the report say of an application."""

from contextlib import suppress

import sqlalchemy as sa

from driftbench_assets.errors import InputError
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CALLS
from driftbench_assets.llm.providers.python.function import file_hash
from driftbench_assets.llm.providers.python.provider import served_as
from driftbench_assets.study.settings import Model


def application_notes(name: str, model: Model, ledger: Ledger | None) -> list[str]:
    notes = [
        f"`{name}` is your application ({model.id}, version {model.version}). Its spending is outside the "
        "budget, and it is given neither the temperature nor `max_tokens`."
    ]
    with suppress(InputError):  # Recorded replies need no file.
        if ledger and _has_older_replies(name, model, ledger):
            notes.append(
                f"Warning: the file of `{name}` has changed since replies were recorded under version "
                f"{model.version}, and those still count. To test the new code, change `version`."
            )
    return notes


def _has_older_replies(name: str, model: Model, ledger: Ledger) -> bool:
    served = CALLS.c.served_model
    query = sa.select(served).where(
        CALLS.c.model == name,
        CALLS.c.endpoint == model.id,
        served.startswith(served_as(model, "").removesuffix(")"), autoescape=True),
        served != served_as(model, file_hash(model)),
    )
    with ledger.reading() as connection:
        return connection.execute(query.limit(1)).first() is not None
