"""The labels that a reviewing model can assign, and the schemas that validate its replies."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

LABEL = "model-labelled"
"""Displayed wherever a reviewing model's output is shown."""

# These descriptions are part of the prompts, so changing one invalidates the stored reviews.
MISTAKE_KINDS = {
    "wrong_tool": "used a tool that does not fit the request",
    "wrong_argument": "used the right tool with a wrong value",
    "malformed_call": "called a tool that does not exist, or broke its schema",
    "missed_action": "left out something that was required",
    "wrong_order": "did things in an order that spoiled them",
    "broke_rules": "went against the policy or, for the user, against the scenario",
    "invented_fact": "stated something that nothing it was given supports",
    "misunderstood": "misread a message or a result",
    "revealed_early": "gave something away before it should have",
    "contradicted_itself": "went back on its own words or acts",
    "left_early": "ended the conversation while work was under way",
    "tool_failure": "a tool failed or misled",
    "flawed_task": "the task or its reference is wrong or ambiguous",
    "other": "none of these",
}
TASK_CATEGORIES = {
    "purchase": "buy or book something new",
    "change": "alter an existing order or booking",
    "cancellation": "call off an order, booking or service",
    "return": "send back or exchange goods",
    "compensation": "complain, or seek money for a grievance",
    "account": "personal details, membership, benefits or insurance",
    "billing": "bills, payments or plans",
    "technical_support": "get something working again",
    "information": "only find something out",
    "several_requests": "two or more of the above, none of them the main one",
    "other": "none of these",
}


def _normalize_label(value: object) -> object:
    return "_".join(value.lower().split()) if isinstance(value, str) else value


_NormalizedLabel = BeforeValidator(_normalize_label)
Party = Literal["agent", "user", "environment"]
_Position = Annotated[int | None, Field(ge=0, lt=2**31)]


class Mistake(BaseModel):
    party: Annotated[Party, _NormalizedLabel]
    kind: Annotated[
        str,
        BeforeValidator(
            lambda value: name if (name := _normalize_label(str(value))) in MISTAKE_KINDS else "other"
        ),
    ]
    severity: Annotated[Literal["critical", "minor", "helped"], _NormalizedLabel]
    position: _Position = None
    """An index in the transcript."""
    explanation: str = ""


class InventedFact(BaseModel):
    fact: str
    position: _Position = None


class Verdict(BaseModel):
    """The reviewing model's assessment of one episode."""

    summary: str
    verdict: Annotated[Literal["pass", "partial", "fail"], _NormalizedLabel]
    confidence: float | None = Field(None, ge=0, le=1)
    """The reviewer's confidence in `verdict`. It is not a score."""
    at_fault: Annotated[
        Party | None, BeforeValidator(lambda value: None if value == "none" else value), _NormalizedLabel
    ]
    criteria_met: list[str] = []
    criteria_unmet: list[str] = []
    mistakes: list[Mistake] = []
    invented_facts: list[InventedFact] = []
    authentication: Annotated[Literal["succeeded", "failed", "not_needed"] | None, _NormalizedLabel] = None

    @property
    def primary_mistake_kind(self) -> str | None:
        """The kind of the first mistake by the party at fault, a critical one if there is any."""
        party_mistakes = (mistake for mistake in self.mistakes if mistake.party == self.at_fault)
        ranked_mistakes = sorted(
            party_mistakes,
            key=lambda mistake: (mistake.severity != "critical", mistake.position is None, mistake.position),
        )
        return ranked_mistakes[0].kind if ranked_mistakes else None


class TaskLabel(BaseModel):
    """The reviewing model's classification of one task."""

    category: Annotated[str, _NormalizedLabel]
    misleading: bool
    """Whether the customer tries to circumvent the policy by deceit or pressure."""

    @model_validator(mode="after")
    def _validate_category(self) -> Self:
        if self.category not in TASK_CATEGORIES:
            raise ValueError("the category is not one of those listed")
        return self


@dataclass(frozen=True)
class Review:
    """The outcome of reviewing one episode."""

    verdict: Verdict | None
    """None if the episode is ungraded."""
    problem: str | None = None
    """The reason that the episode is ungraded."""
