"""The structured output under test. The class's docstring and the descriptions are sent to the model.

Enums and bools come first: they are what is measured, and free text before them would sway them.
"""

from typing import Literal

from pydantic import BaseModel, Field


class Triage(BaseModel):
    """Triage of a message from a cyclist."""

    urgency: Literal["high", "normal", "low"] = Field(
        description="high if someone is hurt or stranded, normal for bookings and payments, otherwise low."
    )
    send_van: bool = Field(description="Whether the rider needs roadside help.")
    summary: str = Field(max_length=40, description="The request in a few words.")
