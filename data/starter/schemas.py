"""Two wordings of one structured output. Docstrings and descriptions are sent to the model.

Enums and bools are what is measured. Put them before any free text, which would sway them.
"""

from typing import Literal

from pydantic import BaseModel, Field


class Triage(BaseModel):
    """Triage of a message from a cyclist."""

    queue: Literal["ops", "fin", "res"] = Field(description="The queue for this message.")


class ClearTriage(BaseModel):
    """Triage of a message from a cyclist."""

    topic: Literal["breakdown", "payment", "booking"] = Field(
        description="breakdown if the bike is broken, payment for charges and refunds, booking for dates."
    )
