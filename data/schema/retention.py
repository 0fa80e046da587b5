"""A customer-retention analysis, and a twin with the same structure whose words set another task.

Docstrings and descriptions are sent to the model. The enums come first, because an exact distribution is
exact only while no free text precedes its field.
"""

from typing import Literal

from pydantic import BaseModel, Field


class RetentionRisk(BaseModel):
    """Assess whether this telecom customer will leave."""

    risk_tier: Literal["CRITICAL", "HIGH", "MODERATE", "LOW"] = Field(description="Risk of leaving soon.")
    engagement_level: Literal["ENGAGED", "PASSIVE", "DISENGAGED"] = Field(description="Depth of product use.")
    churn_driver: Literal["PRICE", "QUALITY", "COMPETITOR", "NO_COMMITMENT", "POOR_FIT", "LIFE_CHANGE"] = (
        Field(description="Likeliest cause of leaving.")
    )
    outreach: Literal["CONTACT", "WAIT"] = Field(description="Whether staff should act now.")
    interventions: list[Literal["DISCOUNT", "UPGRADE", "CALL", "SURVEY"]] = Field(
        max_length=3, description="Steps to keep them."
    )
    confidence: float = Field(ge=0, le=1, description="Certainty of the assessment.")
    reasoning: str = Field(max_length=200, description="One short sentence of evidence.")


class RetentionOffer(BaseModel):
    """Design a promotion for this telecom customer."""

    discount_depth: Literal["MAXIMUM", "STRONG", "MODERATE", "MINIMAL"] = Field(
        description="How hard to discount."
    )
    message_tone: Literal["PLAYFUL", "NEUTRAL", "FORMAL"] = Field(description="Voice of the advert.")
    campaign_theme: Literal["SAVINGS", "SPEED", "NOVELTY", "FAMILY_TIME", "HOME_OFFICE", "TRAVEL"] = Field(
        description="Most appealing subject."
    )
    timing: Literal["WEEKDAY", "WEEKEND"] = Field(description="When the advert should go out.")
    channels: list[Literal["EMAIL", "TEXT", "LETTER", "APP"]] = Field(
        max_length=3, description="Where to show it."
    )
    budget_share: float = Field(ge=0, le=1, description="Share of the budget to spend.")
    slogan: str = Field(max_length=200, description="One short sentence of copy.")
